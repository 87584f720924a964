"""AUROC, average precision and sensitivity at a specificity, from a histogram of one class's scores.

As in `counts`, there are two sums, and nothing but numpy. The first is the histogram. In the second, each
participant says how far each figure moves without their rows, to first order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wearfair.fairness.scores import Floats, Ints, ratio
from wearfair.fairness.thresholds import bin_at_specificity, flagged

FIGURES = ("auroc", "average_precision", "sensitivity_at_specificity")
SCALE = 100
"""Moves and shares are multiplied by this, so that their squares survive fixed point."""


class Curve(NamedTuple):
    values: Floats  # [figure]
    slopes: Floats  # [figure, label, bin]: what one more row there adds
    rows: Floats  # [label]


def curve(histogram: Floats, specificity: float, *, exact: bool) -> Curve | None:
    """None without rows of both labels.

    In an `exact` histogram the rows of a bin are tied. In any other, they are taken to lie evenly within it.
    """
    rows = histogram.sum(-1)
    if not (rows > 0).all():
        return None
    above, slopes = flagged(histogram), np.empty((len(FIGURES), *histogram.shape))
    values = [
        _auroc(histogram, above, slopes[0]),
        _average_precision(histogram, above, slopes[1], exact),
        _sensitivity(histogram, above, slopes[2], specificity, exact),
    ]
    return Curve(np.clip(np.round(values, 12), 0, 1), slopes, rows)


def moves(
    found: Curve,
    who: Ints,
    people: int,
    positive: NDArray[np.bool_],
    bins: Ints,
    weight: Floats | None = None,
) -> Floats:
    """`[participant, figure + 2]`: how far each figure moves, and their shares of negatives and positives."""
    place, owner = positive * found.slopes.shape[-1] + bins, 2 * who + positive

    def by_label(values: Floats | None) -> Floats:
        return np.bincount(owner, values, minlength=2 * people).reshape(people, 2).astype(np.float64)

    shares = by_label(weight) / found.rows
    # Without someone who has a large share, the others' rows count for more. Past this there is no interval.
    rest = np.maximum(1 - shares, 0.2)
    slopes = (each.ravel()[place] for each in found.slopes)
    moved = [(by_label(each if weight is None else each * weight) / rest).sum(1) for each in slopes]
    return np.column_stack([*np.clip(moved, -1, 1), shares])


def spread(by_class: Floats, scored: NDArray[np.bool_]) -> Floats:
    """The second sum's parts, `[participant, class + 1, figure + 4]`, from `[participant, class, ...]` moves.

    The extra class is the mean of those that are `scored`. Entries are the squared moves, the squared shares,
    and the shares.
    """
    mean = by_class.sum(1, keepdims=True) / max(scored.sum(), 1)
    scaled = SCALE * np.concatenate([by_class, mean], axis=1)
    return np.concatenate([scaled**2, scaled[..., -2:]], axis=-1)


def _auroc(histogram: Floats, above: Floats, slopes: Floats) -> float:
    rows = above[:, :1]
    outranking = (above - histogram / 2) / rows
    value = float(histogram[0] @ outranking[1] / rows[0, 0])
    slopes[0], slopes[1] = (outranking[1] - value) / rows[0], (1 - outranking[0] - value) / rows[1]
    return value


def _average_precision(histogram: Floats, above: Floats, slopes: Floats, exact: bool) -> float:
    positives, (false_alarms, hits) = histogram[1], above
    if not exact:  # the middle positive of each bin
        false_alarms, hits = false_alarms - histogram[0] / 2, hits - np.maximum(positives - 1, 0) / 2
    each = np.nan_to_num(ratio(1, hits + false_alarms))
    precision, pull = hits * each, positives * each
    value = float(positives @ precision / above[1, 0])
    slopes[0] = -np.cumsum(pull * precision) / above[1, 0]
    slopes[1] = (precision + np.cumsum(pull * (1 - precision)) - value) / above[1, 0]
    return value


def _sensitivity(histogram: Floats, above: Floats, slopes: Floats, specificity: float, exact: bool) -> float:
    rows, allowed = above[:, 0], 1 - specificity
    first = bin_at_specificity(histogram, specificity)
    caught = (np.arange(histogram.shape[1]) >= first).astype(np.float64)
    if not exact and first:
        caught[first - 1] = 1 - (above[0, first - 1] - allowed * rows[0]) / histogram[0, first - 1]
    false_alarm, value = histogram @ caught / rows
    # Other negatives would move the threshold. The ROC curve's steepness says what that does to sensitivity.
    reach = max(min(allowed, specificity) / 2, 2 * np.sqrt(allowed * specificity / rows[0]))
    ends = np.clip([allowed - reach, allowed + reach], 0, 1)
    low, high = np.interp(ends * rows[0], np.r_[0, above[0, ::-1]], np.r_[0, above[1, ::-1]]) / rows[1]
    slopes[0] = (high - low) / (ends[1] - ends[0]) * (false_alarm - caught) / rows[0]
    slopes[1] = (caught - value) / rows[1]
    return float(value)
