"""Time, and work that takes turns while it waits."""

import math
import time
from collections.abc import Callable
from typing import Any

from greenlet import getcurrent, greenlet


class _Strand(greenlet):  # type: ignore[misc]
    """One of the functions given to `together`."""


class Clock:
    tick = 0.2
    """Seconds between looks at who is online."""

    def now(self) -> float:
        return time.time()

    def pass_time(self, seconds: float) -> None:
        time.sleep(seconds)

    def sleep(self, seconds: float) -> None:
        """Inside `together`, the others run meanwhile."""
        if seconds > 0 and isinstance(strand := getcurrent(), _Strand) and strand.parent:
            strand.parent.switch(self.now() + seconds)
        elif seconds > 0:
            self.pass_time(seconds)

    def together(self, *works: Callable[[], Any]) -> list[Any]:
        """Each one's result. Only one runs at a time, so if none ever waits they simply run in order."""
        wakes: dict[_Strand, float] = {_Strand(work): -math.inf for work in works}
        results: dict[_Strand, Any] = dict.fromkeys(wakes)
        try:
            while wakes:
                strand = min(wakes, key=wakes.__getitem__)
                self.sleep(wakes[strand] - self.now())
                wakes[strand] = strand.switch()
                if strand.dead:
                    results[strand] = wakes.pop(strand)
        finally:
            for strand in wakes:
                strand.throw()  # if one has failed, the others unwind
        return list(results.values())


class VirtualClock(Clock):
    """It starts at zero, and moves only when everything waits."""

    def __init__(self, tick: float) -> None:
        self.tick, self._now = tick, 0.0

    def now(self) -> float:
        return self._now

    def pass_time(self, seconds: float) -> None:
        self._now += seconds
