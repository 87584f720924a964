"""Who is online, and who is expected back."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Literal

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from pydantic import BaseModel, Field, ValidationError

from wearfair.files import read_document, write_atomically
from wearfair.roles import Role
from wearfair.sums.boxes import can_seal_to
from wearfair.sums.clock import Clock
from wearfair.sums.task import HELLO

Nodes = dict[int, int]
"""Node id → the participants that it holds in the role at hand."""

GONE = 2
"""After this many windows unseen, no question waits for a node."""
EPOCH = 4
"""Windows between renewals of holders' keys, and a day at least."""
GREET_EVERY = 60.0
"""Seconds, and a 24th of a window at least. Nodes gain participants as they go."""


class Seen(BaseModel, ser_json_bytes="hex", val_json_bytes="hex"):
    held: dict[Role, Annotated[int, Field(ge=0, lt=2**24)]]
    key: bytes
    """Empty where sums are not masked."""
    last: float
    rounds: int = 0
    """How many it has been heard in."""


class RosterFile(BaseModel):
    """`roster.json`."""

    format: Literal[1] = 1
    saved: float = 0.0
    nodes: dict[int, Seen] = {}


class Roster:
    def __init__(
        self,
        grid: Grid,
        clock: Clock | None = None,
        *,
        window: float = 0.0,
        deadline: float = 60.0,
        file: Path | None = None,
        enrolled: Callable[[], Collection[int]] | None = None,
    ) -> None:
        """`window` is the seconds that a question waits for absent nodes, and `deadline` for a reply."""
        self.grid, self.clock, self.window, self.deadline = grid, clock or Clock(), window, deadline
        self._file, self._enrolled = file, enrolled
        stored = read_document(file, RosterFile) if file and file.exists() else RosterFile()
        self.seen, self._saved = stored.nodes, self.clock.now()
        for node in self.seen.values():  # no one could be seen while the server was down
            node.last += self._saved - stored.saved
        self.present = set[int]()
        self._greeted: dict[int, float] = {}
        self._barred: dict[int, float] = {}

    def look(self) -> None:
        """Bring `present` up to date, and greet whoever has come."""
        now, every = self.clock.now(), max(GREET_EVERY, self.window / 24)
        self._barred = {node: until for node, until in self._barred.items() if now <= until}
        connected = set(self.grid.get_node_ids()) - self._barred.keys()
        self._greeted = {
            node: at for node, at in self._greeted.items() if node in connected and now < at + every
        }
        before = {node: (seen.held, seen.key) for node, seen in self.seen.items()}
        if arrivals := sorted(connected - self._greeted.keys()):
            self._greeted |= dict.fromkeys(arrivals, now)
            self.present -= set(arrivals)
            self._greet(arrivals)
        self.present &= connected
        now, enrolled = self.clock.now(), self._enrolled() if self._enrolled else self.seen
        for node in self.present:
            self.seen[node].last = now
        self.seen = {
            node: seen
            for node, seen in self.seen.items()
            if node in enrolled and now <= seen.last + GONE * self.window
        }
        self.present &= self.seen.keys()
        changed = before != {node: (seen.held, seen.key) for node, seen in self.seen.items()}
        if self._file and (changed or now > self._saved + self.window / 24):
            write_atomically(self._file, RosterFile(saved=now, nodes=self.seen).model_dump_json())
            self._saved = now

    def expected(self, role: Role) -> Nodes:
        return {node: held for node in sorted(self.seen) if (held := self.seen[node].held.get(role))}

    def online(self, role: Role) -> Nodes:
        return {node: held for node, held in self.expected(role).items() if node in self.present}

    def bar(self, nodes: Collection[int]) -> None:
        """Go on without some nodes for a window."""
        self._barred |= dict.fromkeys(nodes, self.clock.now() + max(self.window, GREET_EVERY))
        self.seen = {node: seen for node, seen in self.seen.items() if node not in nodes}
        self.present -= set(nodes)

    def _greet(self, nodes: list[int]) -> None:
        now = self.clock.now()
        content = RecordDict({"hello": ConfigRecord({"epoch": int(now // max(EPOCH * self.window, 86_400))})})
        for reply in self.grid.send_and_receive(
            [Message(content, node, HELLO) for node in nodes], timeout=self.deadline
        ):
            records, node = (
                reply.content.config_records if reply.has_content() else {},
                reply.metadata.src_node_id,
            )
            fields = {
                "held": dict(records.get("participants", {})),
                "key": dict(records.get("holder", {})).get("key", b""),
            }
            try:
                seen = Seen.model_validate(fields | {"last": now}, strict=True)
            except ValidationError:
                continue
            if seen.held and (not seen.key or can_seal_to(seen.key)):
                seen.rounds = self.seen[node].rounds if node in self.seen else 0
                self.seen[node] = seen
                self.present.add(node)
        # One that gave no answer is greeted again soon.
        for node in set(nodes) - self.present:
            self._greeted[node] = now - max(GREET_EVERY, self.window / 24) + 5 * self.clock.tick
