"""Each participant's readings in the order of time, without repeats or the hour that a clock showed twice."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.recordings.clock import Clock, Micros
from wearfair.data.recordings.job import Preparation, Rows
from wearfair.data.recordings.recipe import HOUR

Indices = NDArray[np.uint32]


def by_participant(frame: pl.DataFrame) -> Iterator[tuple[str, Indices]]:
    people = frame.select("participant").with_row_index().group_by("participant", maintain_order=True)
    for who, index in zip(*people.agg("index"), strict=True):
        yield who, index.to_numpy()


def in_order(rows: Rows, index: Indices, clock: Clock, job: Preparation) -> Indices:
    """One participant's rows by time."""
    table = rows.table
    index = without_repeated_hours(index, clock, table.name, job)
    steps = np.diff(clock.times[index])
    if (steps >= 0).all():
        return index
    if (steps <= 0).all():
        return index[::-1]
    first_back = index[1:][steps < 0][0]
    index = index[np.argsort(clock.times[index], kind="stable")]
    if (np.diff(clock.times[index]) == 0).any():
        fresh = table.frame[index].to_struct().is_first_distinct().to_numpy()
        if not fresh.all():
            job.notes.append(f"Left out {(~fresh).sum():,} rows of {table.name} that repeat earlier ones.")
        index = index[fresh]
        shared = (np.diff(clock.times[index]) == 0).sum() - (steps == 0).sum()
        if shared > (len(index) / 100 if clock.dated else 0):
            raise table.error(
                first_back,
                rows.time_column,
                "time starts again here. If another person's readings begin, name the column that tells "
                "people apart with --participant-column. Otherwise put each recording in a file of its own",
            )
    return index


def without_repeated_hours(index: Indices, clock: Clock, name: str, job: Preparation) -> Indices:
    """Nothing in a local time says which of the two hours it is in, so both count as a gap."""
    if clock.zoned or not clock.dated or len(index) < 3:
        return index
    times = clock.times[index]
    hours = times // HOUR
    if not (
        repeated := [hour for hour in _doubled(times, hours) if _clocks_went_back(hour, job.recipe.timezone)]
    ):
        return index
    twice = np.isin(hours, repeated)
    job.notes.append(
        f"Left out {twice.sum():,} readings of {name} in the hour from {_start_of(repeated[0]):%F %H:%M}, "
        "which the clock showed twice when summer time ended."
    )
    return index[~twice]


def _doubled(times: Micros, hours: Micros) -> list[int]:
    """Hours within which time turns back, or that hold twice the readings of the hours beside them."""
    steps = np.diff(times)
    backwards = steps < 0 if (steps > 0).sum() >= (steps < 0).sum() else steps > 0
    turning = hours[1:][backwards & (np.diff(hours) == 0)]
    counted = pl.Series(hours).value_counts().sort("")
    each, counts = (column.to_numpy() for column in counted)
    beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    return [int(hour) for hour in np.union1d(turning, each[(counts >= 1.75 * beside) & (beside > 0)])]


def _start_of(hour: int) -> datetime:
    return datetime(1970, 1, 1) + timedelta(hours=hour)


@cache
def _clocks_went_back(hour: int, zone: str | None) -> bool:
    """In that zone, or else in any."""
    moment = _start_of(hour) + timedelta(minutes=45)
    return moment.hour in (23, 0, 1, 2, 3) and any(
        (each.utcoffset(moment) or timedelta()) > (each.utcoffset(moment.replace(fold=1)) or timedelta())
        for each in ([ZoneInfo(zone)] if zone else _zones())
    )


@cache
def _zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]
