"""Telling a kit that runs on two devices from a daemon that has restarted or changed networks."""

import math
import time

ALONE_SECONDS = 300.0
"""A copied kit is admitted again once only one daemon has dialled with it for this long."""
REMEMBERED = 8


class CopiedKits:
    """A restarted daemon's predecessor never dials again. So if an earlier daemon does, there are two."""

    def __init__(self) -> None:
        self._daemons: dict[int, list[str]] = {}
        self._clashed: dict[int, float] = {}

    def is_copied(self, node: int, daemon: str) -> bool:
        """Note that `daemon` has dialled as `node`."""
        earlier = self._daemons.get(node, [])
        if daemon in earlier[:-1]:
            self._clashed[node] = time.monotonic()
        self._daemons[node] = [*(other for other in earlier if other != daemon), daemon][-REMEMBERED:]
        return time.monotonic() < self._clashed.get(node, -math.inf) + ALONE_SECONDS
