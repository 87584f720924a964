"""Time, and work that takes turns while it waits."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from greenlet import getcurrent, greenlet


class _Strand(greenlet):  # type: ignore[misc]
    """One of the functions given to `together` or `beside`."""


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
            for strand in [strand for strand, wake in self._beside.items() if wake <= self.now()]:
                self._resume(strand)
            self.pass_time(seconds)

    @contextmanager
    def beside(self, work: Callable[[], None]) -> Iterator[None]:
        """Begin `work`. Once it waits, it goes on whenever all else sleeps, until it or the block ends."""
        self._resume(strand := _Strand(work))
        try:
            yield
        finally:
            self._beside.pop(strand, None)
            strand.parent = getcurrent()
            strand.throw()

    @cached_property
    def _beside(self) -> dict[_Strand, float]:
        return {}

    def _resume(self, strand: _Strand) -> None:
        self._beside.pop(strand, None)
        strand.parent = getcurrent()
        wake = strand.switch()
        if not strand.dead:
            self._beside[strand] = wake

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
