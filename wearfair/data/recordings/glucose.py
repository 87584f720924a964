"""Continuous glucose monitors: what is known at a reading, and whether glucose runs high soon after it."""

import math
import re
from pathlib import Path

import polars as pl

from wearfair.data.recordings.clock import as_column, read_clock
from wearfair.data.recordings.job import File, Preparation, is_table, stem
from wearfair.data.recordings.ohio import read_ohio
from wearfair.data.recordings.recipe import microseconds
from wearfair.data.tables import read_table
from wearfair.data.values import listed, name_key
from wearfair.errors import UserError

_MG_DL_PER_MMOL_L = 18.016
_HYPER = 180.0  # mg/dL
HORIZON = "2h"
_LONGEST_GAP = pl.duration(minutes=20)  # monitors read every 5 or 15 minutes
_SHANGHAI_NAME = re.compile(r"(\d{4})_\d+_\d{8}")  # patient, visit and date
_EVENTS = {"meal": ("dietaryintake", "meal", "carb"), "insulin": ("insulindosesc", "csiibolus", "bolus")}
_SHANGHAI_ATTRIBUTES = {
    "Gender (Female=1, Male=2)": "sex",
    "Age (years)": "age",
    "Height (m)": "height_m",
    "Weight (kg)": "weight_kg",
    "BMI (kg/m2)": "bmi",
    "Type of Diabetes": "diabetes_type",
    "Duration of Diabetes (years)": "diabetes_years",
}


def is_glucose(column: str) -> bool:
    return name_key(column).startswith(("cgm", "glucose", "sensorglucose", "historicglucose"))


def _event(column: str) -> str | None:
    letters = re.sub(r"\W", "", name_key(column))
    return next((event for event, starts in _EVENTS.items() if letters.startswith(starts)), None)


def read_glucose(job: Preparation) -> pl.DataFrame:
    if job.labels:
        raise UserError(
            "Glucose takes its label from the readings that follow, so it has no use for --labels."
        )
    logs = []
    for file in job.files(lambda path: is_table(path) or path.suffix.lower() == ".xml", "glucose recordings"):
        if stem(file.path).lower().endswith("_summary"):
            job.attributes.append(_shanghai_attributes(file.path))
        else:
            logs.append(read_ohio(file, job) if file.path.suffix.lower() == ".xml" else _read_log(file, job))
    if not logs:
        raise UserError(f"{job.sources[0]} holds summaries but no glucose recordings.")
    if len({log["time"].dtype for log in logs}) > 1:
        raise UserError("Some of the recordings have a time zone and others have none. Prepare them apart.")
    log = pl.concat(logs, how="diagonal").sort("participant", "time", maintain_order=True)
    readings = log.select("participant", "time", "glucose").drop_nulls()
    if readings.is_empty():
        raise UserError(f"{job.sources[0]} holds no glucose readings.")
    distinct = readings.unique(["participant", "time"], keep="first", maintain_order=True)
    if repeats := readings.height - distinct.height:
        job.notes.append(f"Left out {repeats:,} glucose readings that have the time of an earlier one.")
    return _with_context(_windows(distinct, job), log)


def _read_log(file: File, job: Preparation) -> pl.DataFrame:
    """A table of readings, such as a Shanghai workbook, with a mark wherever a meal or insulin is logged."""
    table, time_column = job.read(
        file, numbers=is_glucose, only=lambda name: is_glucose(name) or _event(name) is not None
    )
    column = next(filter(is_glucose, table.frame.columns), None)
    if column is None or "time" not in table.frame:
        raise UserError(
            f"{file.path} needs a column of times, and one whose name starts with 'glucose' or 'CGM'."
        )
    if table.frame.is_empty():
        raise UserError(f"{file.path} has a header but no readings.")
    clock = read_clock(table, time_column, job.recipe)
    if not clock.dated:
        raise table.error(0, time_column, "it is not a date. Glucose readings need the date and time of day")
    glucose = table.frame[column] * (_MG_DL_PER_MMOL_L if "mmol" in column.lower() else 1)
    if glucose.count() and glucose.quantile(0.9) < 35:  # type: ignore[operator]
        problem = "the readings are too low for mg/dL. If they are in mmol/L, put that in the column's name"
        raise table.error(glucose.is_not_null().arg_max() or 0, column, problem)
    who = pl.col("participant")
    if not job.participant and not file.fields and (match := _SHANGHAI_NAME.fullmatch(stem(file.path))):
        who = pl.lit(match[1])
    marks = {}
    for event in _EVENTS:
        logged = [pl.col(name) for name in table.frame.columns if _event(name) == event]
        happened = [~entry.str.contains(r"(?i)^(0([.,]0*)?|-|/|n/?a|no|none|false)$") for entry in logged]
        marks[event] = pl.any_horizontal(False, *happened).fill_null(False)
    time = as_column(clock.times, dated=True, zoned=clock.zoned)
    return table.frame.select(participant=who, time=time, glucose=glucose, **marks)


def _shanghai_attributes(path: Path) -> pl.DataFrame:
    """A summary workbook has a row for each visit. The first stands for the person."""
    table = read_table(path, required=["Patient Number"], optional=list(_SHANGHAI_ATTRIBUTES))
    names = {written: name for written, name in _SHANGHAI_ATTRIBUTES.items() if written in table.frame}
    if not names:
        raise UserError(f"{path} has none of the columns {listed(_SHANGHAI_ATTRIBUTES)}.")
    frame = table.frame.sort("Patient Number").select(
        pl.col("Patient Number").str.replace(r"_.*", "").alias("participant"),
        *(pl.col(written).alias(name) for written, name in names.items()),
    )
    sex = pl.selectors.by_name("sex", require_all=False).replace({"1": "female", "2": "male"})
    return frame.unique("participant", keep="first", maintain_order=True).with_columns(sex)


def _windows(readings: pl.DataFrame, job: Preparation) -> pl.DataFrame:
    """Features and a label at the first reading of each step, where glucose is not high already."""
    recipe, glucose, time = job.recipe, pl.col("glucose"), pl.col("time")
    step, horizon = microseconds(recipe.step or "1h"), microseconds(recipe.horizon or HORIZON)
    threshold = recipe.thresholds[0] if recipe.thresholds else _HYPER
    if threshold < 35:
        raise UserError(f"The threshold {threshold:g} is too low for mg/dL. 10 mmol/L is 180 mg/dL.")
    calm, high = recipe.classes or ("no_hyper", "hyper")
    ahead = readings.with_columns(gap=time.diff().over("participant")).rolling(
        "time", period=f"{horizon}us", offset="0us", closed="right", group_by="participant"
    )
    future = ahead.agg(peak=glucose.max(), gap=pl.col("gap").max(), last=time.max())
    # A label needs the whole horizon, so that a gap in the readings is not taken for calm.
    watched = (pl.col("gap") <= _LONGEST_GAP) & (
        time + pl.duration(microseconds=horizon) - pl.col("last") < pl.col("gap")
    )
    label = pl.when(watched).then(
        pl.when(pl.col("peak") > threshold).then(pl.lit(high)).otherwise(pl.lit(calm))
    )
    summaries = {
        f"{name}_{span}": rolling("time", span).over("participant")
        for span in ("2h", "6h", "24h")
        for name, rolling in (
            ("mean", glucose.rolling_mean_by),
            ("sd", glucose.rolling_std_by),
            ("min", glucose.rolling_min_by),
            ("max", glucose.rolling_max_by),
        )
    }
    rows = readings.with_columns(**summaries).filter(
        (time.to_physical() // step).is_first_distinct().over("participant")
    )
    rows = rows.join(
        future.select("participant", "time", label=label), on=["participant", "time"], maintain_order="left"
    )
    if already := (rows["glucose"] > threshold).sum():
        job.notes.append(f"Left out {already:,} rows at which glucose is above {threshold:g} mg/dL already.")
    rows = rows.filter(glucose <= threshold)
    for minutes in (15, 30, 60, 120, 1440):
        then = readings.select("participant", time + pl.duration(minutes=minutes), then=glucose)
        rows = rows.join_asof(
            then, on="time", by="participant", strategy="nearest", tolerance="7m", check_sortedness=False
        )
        rows = rows.with_columns((glucose - pl.col("then")).alias(f"change_{minutes}m")).drop("then")
    angle = (time.dt.hour() + time.dt.minute() / 60) * (2 * math.pi / 24)
    return rows.with_columns(hour_sin=angle.sin(), hour_cos=angle.cos())


def _with_context(rows: pl.DataFrame, log: pl.DataFrame) -> pl.DataFrame:
    """Add the hours since each kind of event, up to a day, and the last hours of whatever else was logged."""
    time, keys = pl.col("time"), ["participant", "time"]
    for event in _EVENTS:
        logged = log.filter(event).select(*keys, last=time)
        rows = rows.join_asof(logged, on="time", by="participant", check_sortedness=False)
        hours = ((time - pl.col("last")).dt.total_seconds() / 3600).clip(upper_bound=24).fill_null(24)
        rows = rows.with_columns(hours.alias(f"hours_since_{event}")).drop("last")
    for name in log.drop(*keys, "glucose", *_EVENTS).columns:
        entries = pl.concat([log.select(*keys, name).drop_nulls(), rows.select(keys)], how="diagonal").sort(
            keys
        )
        value = pl.col(name)
        if name == "basal":  # a rate, which holds until the next entry
            recent = value.forward_fill()
        elif name in ("carbs", "bolus", "steps"):
            recent = value.fill_null(0).rolling_sum_by("time", "2h").name.suffix("_sum_2h")
        else:
            recent = value.rolling_mean_by("time", "1h").name.suffix("_mean_1h")
        entries = (
            entries.select(*keys, recent.over("participant")).group_by(keys).agg(pl.all().drop_nulls().last())
        )
        rows = rows.join(entries, on=keys, how="left", maintain_order="left")
    return rows.fill_nan(None)
