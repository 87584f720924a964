"""OhioT1DM's XML: a `patient` whose sections hold `event` elements."""

from xml.etree import ElementTree

import numpy as np
import polars as pl

from wearfair.data import limits
from wearfair.data.recordings.job import File, Preparation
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
    limits.refuse_past(path, path.stat().st_size, limits.MAX_XML_BYTES, "bytes of XML")
    try:
        patient = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not well-formed XML: {error}.") from None
    if patient.tag.rpartition("}")[2] != "patient" or patient.find("{*}glucose_level") is None:
        raise UserError(f"{path} is not an OhioT1DM file, which is a <patient> with a <glucose_level>.")
    who = job.participant or file.fields.get("participant") or patient.get("id") or path.stem.split("-")[0]
    if insulin := patient.get("insulin_type"):
        job.attributes.append(pl.DataFrame({"participant": who, "insulin_type": insulin}))
    parts = []
    for section, (name, when, what) in _SECTIONS.items():
        events = [
            (event.get(when), event.get(what)) for event in patient.iterfind(f"{{*}}{section}/{{*}}event")
        ]
        cells = pl.DataFrame(events, schema={when: pl.String, what: pl.String}, orient="row")
        place = f"{path}, <{section}>"
        table = Table(
            place, pl.DataFrame([*map(as_text, cells)]), (), np.arange(len(events)) + 1, ((0, place),)
        )
        times = table.times(when, "day-first")
        if times.dtype != pl.Datetime("us") and times.count():
            raise table.error(0, when, "it is not a time such as 07-12-2021 01:17:00")
        if times.has_nulls():
            job.notes.append(f"Left out {times.null_count():,} events of {place} that have no time.")
        part = pl.DataFrame({"time": times.cast(pl.Datetime("us")), name: table.numbers(what)})
        parts.append(part.drop_nulls("time").with_columns(meal=name == "carbs", insulin=name == "bolus"))
    return pl.concat(parts, how="diagonal").with_columns(participant=pl.lit(who))
