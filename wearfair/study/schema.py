"""What a study's tables hold. It is declared, so that an operator needs no one's data."""

import hashlib
from collections import Counter
from dataclasses import astuple
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from wearfair.data.attributes import attribute_columns, read_attributes
from wearfair.data.delay import Delay, due_rows
from wearfair.data.missing_codes import Codes
from wearfair.data.samples import Columns, read_samples
from wearfair.fairness import attributes as subgroups


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if twice := [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]:
        raise ValueError(f"{twice[0]!r} is listed twice")
    return names


Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], AfterValidator(_distinct)]


class DeclaredAttribute(BaseModel):
    """Either the `levels` of a category or the `edges` at which a number is cut."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    levels: Names = ()
    edges: tuple[FiniteFloat, ...] = ()

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.levels) == bool(self.edges):
            raise ValueError("give either levels or edges")
        if list(self.edges) != sorted(set(self.edges)):
            raise ValueError("edges must rise")
        return self


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    features: Annotated[Names, Field(min_length=1)]
    classes: Annotated[Names, Field(min_length=2)]
    attributes: dict[str, DeclaredAttribute] = {}
    columns: Columns = Columns()
    label_delay: Delay | None = None
    missing: Codes = {}

    @model_validator(mode="after")
    def _codes_are_of_features(self) -> Self:
        if unknown := [name for name in self.missing if name not in self.features]:
            raise ValueError(f"{unknown[0]!r} has codes under [missing], but is not a feature")
        return self

    @model_validator(mode="after")
    def _attributes_are_not_features(self) -> Self:
        barred = {name.casefold() for name in (*self.attributes, *astuple(self.columns))}
        if both := [
            name for name in self.features if {name.casefold(), name.casefold().partition("=")[0]} & barred
        ]:
            raise ValueError(
                f"{both[0]!r} cannot be a feature: it is an attribute, the id, the label or the time"
            )
        return self

    @property
    def declared(self) -> tuple[subgroups.Attribute, ...]:
        """The attributes, as evaluation takes them."""
        return tuple(subgroups.Attribute(name, a.levels, a.edges) for name, a in self.attributes.items())

    def digest(self) -> str:
        """Of what a node must agree on. The rest may change, since tasks and models describe it."""
        agreed = {"features", "classes", "columns", *(["missing"] if self.missing else [])}
        return hashlib.sha256(self.model_dump_json(include=agreed).encode()).hexdigest()


def draft_schema(
    samples: Path,
    attributes: Path | None = None,
    columns: Columns | None = None,
    label_delay: str | None = None,
) -> Schema:
    """The schema of example tables. A numeric attribute with many values is cut at its median."""
    from wearfair.fairness.groupings import declare

    columns = columns or Columns()
    known = (
        read_attributes(attributes, participant_column=columns.participant).get_columns()[1:]
        if attributes
        else []
    )
    found = [declare(column) for column in known if column.count()]
    declared = {each.name: DeclaredAttribute(levels=each.levels, edges=each.edges) for each in found}
    never = attribute_columns(attributes, columns.participant) if attributes else []
    rows = read_samples(samples, columns=columns, exclude=never)
    due_rows(rows, label_delay)  # refuses a delay that doesn't fit these times
    return Schema(
        features=rows.features,
        classes=rows.classes,
        attributes=declared,
        columns=columns,
        label_delay=label_delay,
        missing=rows.missing,
    )
