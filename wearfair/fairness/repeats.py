"""One audit of several trainings on the same people.

Their sums are averaged, not added. So a figure is about the mean of theirs, and its variance is the mean of
their variances: a repeat brings no new people, and narrows no interval.
"""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from wearfair.data.tables import Source
from wearfair.errors import UserError
from wearfair.fairness.predictions import Predictions, read_predictions

T = TypeVar("T")


def read_repeat(source: Source, first: Predictions, context: Sequence[str]) -> Predictions:
    read = read_predictions(source, context, [])
    forms = [(each.classes, each.models, each.probabilities is None) for each in (first, read)]
    ours, theirs = (each.table.frame.select("participant", "label") for each in (first, read))
    if forms[0] != forms[1] or not ours.equals(theirs):
        raise UserError(
            f"A repeat must have the rows, labels and columns of {first.table.name}, in their order."
        )
    return read


def averaged(repeats: Sequence[T]) -> T:
    """The mean of each array, in dictionaries, tuples and dataclasses of one shape."""
    each: Sequence[Any] = repeats
    first = mean = each[0]
    if len(each) == 1:
        return repeats[0]
    if isinstance(first, np.ndarray | np.number):
        mean = np.mean(each, axis=0)
    elif isinstance(first, dict):
        mean = {key: averaged([one[key] for one in each]) for key in first}
    elif isinstance(first, tuple):
        mean = tuple(map(averaged, zip(*each, strict=True)))
    elif is_dataclass(first) and not isinstance(first, type):
        mean = replace(
            first, **{f.name: averaged([getattr(one, f.name) for one in each]) for f in fields(first)}
        )
    return cast(T, mean)
