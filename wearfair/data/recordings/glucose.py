"""Continuous glucose monitors: what is known at a reading, and whether glucose runs high soon after it."""

import math
from pathlib import Path

import polars as pl

from wearfair.data.recordings.files import is_table, stem
from wearfair.data.recordings.glucose_log import EVENTS, LEAST_MG_DL, read_log
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.ohio import read_ohio
from wearfair.data.recordings.recipe import microseconds
from wearfair.data.tables import read_table
from wearfair.data.values import listed
from wearfair.errors import UserError

HORIZON = "2h"
_HYPER = 180.0  # mg/dL
_LONGEST_GAP = pl.duration(minutes=20)  # monitors read every 5 or 15 minutes
_SHANGHAI_ATTRIBUTES = {
    "Gender (Female=1, Male=2)": "sex",
    "Age (years)": "age",
    "Height (m)": "height_m",
    "Weight (kg)": "weight_kg",
    "BMI (kg/m2)": "bmi",
    "Type of Diabetes": "diabetes_type",
    "Duration of Diabetes (years)": "diabetes_years",
}


def read_glucose(job: Preparation) -> pl.DataFrame:
    if job.timed_labels or not (job.recipe.forecasts_glucose or job.labels or job.participant):
        raise UserError(
            "Glucose takes its label from the readings that follow, or from --labels with one row for each "
            "person and no dates. For other labels, give --kind sensors and a --window."
        )
    logs = []
    for file in job.files(lambda path: is_table(path) or path.suffix.lower() == ".xml", "glucose recordings"):
        if stem(file.path).lower().endswith("_summary"):
            job.attributes.append(_shanghai_attributes(file.path))
        else:
            logs.append(read_ohio(file, job) if file.path.suffix.lower() == ".xml" else read_log(file, job))
    if not logs:
        raise UserError(f"{job.sources[0]} holds summaries but no glucose recordings.")
    if len({log["time"].dtype for log in logs}) > 1:
        raise UserError("Some of the recordings have a time zone and others have none. Prepare them apart.")
    log = pl.concat(logs, how="diagonal").sort("participant", "time", maintain_order=True)
    readings = _distinct(log.select("participant", "time", "local", "glucose").drop_nulls(), job)
    if readings.is_empty():
        raise UserError(f"{job.sources[0]} holds no glucose readings.")
    rows = _features(readings, job)
    return _with_context(
        _forecast(rows, readings, job) if job.recipe.forecasts_glucose else rows, log.drop("local")
    )


def _distinct(readings: pl.DataFrame, job: Preparation) -> pl.DataFrame:
    """Exports that overlap repeat their readings. Where two differ, the higher is kept."""
    glucose = pl.col("glucose")
    distinct = readings.group_by("participant", "time", maintain_order=True).agg(
        pl.col("local").first(), glucose.max(), differ=glucose.max() - glucose.min() > 1
    )
    for who, share, count in (
        distinct.group_by("participant").agg(pl.mean("differ"), n=pl.sum("differ")).rows()
    ):
        if share > 0.25 and count > 2:
            raise UserError(
                f"{count:,} of the times of {who!r} have two different glucose readings. If these are "
                "several people, say who is who with --participant-column or --pattern. If they are two "
                "sensors on one person, prepare them apart."
            )
    if repeats := readings.height - distinct.height:
        job.notes.append(f"Left out {repeats:,} glucose readings with the time of another that is no lower.")
    return distinct.drop("differ")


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


def _features(readings: pl.DataFrame, job: Preparation) -> pl.DataFrame:
    """What is known at the first reading of each step."""
    glucose, time, local = pl.col("glucose"), pl.col("time"), pl.col("local")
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
        (time.to_physical() // microseconds(job.recipe.step or "1h")).is_first_distinct().over("participant")
    )
    for minutes in (15, 30, 60, 120, 1440):
        then = readings.select("participant", time + pl.duration(minutes=minutes), then=glucose)
        rows = rows.join_asof(
            then, on="time", by="participant", strategy="nearest", tolerance="7m", check_sortedness=False
        )
        rows = rows.with_columns((glucose - pl.col("then")).alias(f"change_{minutes}m")).drop("then")
    angle = (local.dt.hour() + local.dt.minute() / 60) * (2 * math.pi / 24)
    return rows.with_columns(hour_sin=angle.sin(), hour_cos=angle.cos()).drop("local")


def _forecast(rows: pl.DataFrame, readings: pl.DataFrame, job: Preparation) -> pl.DataFrame:
    """The rows at which glucose is not high already, labelled by whether it soon is."""
    recipe, glucose, time = job.recipe, pl.col("glucose"), pl.col("time")
    horizon = microseconds(recipe.horizon or HORIZON)
    threshold = recipe.thresholds[0] if recipe.thresholds else _HYPER
    if threshold < LEAST_MG_DL:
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
    rows = rows.join(
        future.select("participant", "time", label=label), on=["participant", "time"], maintain_order="left"
    )
    if already := (rows["glucose"] > threshold).sum():
        job.notes.append(f"Left out {already:,} rows at which glucose is above {threshold:g} mg/dL already.")
    return rows.filter(glucose <= threshold)


def _with_context(rows: pl.DataFrame, log: pl.DataFrame) -> pl.DataFrame:
    """Add the hours since each kind of event, up to a day, and the last hours of whatever else was logged."""
    time, keys = pl.col("time"), ["participant", "time"]
    for event in EVENTS:
        logged = log.filter(event).select(*keys, last=time)
        rows = rows.join_asof(logged, on="time", by="participant", check_sortedness=False)
        hours = ((time - pl.col("last")).dt.total_seconds() / 3600).clip(upper_bound=24).fill_null(24)
        rows = rows.with_columns(hours.alias(f"hours_since_{event}")).drop("last")
    for name in log.drop(*keys, "glucose", *EVENTS).columns:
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
