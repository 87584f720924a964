"""A method's own hyperparameters: its defaults, under what the settings give in `[tuning.NAME]`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from wearfair.errors import UserError
from wearfair.files import faults

Count = Annotated[int, Field(ge=1, le=10_000)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def tuned(
    method: str, defaults: Mapping[str, Any], limits: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Each value must be of its type in `limits`, or else of its default's."""
    values = dict(defaults)
    for name, value in given.items():
        if name not in defaults:
            known = f"Choose from {', '.join(defaults)}." if defaults else "It has none under [tuning]."
            raise UserError(f"Invalid settings: {method} has no hyperparameter {name!r}. {known}")
        if value == defaults[name]:  # as in a saved run, and whatever a default may be
            continue
        kind = limits.get(name, Any if defaults[name] is None else type(defaults[name]))
        try:
            values[name] = TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
        except ValidationError as error:
            raise UserError(f"Invalid settings: tuning.{method}.{name}: {faults(error)}") from None
    return values
