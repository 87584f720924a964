"""Simple rules that a model must beat before its lead over the baseline means anything."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wearfair.data.delay import KnownLabels
from wearfair.data.samples import Samples
from wearfair.fairness.layout import Control
from wearfair.fairness.scores import Ints

PRIOR_LABELS = 3
"""The personal offset is the mean residual, shrunk as if this many more labels had left none."""


def label_controls(
    samples: Samples, delay: str, baseline: NDArray[Any], class_weights: NDArray[Any] | None
) -> dict[Control, Ints]:
    """Each row's class by each rule that reads the labels known at its time.

    The `baseline`'s probabilities [rows, classes] stand in before the first label, and break ties. The
    `class_weights` of its training come off before its residuals are taken, or the offset would undo them.
    """
    known, labelled = KnownLabels(samples, delay), samples.y >= 0
    truth = samples.y[:, None] == np.arange(baseline.shape[1])
    weights = np.ones(baseline.shape[1]) if class_weights is None else class_weights
    calibrated = baseline / weights / (baseline / weights).sum(1, keepdims=True)
    offset = known.total((truth - calibrated) * labelled[:, None]) / (known.count[:, None] + PRIOR_LABELS)
    return {
        "last_label": np.where(known.count > 0, known.latest, baseline.argmax(1)),
        "commonest_label": (known.total(truth) + baseline / 2).argmax(1),
        "personal_offset": ((calibrated + offset) * weights).argmax(1),
    }
