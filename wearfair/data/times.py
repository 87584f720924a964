"""Dates and times as people and devices write them."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import polars as pl

from wearfair.data.memory import refuse_unless_it_fits
from wearfair.data.values import CellError, NumberReader, is_missing, refuse_first

DateOrder = Literal["day-first", "month-first"]

_CLOCK = r"(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?\s*(?<half>[ap]\.?\s?m\.?)?"
_ZONE = r"\s*(?<zone>z|utc|gmt)?\s*(?:(?<sign>[-+])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?)?"
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?<mark>[-/.\s])\s*"
    r"(?<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\s]\s*(?<c>\d{1,4})"
)
_STAMP = rf"^{_DATE}(?:(?:t|_|,?\s+(?:at\s+)?){_CLOCK}{_ZONE})?$"
_MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d(?:\.\d+)?)?(Z| ?[-+]\d\d:?\d\d)?)?")
_SLICE = 250_000  # rows taken apart at a time, since the parts take far more memory than the text
_ADVICE = "Write dates as 2024-03-31 or 2024-03-31 14:05:00"


def parse_times(text: pl.Series, order: DateOrder | None = None) -> pl.Series:
    """A column of text as Datetime, or as Float64 where it holds numbers or clock readings (in seconds).

    Times that are written with a zone are in UTC, and others have no zone. Whether the day or the month comes
    first is settled by `order`, or by the column as a whole. Blank cells are null.
    """
    if text.null_count() == len(text):
        return text.cast(pl.Float64)
    if (plain := _machine_written(text)) is not None:
        return plain
    start = text.drop_nulls().head(1000).str.to_lowercase()
    if start.str.contains(_STAMP).any():
        return _dates(text, order)
    if start.str.contains(":", literal=True).any():
        parts = text.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
        seconds = parts.select(_clock_seconds()).to_series().rename(text.name)
        refuse_first(seconds.is_null() & ~is_missing(text), text, f"is not a time. {_ADVICE}")
        return seconds
    try:
        return NumberReader().read([text])[0]
    except CellError as error:
        problem = f"{text[error.row][:60]!r} is neither a date nor a number. {_ADVICE}"
        raise CellError(error.row, error.column, problem) from None


def machine_time(text: str) -> tuple[float, bool] | None:
    """One plain number, or one ISO 8601 time in seconds, and whether it is the latter. It spares a column."""
    with suppress(ValueError):
        if re.fullmatch(r"-?\d+(\.\d+)?", text):
            return float(text), False
        if _ISO.fullmatch(text) and (time := datetime.fromisoformat(text)).year >= 1000:
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp(), True
    return None


def without_zone(text: pl.Series) -> pl.Series:
    """Times as the clock on the wall showed them."""
    return text.str.replace(rf"(?i)(:\d\d(?:[.,]\d+)?(?:\s*[ap]m)?){_ZONE}$", "${1}")


def parse_days(text: pl.Series, order: DateOrder | None = None) -> pl.Series:
    """The calendar day as it is written, whatever the clock and zone after it. 20240331 is a day too."""
    times = parse_times(
        without_zone(text).str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", "${1}-${2}-${3}"), order
    )
    if times.dtype == pl.Float64:
        refuse_first(times.is_not_null(), text, f"is not a date. {_ADVICE}")
    return times.cast(pl.Datetime("us")).dt.truncate("1d")


def _machine_written(text: pl.Series) -> pl.Series | None:
    """The quick way, for a column of plain numbers or of one ISO 8601 pattern."""
    if match := _ISO.fullmatch(text[text.is_not_null().arg_max() or 0]):
        between, seconds, zone = match.groups()
        offset = "" if not zone else " %#z" if zone.startswith(" ") else "%#z"
        clock = f"{between}%H:%M{':%S%.f' if seconds else ''}{offset}" if between else ""
        times = text.str.to_datetime(f"%Y-%m-%d{clock}", time_unit="us", strict=False, cache=False)
        plausible = not (times.dt.year() < 1000).any()
    else:
        times = text.cast(pl.Float64, strict=False)
        plausible = bool(times.is_finite().all())
    return times if plausible and times.null_count() == text.null_count() else None


def _clock_seconds() -> pl.Expr:
    hour, minute = pl.col("hour").cast(pl.Int32), pl.col("minute").cast(pl.Int32)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * half.str.starts_with("p"))
    return pl.when(hour <= 24, minute < 60, second < 61).then(hour * 3600 + minute * 60 + second)


def _fields(text: pl.Series) -> pl.DataFrame:
    """A date's three parts as they stand, and the microseconds since its midnight in UTC."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int32, strict=False)

    def named(name: str) -> pl.Expr:
        return pl.col(name).str.head(3).replace_strict(_MONTHS, default=None, return_dtype=pl.Int32)

    offset = (number("zone_hour") * 60 + number("zone_minute").fill_null(0)).fill_null(0) * 60
    offset = pl.when(pl.col("sign") == "-").then(-offset).otherwise(offset)
    seconds = pl.when(pl.col("hour").is_null()).then(0).otherwise(_clock_seconds()) - offset
    parts = text.str.to_lowercase().str.extract_groups(_STAMP).struct.unnest()
    return parts.select(
        a=pl.coalesce(number("a"), named("a")),
        b=pl.coalesce(number("b"), named("b")),
        c=number("c"),
        month_named_first=number("a").is_null(),
        year_last_in_digits=(number("a") <= 31) & number("b").is_not_null(),
        dotted=pl.col("mark") == ".",
        zoned=pl.col("zone").is_not_null() | pl.col("sign").is_not_null(),
        clock=(seconds * 1e6).round().cast(pl.Int64),
    )


def _dates(text: pl.Series, order: DateOrder | None) -> pl.Series:
    refuse_unless_it_fits(f"Column {text.name!r}", 150 * len(text) + 1000 * min(len(text), _SLICE))
    fields = pl.concat([_fields(text.slice(start, _SLICE)) for start in range(0, len(text), _SLICE)])
    a, b, c, digits = pl.col("a"), pl.col("b"), pl.col("c"), pl.col("year_last_in_digits").fill_null(False)
    shape = fields.select(
        day_first=digits & (a > 12), month_first=digits & (b > 12), open=digits & (a != b) & ~pl.col("dotted")
    )
    month_is_a = pl.col("month_named_first") | (digits & pl.lit(not _day_comes_first(text, shape, order)))
    year = pl.when(a > 31).then(a).otherwise(c)
    year = pl.when(year < 69).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
    month = pl.when(month_is_a).then(a).otherwise(b)
    day = pl.when(a > 31).then(c).when(month_is_a).then(b).otherwise(a)
    digits_only = (year * 10_000 + month * 100 + day).cast(pl.String)
    date = pl.when(day <= 31).then(digits_only).str.to_datetime("%Y%m%d", time_unit="us", strict=False)
    times = fields.select(date + pl.duration(microseconds="clock")).to_series().rename(text.name)
    if times.has_nulls():
        refuse_first(times.is_null() & ~is_missing(text), text, f"is not a date. {_ADVICE}")
    if not fields["zoned"].any():
        return times
    refuse_first(
        ~fields["zoned"] & times.is_not_null(), text, "has no time zone, but other rows have. Add it"
    )
    return times.dt.replace_time_zone("UTC")


def _day_comes_first(text: pl.Series, shape: pl.DataFrame, order: DateOrder | None) -> bool:
    if order is not None:
        return order == "day-first"
    if shape["day_first"].any():
        refuse_first(shape["month_first"], text, f"has its month first, but other rows don't. {_ADVICE}")
        return True
    if shape["month_first"].any():
        return False
    # Dates with dots are never open: wherever they are written, the day comes first.
    problem = f"could have its day or its month first, and no row settles it. {_ADVICE}"
    refuse_first(shape["open"], text, f"{problem}, or give `wearfair prepare` a --date-order")
    return True
