"""Telling the kind of recordings from their files."""

from dataclasses import replace

import numpy as np
import polars as pl

from wearfair.data.recordings.actigraphy import counts_column, is_actigraphy
from wearfair.data.recordings.columns import among, is_date, time_columns
from wearfair.data.recordings.daily import is_account_export
from wearfair.data.recordings.e4 import is_e4_signal, sensor_of
from wearfair.data.recordings.files import is_table, stem
from wearfair.data.recordings.glucose_log import is_glucose
from wearfair.data.recordings.job import Export, Preparation
from wearfair.data.recordings.recipe import DAY, SECOND, Kind, microseconds
from wearfair.data.recordings.speech import FILE_COLUMNS, is_audio
from wearfair.data.tables import column_names, open_sheet


def lists_clips(job: Preparation) -> bool:
    """Whether the file of labels is a list of speech clips."""
    if job.label_file is None or job.recipe.kind not in (None, "speech"):
        return False
    with open_sheet(job.label_file, FILE_COLUMNS) as sheet:
        named = any(among(name, FILE_COLUMNS) for name in column_names(sheet))
    return named and (job.recipe.kind or detect_kind(job)) == "speech"


def detect_kind(job: Preparation) -> Kind:
    job = replace(job, notes=[], attributes=[], columns={})  # the reader will say it all again
    files = job.files(
        lambda path: is_table(path) or is_audio(path) or path.suffix.lower() in (".xml", ".json"),
        "recordings",
    )
    paths = [file.path for file in files]
    if any(map(is_account_export, paths)):
        return "daily"
    if any(map(is_audio, paths)):
        return "speech"
    if any(path.suffix.lower() == ".xml" for path in paths):
        return "glucose"
    eda = next((path for path in paths if sensor_of(path) == "EDA"), None)
    if eda and ({"bvp", "ibi"} & {stem(path).lower() for path in paths} or is_e4_signal(eda)):
        return "e4"
    tables = [
        file for file in files if is_table(file.path) and not stem(file.path).lower().endswith("_summary")
    ]
    if job.recipe.rate or not tables:
        return "sensors"
    with job.open(tables[0]) as export:
        kind = _of_table(export, job)
    return "sensors" if kind == "actigraphy" and job.recipe.raw else kind


def _of_table(export: Export, job: Preparation) -> Kind:
    recipe, header = job.recipe, export.header
    labelled = any(among(name, [recipe.label or "label"]) for name in header)
    if export.banner:
        whole_days = not recipe.step and microseconds(recipe.window or "1d") % DAY == 0
        return "actigraphy" if whole_days and not export.banner.raw else "sensors"
    if export.device.kind:
        return export.device.kind
    if recipe.time_unit:
        return "sensors"
    if any(among(name, FILE_COLUMNS) for name in header):
        return "speech"
    forecast = not (labelled or recipe.window or job.timed_labels or (recipe.label and not job.labels))
    if recipe.glucose_column or (forecast and any(map(is_glucose, header))):
        return "glucose"
    if (clocks := time_columns(header)) and all(map(is_date, clocks)) and not recipe.step:
        return "daily"
    if clocks and counts_column(header) and not (recipe.window or recipe.step):
        rows = job.read(export)
        if is_actigraphy(rows.table.frame.select(pl.selectors.float()).columns):
            clock = job.clock(rows)
            if clock.dated and len(clock.times) > 1 and np.median(np.abs(np.diff(clock.times))) > 30 * SECOND:
                return "actigraphy"  # too far apart for the usual window
    return "sensors"
