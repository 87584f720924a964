"""Telling nodes which run a message belongs to, so that they answer from that run's rows."""

from collections.abc import Iterable, Iterator
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid


class RunGrid:
    """A grid that gives every message the run's number as its `group_id`."""

    def __init__(self, grid: Grid, run: int) -> None:
        self._grid, self._run = grid, run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(list(self._numbered(messages)))

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float) -> Iterable[Message]:
        return self._grid.send_and_receive(list(self._numbered(messages)), timeout=timeout)

    def _numbered(self, messages: Iterable[Message]) -> Iterator[Message]:
        for message in messages:
            message.metadata.group_id = str(self._run)
            yield message
