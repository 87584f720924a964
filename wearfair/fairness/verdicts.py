"""Better, harmed or neither, for many subgroups at once.

A cluster is drawn around the model's own predictions, so it is mostly one predicted class, and any other
model scores a higher F1 inside it just by disagreeing now and then. So a cluster counts as harmed only if its
*stake* is shown to be negative too: overall F1 would be higher if the baseline predicted the cluster's rows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit
from scipy.stats import false_discovery_control

from wearfair.fairness.intervals import TAIL, Figures, split
from wearfair.fairness.result import Verdict
from wearfair.fairness.scores import Floats, ratio

CROSSED_SHARE = 0.2
"""Of the 5% chance of a false "harmed". They are so many that an even split would blind the rest.

It is set aside even where nothing is crossed, so that a deployment and its simulation judge alike.
"""

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdicts:
    each: list[Verdict]
    tests: int
    tail: float
    """The level of the one-sided test of harm, for subgroups that are not crossed."""


def judge(change: Figures, crossed: NDArray[np.bool_], excused: NDArray[np.bool_]) -> Verdicts:
    """Judge `[subgroup]` changes in F1. A fall in an `excused` subgroup is not harm.

    Harm is tested by Bonferroni's rule, so that equal models draw any such verdict at most 5% of the time.
    "Better" is Benjamini and Hochberg's: at most 2.5% of those verdicts are expected to be false,
    among crossed subgroups and among the rest.
    """
    tested = ~np.isnan(change.freedom + change.value)
    tail = split(int((tested & ~crossed).sum()), 1 - CROSSED_SHARE)
    crossed_tail = split(int((tested & crossed).sum()), CROSSED_SHARE)
    high = np.where(crossed, change.bounds(crossed_tail)[1], change.bounds(tail)[1])

    chance = stdtr(change.freedom, -ratio(change.value, np.sqrt(change.variance) + _ROUNDING))
    better = np.where(crossed, _discovered(chance, tested & crossed), _discovered(chance, tested & ~crossed))

    fell = high < -_ROUNDING
    names: list[Verdict] = ["too small to tell", "no clear cost", "harmed", "better", "no clear change"]
    chosen = np.select([~tested, fell & excused, fell, better], [0, 1, 2, 3], 4)
    return Verdicts([names[choice] for choice in chosen], int(tested.sum()), tail)


def costly(stakes: Floats, people: Floats, noise: float) -> NDArray[np.bool_]:
    """Whether each of the summed `[subgroup, (stake, square)]` is shown to be negative."""
    total, squares = stakes.T
    variance = np.maximum(squares - ratio(total**2, people), 0) * ratio(people, people - 1) + noise**2
    return np.asarray(total < stdtrit(people - 1, 0.05) * np.sqrt(variance))


def _discovered(chance: Floats, family: NDArray[np.bool_]) -> NDArray[np.bool_]:
    found = np.zeros_like(family)
    found[family] = false_discovery_control(chance[family]) <= TAIL
    return found
