"""Scores of counts, over any leading axes. Undefined is NaN, never 0."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Margins = tuple[Floats, Floats, Floats]
"""The rows that are right, labelled and predicted, each `[..., model, class]`."""


def ratio(top: ArrayLike, bottom: ArrayLike) -> Floats:
    """Divide, with NaN wherever the denominator is not positive."""
    bottom = np.asarray(bottom, dtype=np.float64)
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def macro(by_class: Floats, labelled: Floats) -> Floats:
    """The mean of `[..., class]` scores over the classes that are present in the labels and have a score."""
    counted = (labelled > 0) & ~np.isnan(by_class)
    return ratio(np.where(counted, by_class, 0).sum(-1), counted.sum(-1))


def f1(hits: Floats, labelled: Floats, predicted: Floats) -> Floats:
    """Macro F1 from the diagonal and the two margins of confusion counts, each `[..., class]`."""
    return macro(ratio(2 * hits, labelled + predicted), labelled)


def part_of_f1(part: Margins, whole: Margins) -> Floats:
    """`[..., model]`: F1 for rows that the first model picked, from their margins and those of all rows.

    Such rows are mostly one predicted class. Their own macro F1 would be low however right they were, and
    any other model would raise it just by disagreeing now and then. So each class weighs as much as the part
    holds of its labels and predictions, and another model's F1 differs by what its predictions there would
    do to the F1 of the whole. Weighed by those holdings, the parts of a whole average to each model's F1.
    """
    (hits, labelled, predicted), (all_hits, all_labelled, all_predicted) = part, whole
    size, all_size = labelled + predicted, all_labelled + all_predicted
    weights = (all_labelled[..., :1, :] > 0) * np.nan_to_num(ratio(1, all_size[..., :1, :]))
    earned = 2 * hits + np.nan_to_num(ratio(2 * all_hits, all_size)) * (size[..., :1, :] - size)
    return ratio((weights * earned).sum(-1), (weights * size[..., :1, :]).sum(-1)).clip(0, 1)


def macro_f1(confusion: ArrayLike) -> Floats:
    """F1 of `[..., label, prediction]` counts, averaged over the classes present in the labels."""
    counts = np.asarray(confusion, dtype=np.float64)
    return f1(np.diagonal(counts, axis1=-2, axis2=-1), counts.sum(-1), counts.sum(-2))


def benefit_and_equity(f1s: Floats, scopes: Floats) -> Floats:
    """ΔB and ΔE of the first model against each other one.

    `f1s` is `[..., subgroup, model]`, and `scopes` is `[scope, subgroup]`, 1 for the subgroups of each
    average. The result is `[..., scope, other model, 2]`.
    """
    weights, known = ratio(scopes, scopes.sum(-1, keepdims=True)), np.nan_to_num(f1s)
    mean = weights @ known
    deviation = np.sqrt(np.maximum(weights @ known**2 - mean**2, 0))
    return np.stack([mean[..., :1] - mean[..., 1:], deviation[..., 1:] - deviation[..., :1]], axis=-1)
