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

Unmask = Callable[[int, NDArray[np.bool_]], NDArray[np.float64]]


def open_cells(
    request: Request[Task],
    unmask: Unmask,
    minimum: int,
    noise: Callable[[tuple[int, ...]], NDArray[np.float64]],
) -> NDArray[np.bool_]:
    """From the two copies of the census that lead an answer: one with noise, and one exact."""
    if not (census := request.census):
        return np.array(True)
    likely = np.ones(census.shape, bool)
    if likely.size > 1 and request.task.protection is not Protection.SUBGROUP_COUNTS:
        likely = unmask(0, likely) + noise(census.shape) >= minimum - MARGIN * COUNT_NOISE
    contributors = unmask(math.prod(census.shape), likely)
    return np.asarray(contributors >= minimum - 0.5)
