"""Telling nodes which run a message belongs to, so that they answer from that run's rows."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid


class RunGrid:
    """A grid that gives every message its `run_number` as its `group_id`."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self.run_number = grid, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float) -> Iterable[Message]:
        for message in (messages := list(messages)):
            message.metadata.group_id = str(self.run_number)
        return self._grid.send_and_receive(messages, timeout=timeout)
