"""What is particular to each device's tables. Everything else about reading them is shared."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wearfair.data.recordings.files import File
from wearfair.data.recordings.recipe import Kind
from wearfair.data.values import listed, name_key


class Column(NamedTuple):
    """The first column whose name holds `pattern`, or the one that many places after it."""

    pattern: str
    offset: int = 0


@dataclass(frozen=True)
class Device:
    """Patterns are written for names in lower case, without spaces or underscores."""

    name: str = ""
    kind: Kind | None = None
    sign: str = ""  # found in its header's names, joined by |
    folder: str | None = None  # found in the paths of its tables, if its exports hold others too
    columns: Mapping[str, Sequence[Column]] = field(default_factory=dict)  # where each part may be
    events: Mapping[str, str] = field(default_factory=dict)  # by the record's type
    unsensed: Sequence[str] = ()  # columns that are no features, with * for anything
    why_unsensed: str = "is not sensed, or is worked out from sex, age and weight"
    glucose_range: tuple[float, float] = (40, 400)  # mg/dL
    window: str = "30s"
    ragged: bool = False  # whether rows leave out their last, empty cells
    named_for_patient: bool = False

    def column(self, part: str, header: Sequence[str]) -> str | None:
        for pattern, offset in self.columns.get(part, ()):
            at = next((n for n, name in enumerate(header) if re.search(pattern, name_key(name))), None)
            if at is not None and 0 <= at + offset < len(header):
                return header[at + offset]
        return None


MMOL = r"mmol|ммоль"
_UNIT = rf"(mg/dl|мг/дл|({MMOL})/.)(?!/)"  # and not a rate, in mg/dL/min
_DEXCOM_TIME = r"\(\w{4}-\w\w-\w\w.?\w\w:\w\w:\w\w\)"
_CALORIES = ("*calorie*", "*vo2*")

DEXCOM = Device(
    "Dexcom Clarity",
    "glucose",
    sign=rf"^(?=.*({_DEXCOM_TIME}|\beventtype\|)).*{_UNIT}",
    columns={
        "time": [Column(_DEXCOM_TIME)],
        "glucose": [Column(_UNIT)],
        "insulin": [Column(r"\((u|e|ie|ui|j|ед)\)")],
        "meal": [Column(r"\((g|gr\w*|г)\)")],
        "record_type": [Column(r"^(?!.*(sub|sous|unter|sotto)).*(typ|tipo|ereignisart)"), Column(_UNIT, -5)],
    },
    ragged=True,
    named_for_patient=True,
)
LIBREVIEW = Device(
    "LibreView",
    "glucose",
    sign=rf"^([^|]*\|){{4}}([^|]*{_UNIT}[^|]*\|){{2}}|(recordtype|aufzeichnungstyp|tipoderegistro)\|[^|]*{_UNIT}",
    columns={"time": [Column(_UNIT, -2)], "record_type": [Column(_UNIT, -1)], "glucose": [Column(_UNIT)]},
    events={"4": "insulin", "5": "meal"},
    glucose_range=(40, 500),
    ragged=True,
    named_for_patient=True,
)
EMBRACE_PLUS = Device(
    "EmbracePlus",
    "sensors",
    sign=r"participantfullid",
    folder=r"/aggregated_per_minute/",
    columns={"not_worn": [Column("missingvaluereason")]},
    window="10m",
)
FITABASE = Device("Fitabase", "daily", sign=r"(activitydate|activityday|sleepday)\|", unsensed=_CALORIES)
FITABASE_WITHIN_DAYS = Device("Fitabase", sign=r"activity(hour|minute)\|", unsensed=_CALORIES)
LIFESNAPS = Device(
    "LifeSnaps",
    "daily",
    sign=r"date\|.*nremhr\|",
    unsensed=(
        *(*_CALORIES, "stress_score", "*_points_percentage", "*goal*", "badgeType", "activityType", "ALERT"),
        *("HAPPY", "NEUTRAL", "RESTED/RELAXED", "SAD", "TENSE/ANXIOUS", "TIRED", "ENTERTAINMENT", "GYM"),
        *("HOME", "HOME_OFFICE", "OTHER", "OUTDOORS", "TRANSIT", "WORK/SCHOOL"),
    ),
)
GLOBEM = Device(
    "GLOBEM",
    "daily",
    sign=r"\|f(loc|screen|call|blue|steps|slp|wifi):",
    folder=r"/FeatureData/",
    unsensed=("*_norm:*", "*_dis:*"),
    why_unsensed="is scaled by the person's whole study, and so by later days",
)
RAPIDS = Device(
    "RAPIDS",
    "daily",
    sign=r"localsegmentlabel\|",
    columns={"time": [Column("localsegmentenddatetime")], "segment": [Column("localsegmentlabel")]},
    unsensed=(*_CALORIES, "local_segment", "local_segment_start_datetime"),
)
APPLE_HEALTH = Device("Apple Health", "daily", unsensed=_CALORIES)
TAKEOUT = Device("Google Takeout's Fitbit folder", "daily", unsensed=("*_score",))
ACTIGRAPH = Device("ActiGraph")

_BY_HEADER = (DEXCOM, LIBREVIEW, EMBRACE_PLUS, FITABASE, FITABASE_WITHIN_DAYS, LIFESNAPS, GLOBEM, RAPIDS)


def recognise(header: Sequence[str]) -> Device:
    names = "".join(f"{name_key(name)}|" for name in header)
    return next((device for device in _BY_HEADER if re.search(device.sign, names)), Device())


def without_other_tables(files: list[File], notes: list[str]) -> list[File]:
    """Of a device's export, only the files in its folder of readings, and those named outright."""
    for device in _BY_HEADER:
        if device.folder and any(own := [device.folder in f.path.absolute().as_posix() for f in files]):
            kept = [wanted or file.path == file.source for file, wanted in zip(files, own, strict=True)]
            if others := [file.path.name for file, keep in zip(files, kept, strict=True) if not keep]:
                notes.append(f"Left out {listed(others, 3)}, which are not {device.name}'s readings.")
            return [file for file, keep in zip(files, kept, strict=True) if keep]
    return files
