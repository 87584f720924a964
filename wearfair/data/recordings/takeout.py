"""The Fitbit folder of Google Takeout, as a row for each day."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from wearfair.data import limits
from wearfair.data.archives import open_bytes, size_of
from wearfair.data.recordings.accounts import by_day, person
from wearfair.data.recordings.recipe import Recipe
from wearfair.data.recordings.wear import LEAST_HOURS, is_movement
from wearfair.data.tables import Table, read_table
from wearfair.data.times import parse_days
from wearfair.data.values import refuse_first
from wearfair.errors import UserError

# What a file's name starts with, where its time is, and each feature's column. Dates are local, but for _UTC.
_FILES: dict[str, tuple[str, dict[str, str]]] = {
    "steps-": ("dateTime", {"steps": "value"}),
    "distance-": ("dateTime", {"distance_km": "value"}),
    "heart_rate-": ("dateTime", {"heart_rate": "bpm"}),
    **{
        f"{level}_minutes-": ("dateTime", {f"{level}_minutes": "value"})
        for level in ("sedentary", "lightly_active", "moderately_active", "very_active")
    },
    "resting_heart_rate-": ("dateTime", {"resting_heart_rate": "value"}),
    "sleep-": ("dateOfSleep", {"sleep_minutes": "minutesAsleep", "awake_minutes": "minutesAwake"}),
    "Daily Heart Rate Variability Summary": (
        "timestamp",
        {"hrv_rmssd_ms": "rmssd", "sleeping_heart_rate": "nremhr"},
    ),
    "Daily Respiratory Rate Summary": ("timestamp", {"respiratory_rate": "daily_respiratory_rate"}),
    "Daily SpO2": ("timestamp", {"spo2": "average_value"}),
    "sleep_score": ("timestamp", {"sleep_score": "overall_score"}),
    "Stress Score": ("DATE", {"stress_score": "STRESS_SCORE"}),
}
_UTC = ("steps-", "distance-", "heart_rate-")
_ZERO_IS_NONE = (
    "resting_heart_rate",
    "sleeping_heart_rate",
    "hrv_rmssd_ms",
    "respiratory_rate",
    "stress_score",
)
_FEATURES = (
    *(name for _, columns in _FILES.values() for name in columns if name != "heart_rate"),
    *(f"heart_rate_{measure}" for measure in ("mean", "sd", "min", "max")),
)
_JSON = re.compile(
    rf"({'|'.join(start for start in _FILES if start.endswith('-'))})\d{{4}}-\d\d-\d\d\.(?i:json)"
)
_CSV = re.compile(
    rf"({'|'.join(start for start in _FILES if not start.endswith('-'))}|Profile)( - .*)?\.(?i:csv)"
)


def is_takeout_json(path: Path) -> bool:
    return bool(_JSON.fullmatch(path.name))


def is_takeout_table(path: Path) -> bool:
    return bool(_CSV.fullmatch(path.name))


def read_takeout(paths: Sequence[Path], recipe: Recipe, notes: list[str]) -> pl.DataFrame:
    """One account's files as `date`, the features, and the person's sex and age."""
    profile = _profile(paths)
    read = {
        start: pl.concat(parts)
        for start in _FILES
        if (parts := [_read(path, start) for path in paths if path.name.startswith(start)])
    }
    minutes = [read.pop(start) for start in _UTC if start in read]
    parts = [days.unique(maintain_order=True).drop("id") for days in read.values()]
    parts = [d.group_by("date").agg(pl.all().sum()) if "sleep_minutes" in d else d for d in parts]
    if minutes:
        zone = recipe.timezone or profile.get("timezone")
        if zone is None:
            raise UserError(
                f"Fitbit writes steps and heart rate in UTC, and {paths[0].parent} has no Profile.csv "
                "near it with a time zone. Add that file, or give a --timezone such as Europe/Athens."
            )
        parts += [_days(part, Recipe().but(timezone=zone).timezone or zone) for part in minutes]
    days = by_day(parts, (*_FEATURES, "pulse_minutes"))
    days = days.with_columns(pl.col(_ZERO_IS_NONE).replace(0, None), pl.col("distance_km") / 100_000)
    # Fitbit fills a month's file ahead, and the last day that was measured isn't over.
    if last := days.filter(pl.any_horizontal(pl.col("steps", "pulse_minutes").is_not_null()))["date"].max():
        days = days.filter(pl.col("date") < last)
    return person(_worn(days, notes), profile.get("gender"), profile.get("date_of_birth"))


def _profile(paths: Sequence[Path]) -> dict[str, str | None]:
    for path in paths:
        if path.stem == "Profile":
            wanted = ["timezone", "gender", "date_of_birth"]
            table = read_table(path, optional=wanted, others=lambda _: False)
            for name in table.frame.columns:
                table = table.unified(name)
            return next(table.frame.iter_rows(named=True), {})
    return {}


def _read(path: Path, start: str) -> pl.DataFrame:
    when, columns = _FILES[start]
    wanted = [when, *columns.values()]
    table = _json(path, wanted) if is_takeout_json(path) else read_table(path, required=wanted)
    values = {name: table.numbers(column) for name, column in columns.items()}
    if start in _UTC:
        with table.located():
            text = table.filled(when)
            times = text.str.to_datetime(
                "%m/%d/%y %T", time_unit="us", time_zone="UTC", strict=False, cache=False
            )
            refuse_first(times.is_null(), text, "is not a time such as 05/16/24 09:30:00")
        minutes = pl.DataFrame({"time": times, **values}).unique("time")
        return minutes.group_by(pl.col("time").dt.truncate("1m")).mean()
    with table.located():
        days = parse_days(table.filled(when), "month-first").dt.date()
    # A night is in two files where their months meet, and a nap has the date of a night.
    return pl.DataFrame({"date": days, **values}).with_columns(
        id=table.frame.get_column("logId", default=None)
    )


def _json(path: Path, wanted: Sequence[str]) -> Table:
    limits.refuse_past(path, size_of(path), limits.MAX_DOCUMENT_BYTES, "bytes of JSON")
    with open_bytes(path) as file:
        content = file.read()
    nested = path.name.startswith(("heart_rate-", "resting_heart_rate-"))
    schema: dict[str, pl.DataType] = dict.fromkeys([*wanted, "logId"], pl.String())
    if nested:
        schema = {wanted[0]: pl.String(), "value": pl.Struct({wanted[1]: pl.String})}
    try:
        frame = pl.read_json(content.removeprefix(b"\xef\xbb\xbf"), schema=schema)
    except pl.exceptions.PolarsError:
        raise UserError(
            f"{path} is cut short, or is not the JSON that Fitbit writes. Export it again."
        ) from None
    return Table.of(str(path), **(frame.unnest("value") if nested else frame).to_dict())


def _days(minutes: pl.DataFrame, zone: str) -> pl.DataFrame:
    days = minutes.unique("time").group_by(date=pl.col("time").dt.convert_time_zone(zone).dt.date())
    if "heart_rate" not in minutes:
        return days.agg(pl.exclude("time").sum())
    pulse = pl.col("heart_rate")
    return days.agg(
        heart_rate_mean=pulse.mean(),
        heart_rate_sd=pulse.std(),
        heart_rate_min=pulse.min(),
        heart_rate_max=pulse.max(),
        pulse_minutes=pulse.count(),
    )


def _worn(days: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Fitbit calls the time off the wrist sedentary. A tracker that takes the pulse shows when that was."""
    worn = pl.col("pulse_minutes")
    short = (worn < 60 * LEAST_HOURS).fill_null(False)
    if days.select(short.sum()).item():
        notes.append(f"Movement is missing on days with a pulse in under {LEAST_HOURS} hours.")
    sedentary = (pl.col("sedentary_minutes") - (1440 - worn).clip(0).fill_null(0)).clip(0)
    days = days.with_columns(sedentary_minutes=sedentary)
    movement = filter(is_movement, _FEATURES)
    return days.with_columns(pl.when(~short).then(name).alias(name) for name in movement).drop(
        "pulse_minutes"
    )
