"""How long after its row a label becomes known, and so which labels each row may use."""

import re
from datetime import timedelta
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from wearfair.data.samples import Samples
from wearfair.errors import UserError

NONE = "none"
"""Turns off a delay that settings or the synthetic cohort would bring."""
SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "s": 1, "ms": 0.001}
_SPELLINGS = {
    **{unit: unit for unit in ("", *SECONDS)},
    **{
        "week": "w",
        "day": "d",
        "hour": "h",
        "hr": "h",
        "minute": "min",
        "m": "min",
        "second": "s",
        "sec": "s",
    },
}


def _parts(delay: str) -> tuple[float, str]:
    match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)\s*([a-z]*)", delay)
    unit = match and _SPELLINGS.get(match[2], _SPELLINGS.get(match[2].removesuffix("s")))
    if not match or unit is None or not 0 < float(match[1]) < np.inf:
        raise ValueError(
            f"{delay!r} is not a time above zero, such as 2h or 1d, or a number where times are numbers"
        )
    return float(match[1]), unit


def _spelled(delay: object) -> str:
    text = f"{delay.total_seconds()}s" if isinstance(delay, timedelta) else str(delay).strip().lower()
    return text if text == NONE else "{:.15g}{}".format(*_parts(text))


Delay = Annotated[str, BeforeValidator(_spelled)]
"""A span such as `2h`, a number in the unit of the times, or `NONE`."""


def chosen(*delays: str | None) -> str | None:
    """The first that is set."""
    first = next(filter(None, delays), NONE)
    return None if first == NONE else first


def in_seconds(delay: str) -> float | None:
    """None for a plain number."""
    number, unit = _parts(delay)
    return number * SECONDS[unit] if unit else None


def of_seconds(seconds: float) -> str:
    """In the largest unit, up to days, that gives a whole number."""
    unit = next((unit for unit in ("d", "h", "min") if seconds % SECONDS[unit] == 0), "s")
    return f"{seconds / SECONDS[unit]:.15g}{unit}"


def length(delay: str, *, clocked: bool) -> float:
    """In the unit of the times: seconds where they are `clocked`, as dates or readings of a clock."""
    number, unit = _parts(delay)
    if clocked and not unit:
        raise UserError(f"The times are dates: the delay needs a unit, as in {delay}h or {delay}d.")
    if unit and not clocked:
        raise UserError(
            f"The label delay is {delay}, but the times are plain numbers of no known unit. Write the "
            "times as "
            "dates, or give the delay as a number in their unit."
        )
    return number * SECONDS.get(unit, 1)


def due_rows(samples: Samples, delay: str | None) -> NDArray[np.int64]:
    """For each row of `samples.order`, how many of its owner's rows are old enough to have known labels."""
    due = np.zeros(len(samples.order), np.int64)
    if delay is None or not (samples.y >= 0).any():
        return due
    if samples.moments is None:
        raise UserError(
            f"A label delay of {delay} needs each row's time, and these rows have none. Add a time column."
        )
    moments, wait, starts = (
        samples.moments[samples.order],
        length(delay, clocked=samples.clocked),
        samples.starts,
    )
    for start, stop in pairwise(starts):
        own = moments[start:stop]
        # A delay can be too small to change a large time, and a row must still never see its own label.
        due[start:stop] = np.minimum(np.searchsorted(own + wait, own, "right"), np.searchsorted(own, own))
    return due


class KnownLabels:
    """What each row may know of its owner's labels. All arrays are in the order of the input."""

    def __init__(self, samples: Samples, delay: str | None) -> None:
        self._samples, self._first = samples, samples.starts[samples.owner]
        self._end = self._first + samples.from_order(due_rows(samples, delay))
        self.count = self.total(samples.y >= 0).astype(np.int64)

    def total(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """The sum of `values` [rows, ...] over the rows that are due."""
        running = values[self._samples.order].cumsum(0, np.float64)
        running = np.concatenate([np.zeros((1, *values.shape[1:])), running])
        return np.asarray(running[self._end] - running[self._first])

    @property
    def latest(self) -> NDArray[np.int64]:
        """The newest label, or −1."""
        labels = self._samples.y[self._samples.order]
        newest = np.maximum.accumulate(np.where(labels >= 0, np.arange(len(labels)), 0))
        return np.where(self.count > 0, labels[newest[self._end - 1]], -1)
