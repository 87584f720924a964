"""Columns that keep time or number the rows, and so are no features."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from wearfair.data.recordings.clock import is_unix_time
from wearfair.data.values import name_key, words_of

TIME_COLUMNS = (
    "timestamp",
    "datetime",
    "date",
    "time",
    "ts",
    "day",
    "ActivityDate",
    "ActivityDay",
    "SleepDay",
)
"""The commonest, by which a header is found under its titles."""

_DATE = r"date|datum|fecha|day|(local|calendar|summary)date"
_CLOCK = r"time|uhrzeit|zeit|hora|heure|ora|tijd|tiempo"
_STAMP = r"timestamp|datetime|zeitstempel|horodatage|fechahora|time"
_TIMES = (  # the first that a table has is its time
    *(name.lower() for name in TIME_COLUMNS),
    r"activity(hour|minute)",
    r"(timestamp|time)(s|ms|us|ns|sec|seconds|min)",
    rf"({_STAMP}|{_DATE})(yyyy|ddmm|mmdd|hhmm).*",  # with its format
    rf"(local|display|device|event)?({_STAMP})(iso|local)?",
    rf"(utc|unix|system|internal)?({_STAMP})(utc|gmt|unix)?(s|ms|us|ns)?",
    _DATE,
    _CLOCK,
)
_BOOKKEEPING = re.compile(
    r"(.* )?(id|uuid|guid|serial( number)?)|(.* )?(timestamp|unix)( .*)?|epoch|"
    r"((row|record|sample|line|entry) ?)?(index|idx|number|no|nr)|row"
)


def time_columns(header: Iterable[str]) -> list[str]:
    """The columns whose names say that they hold the time, the likeliest first."""
    ranks = {}
    for name in header:
        key = "".join(words_of(name))
        if fitting := [rank for rank, pattern in enumerate(_TIMES) if re.fullmatch(pattern, key)]:
            ranks[name] = fitting[0]
    return sorted(ranks, key=lambda name: ranks[name])


def is_date(name: str) -> bool:
    return bool(re.fullmatch(rf"({_DATE})(yyyymmdd|ddmmy+|mmddy+)?", "".join(words_of(name))))


def joined_time(frame: pl.DataFrame, names: Sequence[str]) -> pl.Series:
    """The first of these columns, or a date with the time of day that stands beside it."""
    dates = [name for name in names if is_date(name)]
    clocks = [name for name in names if frame[name].head(100).str.contains(r"^\d\d?:").any()]
    if dates and clocks and names[0] in (dates[0], clocks[0]):
        return frame[dates[0]].str.replace(r"[ T]00:00:00$", "") + " " + frame[clocks[0]]
    return frame[names[0]]


def is_bookkeeping(column: pl.Series) -> bool:
    """Whether a column is a record's id or a second clock, by its name or by steadily changing Unix times."""
    if _BOOKKEEPING.fullmatch(" ".join(words_of(column.name))):
        return True
    if column.dtype != pl.Float64 or column.count() < 3 or not is_unix_time(column):
        return False
    steps = np.diff(column.drop_nulls().to_numpy())
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) >= 0.9)


def among(column: str, names: Sequence[str]) -> bool:
    """Whether a column is one of `names`, in which * stands for anything."""
    return any(fnmatchcase(name_key(column), name_key(name).replace("[", "[[]")) for name in names)
