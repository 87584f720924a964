"""Who is online, and how many participants each node holds."""

import math
import time
from collections.abc import Iterable
from typing import cast

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from wearfair.roles import ROLES, Role
from wearfair.sums.blocks import Nodes
from wearfair.sums.task import HELLO


class Roster:
    """Nodes gain participants as they go, so each is greeted again after `deadline` seconds or an absence."""

    def __init__(self, grid: Grid, deadline: float) -> None:
        self.grid, self.deadline = grid, deadline
        self._held: dict[int, dict[Role, int]] = {}
        self._greeted = -math.inf

    def online(self, role: Role, afresh: bool = False) -> Nodes:
        connected = sorted(self.grid.get_node_ids())
        if afresh or time.monotonic() > self._greeted + self.deadline:
            self._held, self._greeted = {}, time.monotonic()
        self.forget(self._held.keys() - connected)
        if greetings := [Message(RecordDict(), node, HELLO) for node in connected if node not in self._held]:
            for reply in self.grid.send_and_receive(greetings, timeout=self.deadline):
                held = reply.content.config_records.get("participants") if reply.has_content() else None
                if held and all(isinstance(n := held.get(name), int) and 0 <= n < 2**24 for name in ROLES):
                    self._held[reply.metadata.src_node_id] = cast(dict[Role, int], dict(held))
        return {node: size for node in connected if node in self._held and (size := self._held[node][role])}

    def forget(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            self._held.pop(node, None)
