"""OhioT1DM's XML: a `patient` whose sections hold `event` elements."""

from pathlib import Path
from xml.etree import ElementTree

import polars as pl

from wearfair.data import limits
from wearfair.data.archives import open_bytes, size_of
from wearfair.data.recordings.apple_health import is_apple_health
from wearfair.data.recordings.files import File
from wearfair.data.recordings.job import Preparation
from wearfair.data.tables import Table
from wearfair.data.values import as_text
from wearfair.errors import UserError

_SECTIONS = {  # section: our name for it, the attribute with its time, and the one with its value
    "glucose_level": ("glucose", "ts", "value"),
    "basal": ("basal", "ts", "value"),
    "bolus": ("bolus", "ts_begin", "dose"),
    "meal": ("carbs", "ts", "carbs"),
    "basis_heart_rate": ("heart_rate", "ts", "value"),
    "basis_gsr": ("gsr", "ts", "value"),
    "basis_skin_temperature": ("skin_temperature", "ts", "value"),
    "basis_steps": ("steps", "ts", "value"),
    "acceleration": ("acceleration", "ts", "value"),
}


def read_ohio(file: File, job: Preparation) -> pl.DataFrame:
    """A row for each event, with its value in its section's column."""
    path = file.path
    if is_apple_health(path):
        raise UserError(
            f"{path} is Apple Health's, of which only daily measures are read. Give --kind daily."
        )
    limits.refuse_past(path, size_of(path), limits.MAX_DOCUMENT_BYTES, "bytes of XML")
    try:
        with open_bytes(path) as content:
            patient = ElementTree.parse(content).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not well-formed XML: {error}.") from None
    if patient.tag.rpartition("}")[2] != "patient" or patient.find("{*}glucose_level") is None:
        raise UserError(f"{path} is not an OhioT1DM file, which is a <patient> with a <glucose_level>.")
    who = job.participant or file.fields.get("participant") or patient.get("id") or path.stem.split("-")[0]
    if insulin := patient.get("insulin_type"):
        job.attributes.append(pl.DataFrame({"participant": who, "insulin_type": insulin}))
    events = {
        name: _events(patient, section, when, what, path, job)
        for section, (name, when, what) in _SECTIONS.items()
    }
    begun, ended = (
        _events(patient, "temp_basal", when, "value", path, job) for when in ("ts_begin", "ts_end")
    )
    events["basal"] = _delivered(events["basal"], begun.with_columns(end=ended["time"]))
    parts = [
        part.drop_nulls("time")
        .rename({"value": name})
        .with_columns(meal=name == "carbs", insulin=name == "bolus")
        for name, part in events.items()
    ]
    return pl.concat(parts, how="diagonal").with_columns(participant=pl.lit(who), local="time")


def _events(
    patient: ElementTree.Element, section: str, when: str, what: str, path: Path, job: Preparation
) -> pl.DataFrame:
    events = [(event.get(when), event.get(what)) for event in patient.iterfind(f"{{*}}{section}/{{*}}event")]
    cells = pl.DataFrame(events, schema={when: pl.String, what: pl.String}, orient="row")
    table = Table.of(f"{path}, <{section}>", **{column.name: as_text(column) for column in cells})
    times = table.times(when, "day-first")
    if times.dtype != pl.Datetime("us") and times.count():
        raise table.error(0, when, "it is not a time such as 07-12-2021 01:17:00")
    if times.has_nulls():
        job.notes.append(f"Left out {times.null_count():,} events of {table.name} that have no time.")
    return pl.DataFrame({"time": times.cast(pl.Datetime("us")), "value": table.numbers(what)})


def _delivered(scheduled: pl.DataFrame, temporary: pl.DataFrame) -> pl.DataFrame:
    """The basal rate whenever it changes. A temporary rate holds until it ends or the next begins."""
    scheduled, temporary = (part.drop_nulls().sort("time") for part in (scheduled, temporary))
    changes = pl.concat([scheduled["time"], temporary["time"], temporary["end"]]).unique().sort().to_frame()
    rates = changes.join_asof(scheduled, on="time").join_asof(
        temporary.rename({"value": "instead"}), on="time"
    )
    return rates.select(
        "time", value=pl.when(pl.col("time") < pl.col("end")).then("instead").otherwise("value")
    )
