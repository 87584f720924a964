"""64-bit fixed point, in which sums don't depend on their order and masks cancel exactly."""

import numpy as np
from numpy.typing import NDArray

SCALE = 2.0**24
MOST_IN_FOUR_BYTES = 120
"""Figures from −1 to 1 whose sum fits in 32 bits, with room for the noise on a head count."""


class OutOfRange(ArithmeticError):
    """An answer is not finite, or so large that the sum could wrap round."""


def check_range(low: float, high: float, participants: int) -> None:
    """For the least and the greatest figure of an answer that is part of a sum over `participants`."""
    limit = 2.0**62 / SCALE / participants
    if not -limit < low <= high < limit:
        raise OutOfRange(f"an answer is not finite, or lies beyond ±{limit:.3g}")


def decode(total: NDArray[np.int64]) -> NDArray[np.float64]:
    return total / SCALE
