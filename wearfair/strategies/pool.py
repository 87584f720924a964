"""Participants' rows in one place, for the methods that cannot work from sums."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
from numpy.typing import NDArray

from wearfair.data.samples import Samples
from wearfair.roles import Role

Predictor = Callable[[Samples, pl.DataFrame | None], NDArray[Any]]
"""From samples, and their attributes if the strategy needs those, to probabilities [rows, classes]."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The training and validation participants. No one who is held out is here."""

    samples: Samples
    roles: Mapping[str, Role]
    attributes: pl.DataFrame | None
    """A row for each of `samples.participants`, for a strategy that says that it needs them."""
