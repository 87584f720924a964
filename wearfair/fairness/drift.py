"""The participants' half of monitoring: each one's new rows, set against their own earlier rows.

A figure of the new rows is ranked among the same figure of equally long stretches of that person's past.
While nothing changes, the new stretch is as likely above any of those as below it. That holds whatever the
feature's distribution, the person's level and the memory between rows, and whoever happens to answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wearfair.fairness import scores
from wearfair.fairness.scores import Floats, Ints, ratio

STRETCHES = 32
"""The earlier stretches, spread evenly over a person's past, among which the new one is ranked."""
BEYOND = 0.87
"""Added to a rank, which is at most 1, for lying outside all earlier stretches by their whole range."""
_TIE = 1e-6


class Spans(NamedTuple):
    """For each participant, rows `first` to `new` are the past, and `new` to `end` are new."""

    first: Ints
    new: Ints
    end: Ints


@dataclass(frozen=True)
class Series:
    """Running totals over participants' rows end to end, from which any stretch's figures follow."""

    running: Floats  # [rows + 1, terms, ...]
    figures: Callable[[Floats], Floats]

    @classmethod
    def of(cls, terms: Floats, figures: Callable[[Floats], Floats]) -> "Series":
        running = np.zeros((len(terms) + 1, *terms.shape[1:]))
        np.cumsum(terms, axis=0, dtype=np.float64, out=running[1:])
        return cls(running, figures)

    @classmethod
    def of_inputs(cls, values: Floats) -> "Series":
        """For `values` [rows, features]: each feature's mean, and then how often each is missing."""

        def figures(totals: Floats) -> Floats:
            total, present = np.moveaxis(totals, -2, 0)
            return np.concatenate([ratio(total, present), -present], axis=-1)

        return cls.of(np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1), figures)

    @classmethod
    def of_outcomes(cls, label: Ints, prediction: Ints, classes: int) -> "Series":
        """For labelled rows: F1. The totals are `[(hits, labelled, predicted), class]`."""
        labelled, predicted = np.eye(classes)[label], np.eye(classes)[prediction]
        terms = np.stack([labelled * predicted, labelled, predicted], axis=1)
        return cls.of(terms, lambda totals: scores.f1(*np.moveaxis(totals, -2, 0))[..., None])

    def between(self, start: Ints, end: Ints) -> Floats:
        return np.asarray(self.running[end] - self.running[start])

    def shifts(self, spans: Spans) -> Floats:
        """[participant, figure], NaN for one with no new rows or no past.

        While nothing changes, shifts have a mean near 0 and a variance near 1. None passes ±3.3.
        """
        past = spans.new - spans.first
        length = np.minimum(spans.end - spans.new, past // 2)[:, None]
        room = past[:, None] - length
        starts = spans.first[:, None] + (room * np.linspace(0, 1, STRETCHES)).round().astype(np.int64)
        now = self.figures(self.between(spans.end[:, None] - length, spans.end[:, None]))
        ahead = now - self.figures(self.between(starts, starts + length))
        compared = np.count_nonzero(~np.isnan(ahead), axis=1)
        rank = ratio((ahead > _TIE).sum(1) - (ahead < -_TIE).sum(1), compared)
        # Among k independent stretches, that rank has a variance of (1 + 2/k) / 3.
        independent = np.minimum(ratio(past[:, None], length), STRETCHES) * compared / STRETCHES
        variance = (1 + 2 / np.maximum(independent, 1)) / 3
        # By rank alone, a broken sensor is like a slight change, and a few people could raise no alarm.
        least, most = np.fmin.reduce(ahead, axis=1), np.fmax.reduce(ahead, axis=1)
        beyond = np.clip((np.maximum(least, 0) + np.minimum(most, 0)) / (most - least + 100 * _TIE), -1, 1)
        return np.asarray((rank + beyond * BEYOND) / np.sqrt(variance))


def tamed(features: Floats, middle: Floats, width: Floats) -> Floats:
    """On a scale that fits each feature's range, and logarithmic far outside it.

    One wild value then can't swamp a running total. The model's scores would hide how far a sensor is off.
    """
    return np.asarray(np.arcsinh(4 * (features - middle) / np.where(width > 0, width, 1)))


def answer(inputs: Series, rows: Spans, outcomes: Series, labelled: Spans, bounded: bool = False) -> Floats:
    """`[participant, column, 3]`, NaN where the participant has nothing to add.

    The columns are the shifts of `inputs` and then of F1, each as 1, the shift and its square; and last, for
    each class, the hits, labels and predictions among the new rows. A `bounded` answer, which needs less
    privacy noise, has shifts within ±1 and no squares, and its rows together weigh 1.
    """
    shifts = np.hstack([inputs.shifts(rows), outcomes.shifts(labelled)])
    moments = [0 * shifts + 1, *([shifts.clip(-1, 1), 0 * shifts] if bounded else [shifts, shifts**2])]
    size = (labelled.end - labelled.new)[:, None, None]
    tallies = outcomes.between(labelled.new, labelled.end).swapaxes(1, 2)
    return np.hstack([np.stack(moments, axis=-1), ratio(tallies, size if bounded else size > 0)])


def columns(features: int, classes: int) -> int:
    return 2 * features + 1 + classes


def bound(features: int) -> float:
    """The L2 norm that no participant's bounded `answer` passes."""
    return float(np.sqrt(2 * (2 * features + 1) + 3))
