"""When a device was not worn. That time is missing, not sedentary."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.recordings.clock import Micros
from wearfair.data.recordings.recipe import MINUTE
from wearfair.data.recordings.windows import Floats
from wearfair.data.values import name_key

# Choi et al. 2011: 90 minutes of stillness, in which 2 of movement may lie between stretches of 30.
STILL, _STRETCH, _NUDGE = 90 * MINUTE, 30 * MINUTE, 2 * MINUTE
LEAST_HOURS = 10  # of wear, for a day to count
_NOISE_G = 0.013  # the SD of an accelerometer that lies on a table (van Hees et al. 2013)

_STEPS = re.compile(
    r"(total|daily)?steps?(count|total)?(hourlymax)?|schritte|pasos|.*sumsteps:(allday|daily)"
)
_SEDENTARY = re.compile(r"sedentary(minutes|mins)|minutessedentary|.*sumdurationsedentarybout:(allday|daily)")
_MOVEMENT = re.compile(r"step(?!.*goal)|schritte|pasos|distance|floors|intensity|active|sedentary")
_PART_OF_DAY = re.compile(r".*:(?!(allday|daily|morning|afternoon|evening|night)$).*|.*(phone|loc:).*")


def unworn(times: Micros, values: Floats, deadlines: Micros, least: int = STILL) -> NDArray[np.bool_]:
    """The readings in a long spell of one value. Each is judged by what is known at its deadline."""
    if len(times) < 2:
        return np.zeros(len(times), bool)
    step = int(np.median(np.diff(times[:1000])))
    first = np.flatnonzero(np.append(True, (values[1:] != values[:-1]) | (np.diff(times) > 2 * step)))
    start, end, value = times[first], times[np.append(first[1:], len(times)) - 1] + step, values[first]
    long = (end - start >= _STRETCH) & ~np.isnan(value)
    if not long.any():
        return np.zeros(len(times), bool)
    start, end, value = start[long], end[long], value[long]
    follows = np.append(False, (start[1:] - end[:-1] <= _NUDGE) & (value[1:] == value[:-1]))
    spell = np.cumsum(~follows) - 1
    shown = np.maximum(start[~follows][spell] + least, start + _STRETCH)  # if the stretch lasts until then
    shown = np.minimum.reduceat(np.where(shown <= end, shown, np.inf), np.flatnonzero(~follows))[spell]
    stretch = np.searchsorted(np.where(follows, np.roll(end, 1), start), times, side="right") - 1
    known = np.maximum(shown, start + _STRETCH)[stretch] <= deadlines
    return np.asarray((stretch >= 0) & (times < end[stretch]) & known)


def stillness(times: Micros, axes: Sequence[Floats]) -> Floats:
    """For raw acceleration in g: 0 throughout each minute without movement, and otherwise NaN."""
    minutes = times // MINUTE
    first = np.flatnonzero(np.diff(minutes, prepend=minutes[0] - 1))
    sizes = np.diff(first, append=len(times))
    variances = [
        np.add.reduceat(a**2, first) / sizes - (np.add.reduceat(a, first) / sizes) ** 2 for a in axes
    ]
    return np.repeat(np.where(np.max(variances, axis=0) < _NOISE_G**2, 0, np.nan), sizes)


def is_movement(column: str) -> bool:
    key = name_key(column)
    return bool(_MOVEMENT.search(key)) and not _PART_OF_DAY.fullmatch(key)


def without_unworn_days(days: pl.DataFrame, label: str | None, notes: list[str]) -> pl.DataFrame:
    """A day of no steps, or of 1,440 sedentary minutes, has no measure of movement, nor a label from one."""
    names = [name for name, dtype in days.schema.items() if dtype == pl.Float64 and is_movement(name)]
    idle = [pl.col(name) == 0 for name in names if _STEPS.fullmatch(name_key(name))]
    idle += [pl.col(name) >= 1440 for name in names if _SEDENTARY.fullmatch(name_key(name))]
    moved = [pl.col(name) > 0 for name in names if "sedentary" not in name.lower()]
    empty = pl.any_horizontal(False, *idle).fill_null(False) & ~pl.any_horizontal(False, *moved).fill_null(
        False
    )
    if not idle or not (count := days.select(empty.sum()).item()):
        return days
    notes.append(
        f"On {count:,} days with no steps or 1,440 sedentary minutes, movement is missing: not worn."
    )
    names += ["label"] if label and is_movement(label) and "label" in days else []
    return days.with_columns(pl.when(~empty).then(pl.col(name)).alias(name) for name in names)
