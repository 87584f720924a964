"""One question, from its opening to its close. Nodes answer whenever they next come."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from flwr.app import Message
from safetensors import SafetensorError

from wearfair.files import write_atomically
from wearfair.sums.open_sum import OpenSum
from wearfair.sums.packing import pack, unpack
from wearfair.sums.roster import Nodes, Roster
from wearfair.sums.task import SUM, Request, Task

TRIES = 3
"""A node that is online and fails this often is not waited for."""
BATCH = 256
"""Nodes whose answers are in memory at once."""


@dataclass
class Question:
    task: Task
    sum: OpenSum
    asked: Nodes
    """Those whom it waits for. A survey's grow as nodes join."""
    survey: bool = False
    file: Path | None = None
    """Where it outlasts a crash."""
    state: Literal["open", "unmasking", "sum", "abandon"] = "open"
    failures: Counter[int] = field(default_factory=Counter)
    garbled: set[int] = field(default_factory=set)

    @property
    def missing(self) -> set[int]:
        return self.asked.keys() - self.sum.counted.keys()

    @property
    def dropped(self) -> set[int]:
        """The missing, and those who were sent it in vain and are no longer waited for."""
        return self.missing | (self.failures.keys() - self.sum.counted.keys())

    @property
    def awaited(self) -> set[int]:
        return {node for node in self.missing if self.failures[node] < TRIES}

    def collect(self, roster: Roster) -> bool:
        """Ask whoever is awaited and online. Gives whether there was anyone."""
        if not (nodes := sorted(self.awaited & roster.present)):
            return False
        terms = self.sum
        content = Request(self.task, terms.participants, terms.noise, terms.count_noise).to_content()
        if terms.groups:
            content["masking"] = terms.terms()
        for first in range(0, len(nodes), BATCH):
            messages = [Message(content, node, SUM) for node in nodes[first : first + BATCH]]
            self.failures.update(nodes[first : first + BATCH])
            for reply in roster.grid.send_and_receive(messages, timeout=roster.deadline):
                if reply.has_content() and not terms.add(node := reply.metadata.src_node_id, reply.content):
                    self.garbled.add(node)
                    self.failures[node] = TRIES
        return True

    def save(self) -> None:
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.file, pack(self.sum), private=True)

    def discard(self) -> None:
        """The sealed seeds go with it."""
        if self.file:
            self.file.unlink(missing_ok=True)


def saved_sum(file: Path | None) -> OpenSum | None:
    with suppress(FileNotFoundError, SafetensorError):
        return unpack(OpenSum, file.read_bytes()) if file else None
    return None
