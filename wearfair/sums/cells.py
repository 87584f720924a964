"""Which cells of a task, such as bins, prototypes or subgroups, have enough contributors to be unmasked."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from wearfair.sums.task import Protection, Request, Task

COUNT_NOISE = 1.0
"""The deviation of the noise on a head count, under which one person can't be told from none."""
FAINT = 2.5 * COUNT_NOISE
"""A head count up to this is taken for none."""
MARGIN = 1.5
"""A cell whose noisy count is within this many deviations of the minimum is then counted exactly."""
BEYOND_DOUBT = 6.5
"""Deviations. Noise raises a count by so many less than once in ten billion times."""

HEAVIEST = 1.12
"""The most that anyone weighs in a subgroup's census, so that four people never round to five."""

Unmask = Callable[[int, NDArray[np.bool_]], NDArray[np.float64]]


def census_weights(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """[..., groupings, levels]: secret weights, bent to end at `HEAVIEST`. Everyone's cell keeps its ones.

    They still spread enough to hide who left. Fresh ones would give a second look at the subgroup's size.
    """
    bent = np.where(weights > 0, HEAVIEST - 0.8 * (1.5 - weights) ** 3, 0)
    bent[..., 0, 0] = weights[..., 0, 0] > 0
    return bent


def open_cells(
    request: Request[Task],
    unmask: Unmask,
    minimum: int,
    noise: Callable[[tuple[int, ...]], NDArray[np.float64]],
) -> NDArray[np.bool_]:
    """From the two copies of the census that lead an answer: one with noise, and one exact.

    The exact one is read only where the other leaves doubt, since two of them would show who was in a cell.
    `request` has the number of participants who answered.
    """
    if not (census := request.census):
        return np.array(True)
    likely, sure = np.ones(census.shape, bool), np.zeros(census.shape, bool)
    deviation = max(COUNT_NOISE, request.count_noise * math.sqrt(request.participants))
    plenty = minimum - 1 + BEYOND_DOUBT * deviation
    if request.task.protection is not Protection.SUBGROUP_COUNTS and (
        likely.size > 1 or request.participants > plenty
    ):
        heads = unmask(0, likely) + noise(census.shape)
        sure = np.asarray(heads > plenty)
        if likely.size > 1:  # noise must never close a task's only cell
            likely = heads >= minimum - MARGIN * COUNT_NOISE
    contributors = unmask(math.prod(census.shape), np.asarray(likely & ~sure))
    return np.asarray(sure | (contributors >= minimum - 0.5))
