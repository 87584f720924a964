"""Gaussian noise from the operating system's randomness, which no run's seed can reproduce."""

import os

import numpy as np
from numpy.typing import NDArray

from wearfair.sums.masks import stream


def gaussian(deviation: float, length: int) -> NDArray[np.float64]:
    """Box and Muller's transform of a cipher stream. NumPy's generators are not cryptographic."""
    first, second = (
        np.frombuffer(stream(os.urandom(32), 16 * length), np.uint64).reshape(2, length) + 0.5
    ) * 2.0**-64
    noise: NDArray[np.float64] = deviation * np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second)
    return noise
