"""Scores in bins, and thresholds from a histogram of them. A *score* is the probability of one class.

A histogram is `[(negatives, positives), bin]`, from the lowest scores to the highest. Its `edges` lie between
the bins, and a score on an edge is in the bin above, so "at least this edge" flags whole bins.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wearfair.data.values import listed, value_key
from wearfair.errors import UserError
from wearfair.fairness.scores import Floats, Ints

SPECIFICITY = 0.9
WIDEST_LOG_ODDS = 21

_AFFIRMATIVE = ("1", "1.0", "true", "yes", "positive")
_ROUNDING = 1e-12


def named_class(name: object, classes: Sequence[str]) -> str:
    for known in classes:
        if value_key(known) == value_key(str(name)):
            return known
    raise UserError(f"The positive class {str(name)!r} is none of the classes: {listed(classes, 20)}.")


def positive_class(classes: Sequence[str], rows: Floats, chosen: str | None = None) -> int | None:
    """The `chosen` one. Else, of two, the one called 1, true, yes or positive, or that with fewer `rows`."""
    if chosen is not None:
        return classes.index(chosen)
    if len(classes) != 2:
        return None
    named = [at for at, name in enumerate(classes) if name.casefold() in _AFFIRMATIVE]
    return named[0] if named else int(rows.argmin())


def checked_rate(name: str, rate: object) -> float:
    if not isinstance(rate, float | np.floating) or not 0 < rate < 1:
        raise UserError(f"The {name} must be a number between 0 and 1, such as 0.9 for 90%, not {rate!r}.")
    return float(rate)


def public_edges(bins: int) -> Floats:
    """The same for any model. They are even in the log odds near a half, and widen slowly towards 0 and 1."""
    reach = np.arcsinh(WIDEST_LOG_ODDS / 2)
    return np.asarray(1 / (1 + np.exp(-2 * np.sinh(np.linspace(-reach, reach, bins - 1)))))


def bin_of(scores: NDArray[np.floating], edges: Floats) -> Ints:
    return np.searchsorted(edges, scores, side="right")


def histogram_of(bins: Ints, positive: NDArray[np.bool_], size: int) -> Floats:
    return np.bincount(positive * size + bins, minlength=2 * size).reshape(2, size).astype(np.float64)


def flagged(histogram: Floats) -> Floats:
    """The rows in each bin or above."""
    return histogram[..., ::-1].cumsum(-1)[..., ::-1]


def bin_at_specificity(histogram: Floats, specificity: float) -> int:
    """The lowest bin that may be flagged with at least this specificity. Past the last, if none may."""
    false_alarms = flagged(histogram[0])
    return int(np.count_nonzero(false_alarms > (1 - specificity + _ROUNDING) * false_alarms[0]))


def bin_at_sensitivity(histogram: Floats, sensitivity: float) -> int:
    """The highest bin that must be flagged for at least this sensitivity."""
    found = flagged(histogram[1])
    return int(np.count_nonzero(found >= (sensitivity - _ROUNDING) * found[0])) - 1


def threshold_at(first_flagged: int, edges: Floats) -> float:
    """The least score of a bin. Past the last bin, no score reaches it."""
    return float(np.r_[0, edges, np.inf][first_flagged])
