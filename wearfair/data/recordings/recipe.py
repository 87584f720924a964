"""Everything that decides how recordings become samples, so that every phone of a study does it alike."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import tomli_w
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from wearfair.data.times import DateOrder
from wearfair.errors import UserError
from wearfair.files import faults, read_document, write_atomically

Kind = Literal["sensors", "e4", "daily", "actigraphy", "glucose", "speech", "table"]

SECOND = 1_000_000  # every time and span is a whole number of microseconds
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}

_TABLES = {
    "participant_column",
    "time_column",
    "date_order",
    "attribute",
    "drop",
    "label",
    "columns",
    "missing",
}
_ANY = {"format", "kind", "thresholds", "classes", "ignore_label"}
_OPTIONS: dict[Kind, set[str]] = {
    "sensors": _TABLES | {"pattern", "window", "step", "rate", "raw", "time_unit", "timezone", "keep"},
    "e4": {"pattern", "window", "step", "rate", "raw", "date_order", "label", "timezone"},
    "daily": _TABLES | {"pattern", "window", "keep", "timezone"},
    "actigraphy": _TABLES | {"pattern", "window", "time_unit", "timezone"},
    "glucose": _TABLES | {"pattern", "step", "horizon", "glucose_column", "time_unit", "timezone"},
    "speech": {"pattern", "participant_column", "attribute", "label"},
    "table": _TABLES | {"keep"},
}


def microseconds(span: str) -> int:
    match = re.fullmatch(r"(\d*\.?\d+)\s*(ms|s|min|m|h|d|)", span.strip().lower())
    length = round(float(match[1]) * _UNITS[match[2]] * SECOND) if match else 0
    if not 0 < length <= 366 * DAY:
        raise ValueError(f"{span!r} is not a span of up to a year, such as 500ms, 30s, 15min, 2h or 7d")
    return length


def _span(text: str) -> str:
    microseconds(text)
    return text


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as UTC or Europe/Athens") from None
    return name


def _several(value: object) -> list[object]:
    """One value or a list, in which text may itself list values between commas."""
    entries = value if isinstance(value, list | tuple) else [value]
    return [
        part
        for entry in entries
        for part in (re.split(r"\s*,\s*", entry.strip()) if isinstance(entry, str) else [entry])
    ]


Span = Annotated[str, AfterValidator(_span)]
Names = Annotated[tuple[str, ...], BeforeValidator(_several)]
Numbers = Annotated[tuple[FiniteFloat, ...], BeforeValidator(_several)]


class Recipe(BaseModel):
    """Each field is the `wearfair prepare` option of the same name."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    format: Literal[1] = 1
    kind: Kind | None = None
    pattern: str | None = None
    columns: Names = ()
    participant_column: Names = ()
    glucose_column: str | None = None
    time_column: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    date_order: DateOrder | None = None
    timezone: Annotated[str, AfterValidator(_zone)] | None = None
    rate: Annotated[float, Field(gt=1e-6, le=SECOND)] | None = None
    window: Span | None = None
    step: Span | None = None
    raw: bool = False
    horizon: Span | None = None
    label: str | None = None
    thresholds: Numbers = ()
    classes: Names = ()
    ignore_label: Names = ()
    attribute: Names = ()
    drop: Names = ()
    keep: Names = ()
    missing: Numbers = ()

    @property
    def forecasts_glucose(self) -> bool:
        return self.kind == "glucose" and not self.label

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(low >= high for low, high in pairwise(self.thresholds)):
            raise ValueError("thresholds must rise, as in 3,9")
        cuts = len(self.thresholds) or int(self.forecasts_glucose)
        if self.classes and self.kind and len(self.classes) != cuts + 1:
            raise ValueError(
                f"{len(self.classes)} classes need {len(self.classes) - 1} thresholds, not {cuts}"
            )
        if self.forecasts_glucose and cuts > 1:
            raise ValueError("glucose takes one threshold, in mg/dL")
        if self.raw and self.kind and "raw" not in _OPTIONS[self.kind]:
            raise ValueError(
                f"--raw keeps the samples of windows, and the kind {self.kind!r} has none. "
                "For a table of readings, give --kind sensors and a --window"
            )
        if self.kind == "e4" and self.rate and not self.raw:
            raise ValueError("--rate has no use with the kind 'e4', except with --raw")
        given = self.model_dump(exclude_defaults=True).keys()
        if self.kind and (idle := sorted(given - _ANY - _OPTIONS[self.kind])):
            raise ValueError(f"--{idle[0].replace('_', '-')} has no use with the kind {self.kind!r}")
        return self

    def but(self, **changes: Any) -> "Recipe":
        try:
            return Recipe.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            raise UserError(f"{faults(error)}.") from None

    @classmethod
    def load(cls, path: str | Path) -> "Recipe":
        return read_document(Path(path), cls)

    def save(self, path: str | Path) -> None:
        fields = {"format": self.format} | self.model_dump(exclude_defaults=True)
        write_atomically(Path(path), tomli_w.dumps(fields))
