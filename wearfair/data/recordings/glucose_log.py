"""A table from a glucose monitor, as a log of readings, meals and insulin."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from wearfair.data.recordings.clock import as_column, local_times
from wearfair.data.recordings.columns import among
from wearfair.data.recordings.devices import DEXCOM, MMOL, Device
from wearfair.data.recordings.files import File, stem
from wearfair.data.recordings.job import Export, Preparation, Rows
from wearfair.data.recordings.tracks import by_participant, without_repeated_hours
from wearfair.data.tables import Table
from wearfair.data.values import NumberReader, is_missing, listed, name_key
from wearfair.errors import UserError

LEAST_MG_DL = 35  # below which a number is taken to be in another unit
_MG_DL_PER_MMOL_L = 18.016
_SHANGHAI_NAME = re.compile(r"(\d{4})_\d+_\d{8}")  # patient, visit and date
_GLUCOSE = re.compile(
    r"(sensor|historic)?(cgm|glu[ck]os|glyc[eé]mie|glicemia|glucemia)(?!.*(rate|trend))|(gl|sgv)\b"
)
EVENTS = {
    "meal": re.compile(
        r"(?!.*(insul|bolus|ratio))(dietaryintake|meal|.*(carb|food|kohlenh|glucid|koolhydr))"
    ),
    "insulin": re.compile(r"(?!noninsulin|.*(basal|doseiv|board|ratio|sensitiv|type)).*(insul|bolus)"),
}
_NOTHING = r"(?i)^(0([.,]0*)?|-|/|n/?a|no|none|false)$"
_HIGH = r"(?i)^(>.*|hi|high|hoch|hoog|haute?|[ée]lev[ée]e?|alt[oa]|hög|høj|høy|korkea|wysoki)$"
_LOW = r"(?i)^(<.*|lo|low|niedrig|tief|laag|bas|basse|faible|baj[oa]|bass[oa]|baix[oa]|låg|lav|matala|niski)$"


def is_glucose(column: str) -> bool:
    return bool(_GLUCOSE.match(name_key(column)))


def read_log(file: File, job: Preparation) -> pl.DataFrame:
    """`participant`, `time`, `local` time, `glucose` in mg/dL, and a mark for each event."""
    if not file.fields and (visit := _SHANGHAI_NAME.fullmatch(stem(file.path))):
        file = replace(file, fields={"participant": visit[1]})
    with job.open(file) as export:
        rows = job.read(export, numbers=lambda _: False)
    column, device = _glucose_column(rows, job), export.device
    kind = export.column("record_type")
    if device is DEXCOM and "time" in rows.table.frame:  # its rows of settings have no time
        rows = replace(rows, table=rows.table.where(rows.table.frame["time"].is_not_null()))
    table = rows.table
    if table.frame.is_empty():
        raise UserError(f"{file.path} has a header but no readings.")
    clock = job.clock(rows)
    if not clock.dated:
        raise table.error(
            0, rows.time_column, "it is not a date. Glucose readings need the date and time of day"
        )
    job.check_people(rows, clock.times)
    text = table.frame[column]
    if device is DEXCOM and kind in table.frame.columns and text.count():
        # In any language, the sensor's readings are the commonest type. The rest are finger pricks.
        types = table.frame[kind or ""]
        text = text.set(types.ne_missing(types.filter(text.is_not_null()).mode().sort()[-1]), None)
    glucose = _in_mg_dl(table, text, device, job)

    kept = np.zeros(len(glucose), bool)
    known = glucose.is_not_null().to_numpy()
    for _, index in by_participant(table.frame):
        kept[without_repeated_hours(index[known[index]], clock, table.name, job)] = True
    return table.frame.select(
        "participant",
        time=as_column(clock.times, dated=True, zoned=clock.zoned),
        local=pl.Series(local_times(table, clock, job.recipe, job.notes)).cast(pl.Datetime("us")),
        glucose=glucose.set(pl.Series(~kept), None),
        **{event: _happened(event, export, table.frame.columns) for event in EVENTS},
    )


def _glucose_column(rows: Rows, job: Preparation) -> str:
    names, asked = rows.table.frame.columns, job.recipe.glucose_column
    declared = rows.export.column("glucose")
    fitting = [
        n for n in names if (among(n, [asked]) if asked else n == declared if declared else is_glucose(n))
    ]
    if not fitting:
        raise UserError(
            f"{rows.table.name} has no column {repr(asked) if asked else 'of glucose'}. Its columns are "
            f"{listed(rows.export.header, 12)}. Name the one with the readings with --glucose-column."
        )
    if len(fitting) > 1:
        job.notes.append(
            f"Took the glucose from {fitting[0]!r}, not {listed(fitting[1:])}. See --glucose-column."
        )
    return fitting[0]


def _in_mg_dl(table: Table, text: pl.Series, device: Device, job: Preparation) -> pl.Series:
    """A reading past the sensor's range, written as a word such as High, is that end of the range."""
    high, low = (text.str.contains(words).fill_null(False) for words in (_HIGH, _LOW))
    in_mmol = re.search(MMOL, f"{text.name} {table.units.get(text.name)}".lower())
    factor = _MG_DL_PER_MMOL_L if in_mmol else 1
    if device.name:  # it writes no other words there, so in another language the last number tells which end
        numbers = NumberReader().read([text], strict=False)[0] * factor
        words = ~is_missing(text) & ~text.str.contains(r"\d") & ~high & ~low
        near = numbers.forward_fill().backward_fill()
        high, low = (
            high | (words & (near > 250)).fill_null(False),
            low | (words & (near < 80)).fill_null(False),
        )
    numbers = table.with_frame(text.set(high | low, None).to_frame()).numbers(text.name)
    glucose = job.without_codes(numbers.set(numbers <= 0, None).to_frame()).to_series() * factor
    if glucose.count() and (usual := np.nanquantile(glucose.to_numpy(), 0.9)) < LEAST_MG_DL:
        problem = "the readings are too low for mg/dL. If they are in mmol/L, put that in the column's name"
        raise table.error(glucose.is_not_null().arg_max() or 0, text.name, problem)
    if glucose.count() and in_mmol and usual > LEAST_MG_DL * _MG_DL_PER_MMOL_L:
        problem = "the readings are too high for mmol/L. If they are in mg/dL, put that in the column's name"
        raise table.error(glucose.is_not_null().arg_max() or 0, text.name, problem)
    least, most = device.glucose_range
    if (high | low).any():
        job.notes.append(
            f"Read glucose past the sensor's range, such as High and Low, as {most} and {least} mg/dL."
        )
    return glucose.set(high, most).set(low, least)


def _happened(event: str, export: Export, names: list[str]) -> pl.Expr:
    declared = export.column(event)
    logged = [n for n in names if n == declared or EVENTS[event].match(re.sub(r"\W", "", name_key(n)))]
    marks = [~pl.col(name).str.contains(_NOTHING) for name in logged]
    if (kind := export.column("record_type")) and kind in names:
        marks.append(
            pl.col(kind).is_in([code for code, meant in export.device.events.items() if meant == event])
        )
    return pl.any_horizontal(False, *marks).fill_null(False)
