"""Times as whole microseconds: since 1970 where a recording has dates, else on its own clock."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.recordings.recipe import DAY, SECOND, Recipe
from wearfair.data.tables import Table
from wearfair.data.times import parse_times, without_zone
from wearfair.data.values import name_key, words_of
from wearfair.errors import UserError

Micros = NDArray[np.int64]

_UNITS = {"ms": 1e3, "us": 1.0, "ns": 1e-3, "s": 1e6}
_WRITTEN_UNITS = _UNITS | {"μs": 1.0, "sec": 1e6, "seconds": 1e6, "min": 60e6, "minutes": 60e6, "h": 3600e6}
_SERIAL_2000 = 36_526
_YEAR_2000, _YEAR_2100 = 946_684_800 * SECOND, 4_102_444_800 * SECOND


@dataclass(frozen=True)
class Clock:
    times: Micros
    dated: bool
    zoned: bool


def unix_unit(numbers: pl.Series) -> float | None:
    """The microseconds in one unit, if the numbers are Unix times of this century."""
    middle = np.nanmedian(numbers.to_numpy()) if numbers.count() else 0
    return next((unit for unit in _UNITS.values() if _YEAR_2000 <= middle * unit < _YEAR_2100), None)


def is_unix_time(numbers: pl.Series) -> bool:
    low, high = (unix_unit(pl.Series([end], dtype=pl.Float64)) for end in (numbers.min(), numbers.max()))
    return low is not None and low == high


def local_times(table: Table, clock: Clock, recipe: Recipe, notes: list[str]) -> Micros:
    """The table's times as its wearer's clock showed them: by the recipe's zone, or else as written."""
    if not clock.zoned:
        return clock.times
    if recipe.timezone:
        times = as_column(clock.times, dated=True, zoned=True)
        return to_clock(times, False, recipe.timezone, table.name).to_numpy()
    written = parse_times(without_zone(table.frame["time"]), recipe.date_order)
    local = written.to_physical().to_numpy() if written.dtype.is_temporal() else clock.times
    if (local == clock.times).all():
        notes.append("Days and times of day are UTC's. For the wearers' own, give a --timezone.")
    return local


def read_clock(table: Table, written_as: str, recipe: Recipe) -> Clock:
    """The table's `time`, a column that its file calls `written_as`."""
    table = table.with_frame(table.frame["time"].rename(written_as).to_frame())
    times = table.times(written_as, recipe.date_order)
    table.with_frame(times.to_frame()).filled(written_as)
    if times.dtype != pl.Float64:
        zoned = times.dtype != pl.Datetime("us") or not {"utc", "gmt"}.isdisjoint(words_of(written_as))
        return Clock(times.to_physical().to_numpy(), True, zoned)
    numbers, unix = times.to_numpy(), unix_unit(times)
    if table.frame[written_as].head(1).str.contains(":").any():  # a clock's reading goes round at midnight
        midnights = np.cumsum(np.diff(numbers, prepend=numbers[0]) < -43_200)
        return Clock(np.rint(numbers * SECOND).astype(np.int64) + midnights * DAY, False, False)
    suffix = re.sub(r"^time(stamp)?|\W", "", name_key(table.units.get(written_as, written_as)))
    unit = _WRITTEN_UNITS.get(recipe.time_unit or suffix) or unix
    if unit is None:
        if len(numbers) and _SERIAL_2000 < numbers.min() <= numbers.max() < 2 * _SERIAL_2000:
            problem = "it may be a spreadsheet's day number. Format the column as dates, or give --time-unit"
            raise table.error(0, written_as, problem)
        steps = np.abs(np.diff(numbers[:10_000]))
        if steps.any() and np.median(steps[steps > 0]) > 1:
            problem = "its numbers could be seconds or a smaller unit. Give --time-unit, or --rate"
            raise table.error(0, written_as, problem)
        unit = SECOND
    if (far := np.abs(numbers * unit) > 2 * _YEAR_2100).any():
        raise table.error(int(far.argmax()), written_as, "it is centuries away. Check it, and --time-unit")
    return Clock(np.rint(numbers * unit).astype(np.int64), unit == unix, unit == unix)


def to_clock(times: pl.Series, zoned: bool, zone: str | None, file: str, *, days: bool = False) -> pl.Series:
    """Dates as microseconds on a recording's clock, which is UTC if `zoned` and the local one otherwise."""
    if zoned == (times.dtype != pl.Datetime("us")):
        return times.to_physical()
    if zone is None:
        ours, theirs = ("no", "one") if zoned else ("a", "none")
        raise UserError(
            f"The {'dates' if days else 'times'} in {file} have {ours} time zone, and the recordings have "
            f"{theirs}. Say in which zone the local ones were written, as in --timezone Europe/Athens or UTC."
        )
    if zoned:
        return times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null").to_physical()
    return times.dt.convert_time_zone(zone).dt.replace_time_zone(None).to_physical()


def as_column(times: Micros, *, dated: bool, zoned: bool) -> pl.Series:
    """The `time` of a samples table."""
    column = pl.Series("time", times)
    return column.cast(pl.Datetime("us", "UTC" if zoned else None)) if dated else column / SECOND
