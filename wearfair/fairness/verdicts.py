"""Better, harmed or neither, for many subgroups at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from wearfair.fairness.intervals import TAIL, Figures, split
from wearfair.fairness.result import Estimate, Verdict
from wearfair.fairness.scores import Floats, ratio

PLAIN_SHARE, CROSSED_SHARE = 0.45, 0.05
"""Of the 5% chance of a false "harmed", of which everyone's own interval takes half.

Crossed subgroups are so many that an even split would blind the rest. Their share is set aside even
where nothing is crossed, so that a deployment and its simulation judge alike.
"""

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdicts:
    each: list[Verdict]
    tests: int
    tail: float
    """The level of the one-sided test of harm, for subgroups that are not crossed."""


def judge(change: Figures, crossed: NDArray[np.bool_], one_class: NDArray[np.bool_]) -> Verdicts:
    """Judge `[subgroup]` changes.

    Everyone's change, which comes first, is the primary test and goes by its own interval. Among the rest,
    harm is tested by Bonferroni's rule, so that equal models draw any verdict of harm at most 5% of the time.
    "Better" is Benjamini and Hochberg's: at most 2.5% of those verdicts are expected to be false,
    among crossed subgroups and among the rest. A change whose interval is clear of zero, but which fails
    these tests, is called possible.
    """
    tested = ~np.isnan(change.freedom + change.value)
    primary = np.arange(len(tested)) == 0
    plain, crossed = tested & ~crossed & ~primary, tested & crossed
    tail = split(int(plain.sum()), PLAIN_SHARE)
    low, high = change.bounds()
    rose, fell = low > _ROUNDING, high < -_ROUNDING
    surely_high = np.select(
        [plain, crossed],
        [change.bounds(tail)[1], change.bounds(split(int(crossed.sum()), CROSSED_SHARE))[1]],
        high,
    )
    chance = stdtr(change.freedom, -ratio(change.value, np.sqrt(change.variance) + _ROUNDING))
    discovered = primary | _discovered(chance, plain) | _discovered(chance, crossed)

    rules: dict[Verdict, NDArray[np.bool_]] = {
        "too small to tell": ~tested,
        "harmed": surely_high < -_ROUNDING,
        "possibly harmed": fell,
        "higher recall": rose & one_class,  # which any model gets by naming that class more often
        "better": rose & discovered,
        "possibly better": rose,
        "no clear change": tested,
    }
    names, chosen = list(rules), np.argmax(list(rules.values()), axis=0)
    return Verdicts([names[choice] for choice in chosen], int((plain | crossed).sum()), tail)


def by_interval(change: Estimate) -> Verdict:
    """For a change that is tested alone, as everyone's is."""
    if change.low is None or change.high is None:
        return "too small to tell"
    return "better" if change.low > _ROUNDING else "harmed" if change.high < -_ROUNDING else "no clear change"


def _discovered(chance: Floats, family: NDArray[np.bool_]) -> NDArray[np.bool_]:
    found = np.zeros_like(family)
    found[family] = false_discovery_control(chance[family]) <= TAIL
    return found
