"""Tables with a row for each person and day, as Fitabase and LifeSnaps export Fitbit's summaries."""

import re

import polars as pl

from wearfair.data.recordings.job import File, Preparation, among, header_of, is_table
from wearfair.data.recordings.labels import Labels
from wearfair.data.recordings.recipe import DAY, microseconds
from wearfair.data.recordings.timeline import merge_rows
from wearfair.data.times import parse_days
from wearfair.data.values import listed
from wearfair.errors import UserError

DEMOGRAPHICS = ("age", "gender", "sex", "bmi")

# Fitbit works calories and VO2 max out from sex, age and weight, so they would carry those into training.
# The rest are not sensed: they are scores, goals and survey answers, and so what a study would predict.
_LIFESNAPS_UNSENSED = (
    *("calories", "filteredDemographicVO2Max", "stress_score", "*_points_percentage", "*goal*", "badgeType"),
    *("activityType", "ALERT", "HAPPY", "NEUTRAL", "RESTED/RELAXED", "SAD", "TENSE/ANXIOUS", "TIRED"),
    *("ENTERTAINMENT", "GYM", "HOME", "HOME_OFFICE", "OTHER", "OUTDOORS", "TRANSIT", "WORK/SCHOOL"),
)
_FITABASE_NOT_DAILY = re.compile(r"(minute[A-Z]\w*|heartrate_seconds|weightLogInfo)_merged")
_KEYS = ["participant", "time"]


def read_daily(job: Preparation) -> pl.DataFrame:
    files = job.files(is_table, "tables")
    if finer := [
        f.path.name for f in files if _FITABASE_NOT_DAILY.match(f.path.name) and f.path not in job.sources
    ]:
        job.notes.append(f"Left out {listed(finer, 3)}, which are not daily or hourly.")
    parts = [_days(file, job) for file in files if file.path.name not in finer]
    if not parts:
        raise UserError(f"{job.sources[0]} holds no daily table. Give --kind sensors.")
    advice = "A person has one row a day: keep one, or give --kind sensors --window 1d for finer readings"
    frame = merge_rows(pl.concat(parts, how="diagonal"), advice)
    if job.labels:
        labels = Labels(job.labels, job.recipe, job.notes, job.participant)
        people = frame.select("participant", pl.col("time").cast(pl.Datetime("us")).to_physical())
        groups = people.group_by("participant", maintain_order=True)
        found = [labels.of_days(str(who), days["time"].to_numpy()) for (who,), days in groups]
        frame = frame.with_columns(pl.concat(found))
        labels.finish()
        job.label_wait = labels.longest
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


def _days(file: File, job: Preparation) -> pl.DataFrame:
    header = header_of(file.path)
    lifesnaps = any(among(name, ["nremhr"]) for name in header)
    unwanted = _LIFESNAPS_UNSENSED if lifesnaps else ()
    attributes = [name for name in DEMOGRAPHICS if not among(name, job.recipe.keep + job.recipe.drop)]
    table, time_column = job.read(file, attributes=attributes, unwanted=unwanted)
    named = [*job.recipe.keep, job.recipe.label or ""]
    if left := [name for name in header if among(name, unwanted) and not among(name, named)]:
        job.notes.append(f"Left out what is not sensed or is worked out from sex and age: {listed(left, 5)}.")
    if "time" not in table.frame:
        raise UserError(f"{file.path} has no column of dates. Name it with --time-column.")
    dates = table.with_frame(table.frame["time"].rename(time_column).to_frame())
    with table.located():
        days = parse_days(dates.frame[time_column], job.recipe.date_order)
    days = dates.with_frame(days.to_frame()).filled(time_column)
    rows = pl.format("{} (row {})", pl.lit(table.name), pl.lit(pl.Series(table.rows)))
    fresh = table.frame.to_struct().is_first_distinct()
    if not fresh.all():
        job.notes.append(f"Left out {(~fresh).sum():,} rows of {table.name} that repeat earlier ones.")
    frame = table.frame.with_columns(time=days.dt.date(), _recording=rows).filter(fresh)
    if time_column != "ActivityHour":
        return frame
    hourly = pl.selectors.float()
    return frame.group_by(_KEYS, maintain_order=True).agg(
        pl.col("_recording").first(),
        hourly.mean().name.suffix("_hourly_mean"),
        hourly.std().name.suffix("_hourly_sd"),
        hourly.max().name.suffix("_hourly_max"),
    )
