"""Bins for a federation's histogram of scores, each of which holds several people's rows.

A fine histogram would show single rows. So participants first say in which *stretches* of the scale they have
any row, whatever its label: the whole scale, its halves, their halves, and so on down to `leaves` fine bins.
Stretches are numbered as in a heap, from 1. The server then draws one bin around each of the narrowest
stretches that have enough people.
"""

import numpy as np
from numpy.typing import NDArray

from wearfair.fairness.scores import Floats, Ints

MOST_VALUES = 2**15
"""In one participant's answer, at eight bytes each."""
FEWEST_LEAVES, MOST_LEAVES = 32, 2048


def leaves_for(histograms: int) -> int:
    """As many as fit in an answer with this many histograms. 0 if too few do."""
    leaves = min(2 ** (MOST_VALUES // (2 * histograms)).bit_length() // 2, MOST_LEAVES)
    return int(leaves) if leaves >= FEWEST_LEAVES else 0


def stretches(occupied: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """`[..., leaf]` to `[..., stretch]`. Number 0 is unused."""
    levels = [occupied]
    while (finer := levels[-1]).shape[-1] > 1:
        levels.append(finer[..., ::2] | finer[..., 1::2])
    return np.concatenate([np.zeros_like(levels[-1]), *reversed(levels)], axis=-1)


def crowded(heads: Floats, enough: float) -> Ints:
    """`[n, (first leaf, one past the last)]` of the narrowest stretches that have `enough` heads."""
    leaves = len(heads) // 2

    def within(stretch: int, first: int, width: int) -> list[tuple[int, int]]:
        if not width or heads[stretch] < enough:
            return []
        half = width // 2
        halves = within(2 * stretch, first, half) + within(2 * stretch + 1, first + half, half)
        return halves or [(first, first + width)]

    return np.array(within(1, 0, leaves), np.int64).reshape(-1, 2)


def merged(spans: Ints, leaves: int) -> Ints:
    """The bin of each leaf. Those between two `crowded` spans go to the nearer."""
    return np.searchsorted((spans[:-1, 1] + spans[1:, 0]) // 2, np.arange(leaves), side="right")


def narrow(spans: Ints, leaves: int) -> bool:
    """Whether the scores crowd into a few leaves, so that it is the leaves that limit the bins."""
    single = int(np.count_nonzero(np.diff(spans) == 1))
    return 0 < len(spans) < min(leaves // 2, 32) and 2 * single >= len(spans)


def zoomed(spans: Ints, edges: Floats) -> Floats:
    """As many edges again, shared equally among the spans and the gaps between them."""
    knots = np.r_[0, edges, 1][np.union1d(spans, [0, len(edges) + 1])]
    places = np.linspace(0, len(knots) - 1, len(edges) + 2)[1:-1]
    return np.asarray(np.interp(places, np.arange(len(knots)), knots))
