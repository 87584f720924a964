"""A Flower grid, less the seconds that it sleeps between looks for replies."""

import time
from collections.abc import Iterable
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.1


class QuickPollingGrid:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float) -> list[Message]:
        owed, replies = set(filter(None, self._grid.push_messages(list(messages)))), list[Message]()
        deadline, pause = time.monotonic() + timeout, 0.0
        while owed and time.monotonic() < deadline:
            time.sleep(pause)
            replies += self._grid.pull_messages(owed)
            owed -= {reply.metadata.reply_to_message_id for reply in replies}
            pause = min(pause + FIRST_PAUSE, LONGEST_PAUSE)
        return replies
