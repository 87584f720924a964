"""Where each model's worst-served tenth ends, found without a histogram, which would show its worst case."""

from collections.abc import Mapping

import numpy as np

from wearfair.fairness.cells import Cells
from wearfair.fairness.counts import tenth
from wearfair.fairness.layout import Compared
from wearfair.fairness.scores import Floats
from wearfair.model.model import Model
from wearfair.roles import Role
from wearfair.sums.cells import FAINT
from wearfair.sums.federation import Federation
from wearfair.tasks.worst_served import ServedBelow

SURVEYS, POINTS = 3, 5
"""Each survey narrows the range to one of so many parts. With more, their noise could be averaged away."""


def cutoffs(federation: Federation, role: Role, models: Mapping[Compared, Model], people: float) -> Floats:
    """For the first two models, an own F1 with about a tenth of `people` under it, and never too few.

    It is NaN if too few have any mistake, or if there are so few people that it would be the best one's F1.
    """
    if people < tenth(people) + FAINT:
        return np.full(2, np.nan)
    low, width, known = np.zeros(2), 1.0, np.zeros(2, bool)
    for _ in range(SURVEYS):
        width /= POINTS
        points = np.minimum(low[:, None] + width * np.arange(1, POINTS + 1), 1)
        below = federation.sum(
            ServedBelow(role=role, models=models, cells=Cells(), noisy=False, points=points)
        )
        known |= below.cells.any(-1)
        reached = below.cells & (below.values >= tenth(people) + 0.5)
        low += width * np.where(reached.any(-1), reached.argmax(-1), POINTS - 1)
    return np.where(known, np.minimum(low + width, 1), np.nan)
