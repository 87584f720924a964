"""A row for each person and day, from daily tables and from the exports of whole accounts."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from wearfair.data.recordings.apple_health import is_apple_health, read_apple_health
from wearfair.data.recordings.columns import among
from wearfair.data.recordings.devices import APPLE_HEALTH, TAKEOUT
from wearfair.data.recordings.files import File, is_table
from wearfair.data.recordings.job import Export, Preparation
from wearfair.data.recordings.people import unclear_owner
from wearfair.data.recordings.recipe import DAY, microseconds
from wearfair.data.recordings.takeout import is_takeout_json, is_takeout_table, read_takeout
from wearfair.data.recordings.timeline import merge_rows
from wearfair.data.recordings.wear import without_unworn_days
from wearfair.data.times import parse_days
from wearfair.data.values import listed, name_key
from wearfair.errors import UserError

DEMOGRAPHICS = ("age", "gender", "sex", "bmi")

_FITABASE_NOT_DAILY = re.compile(r"(minute[A-Z]\w*|heartrate_seconds|weightLogInfo)_merged")
_BURNED = re.compile(r"(?!.*(in$|intake|consumed|food|diet|meal)).*(calor|kalor|kcal|vo2)")
_KEYS = ["participant", "time"]


def is_account_export(path: Path) -> bool:
    return is_takeout_json(path) or is_apple_health(path)


def read_daily(job: Preparation) -> pl.DataFrame:
    files = job.files(lambda path: is_table(path) or is_account_export(path), "tables")
    accounts = [file for file in files if not is_table(file.path)]
    if any(is_takeout_json(file.path) for file in accounts):
        accounts += [file for file in files if is_takeout_table(file.path)]
    taken = {file.path for file in accounts}
    tables = [file for file in files if file.path not in taken]
    found = [file for file in tables if file.path != file.source]
    if others := {f.path: f.path.name for f in found if accounts or _FITABASE_NOT_DAILY.match(f.path.name)}:
        why = (
            "are beside an account's export. Name any that you want"
            if accounts
            else "are not daily or hourly"
        )
        job.notes.append(f"Left out {listed(others.values(), 3)}, which {why}.")
    parts = [part for export in _accounts(accounts, job) for part in _days(export, job)]
    for file in tables:
        if file.path not in others:
            with job.open(file) as export:
                parts += _days(export, job)
    if not parts:
        raise UserError(f"{job.sources[0]} holds no daily table. Give --kind sensors.")
    advice = (
        "A person has one row a day. If these are two people, say who is who with --participant-column or "
        "--pattern. For readings within a day, give --kind sensors --window 1d"
    )
    frame = without_unworn_days(merge_rows(parts, advice), job.recipe.label, job.notes)
    burned = [n for n in frame.columns if _BURNED.match(name_key(n)) and not among(n, job.recipe.keep)]
    if burned:
        job.notes.append(f"If a device worked {listed(burned, 3)} out from sex, age and weight, --drop it.")
    return finish_days(frame, job)


def finish_days(frame: pl.DataFrame, job: Preparation) -> pl.DataFrame:
    """Add labels from a file, and the features of the recipe's window."""
    if labels := job.timed_labels:
        people = frame.select("participant", pl.col("time").cast(pl.Datetime("us")).to_physical())
        groups = people.group_by("participant", maintain_order=True)
        found = [labels.of_days(str(who), days["time"].to_numpy()) for (who,), days in groups]
        frame = frame.with_columns(pl.concat(found))
        labels.finish()
        job.label_wait = labels.longest
    frame = job.without_empty_rows(frame)
    if job.recipe.window:
        days, rest = divmod(microseconds(job.recipe.window), DAY)
        if rest:
            raise UserError("A daily table's --window is a whole number of days, such as 7d.")
        if days > 1:
            features = pl.selectors.float()
            frame = frame.with_columns(
                features.rolling_mean_by("time", f"{days}d")
                .over("participant")
                .name.suffix(f"_mean_{days}d"),
                features.rolling_std_by("time", f"{days}d").over("participant").name.suffix(f"_sd_{days}d"),
            )
    return frame.fill_nan(None)


def _accounts(files: list[File], job: Preparation) -> Iterator[Export]:
    """Each person's Apple Health export, and their Takeout, as a daily table."""
    accounts: dict[tuple[str, bool], dict[str, File]] = {}
    for file in files:
        is_apple = file.path.suffix.lower() == ".xml"
        own = accounts.setdefault((job.people.of_export(file), is_apple), {})
        if (first := own.setdefault("" if is_apple else file.path.name, file)) is not file:
            raise unclear_owner(first, file, one_person="keep only the newer export")
    for (who, is_apple), own in accounts.items():
        first, paths = next(iter(own.values())), [file.path for file in own.values()]
        if is_apple:
            days = read_apple_health(first.path, job.recipe.timezone, job.notes)
        else:
            days = read_takeout(paths, job.recipe, job.notes)
        yield Export.of_frame(
            first, days.with_columns(participant=pl.lit(who)), APPLE_HEALTH if is_apple else TAKEOUT
        )


def _days(export: Export, job: Preparation) -> list[pl.DataFrame]:
    attributes = [name for name in DEMOGRAPHICS if not among(name, job.recipe.keep + job.recipe.drop)]
    segment = export.column("segment")
    rows = job.read(export, attributes=attributes, text=segment)
    table, time_column = rows.table, rows.time_column
    if "time" not in table.frame:
        raise UserError(
            f"{table.name} has no column of dates. Name it with --time-column. If it describes people, "
            "give it as --labels, or move it out of the recordings."
        )
    dates = table.with_frame(table.frame["time"].rename(time_column).to_frame())
    with table.located():
        days = parse_days(dates.frame[time_column], job.recipe.date_order)
    days = dates.with_frame(days.to_frame()).filled(time_column)
    job.check_people(rows, days.to_physical().to_numpy())
    frame = job.features(rows, categories=True, kept=segment)
    fresh = ~frame.select(_KEYS).is_duplicated()
    if not fresh.all() and not (fresh := frame.to_struct().is_first_distinct()).all():
        job.notes.append(f"Left out {(~fresh).sum():,} rows of {table.name} that repeat earlier ones.")
    places = pl.format("{} (row {})", pl.lit(table.name), pl.lit(pl.Series(table.rows)))
    frame = frame.with_columns(time=days.dt.date(), _recording=places).filter(fresh)
    if segment:  # each part of the day has its own features, named as GLOBEM names them
        keys = pl.selectors.by_name(*_KEYS, "label", "_recording", require_all=False)
        return [
            part.drop(segment).select(keys, (~keys).name.suffix(f":{name}"))
            for (name,), part in frame.partition_by(segment, as_dict=True).items()
        ]
    if name_key(time_column) != "activityhour":
        return [frame]
    hourly = pl.selectors.float()
    return [
        frame.group_by(_KEYS, maintain_order=True).agg(
            pl.col("_recording").first(),
            hourly.mean().name.suffix("_hourly_mean"),
            hourly.std().name.suffix("_hourly_sd"),
            hourly.max().name.suffix("_hourly_max"),
        )
    ]
