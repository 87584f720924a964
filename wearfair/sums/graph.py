"""Who masks with whom: nodes take random seats on a ring, and each pairs with the nearest seats.

This is the Harary graph of Bell et al., "Secure single-server aggregation with (poly)logarithmic overhead"
(CCS 2020). Colluders and dropouts are fixed before the seats are drawn, so the number of either among a
node's neighbours is hypergeometric.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from math import ceil, comb

DROPOUT = 0.3
"""The share of nodes that may fall silent in one sum, or each node's chance of doing so."""
FAILURE = 5e-4
"""The most that the chance of then losing the sum may be."""
EXPOSURE = 2.0**-40
"""The most that the chance may be that the colluders learn more than the honest nodes' sum."""
LEAST_DEGREE = 24
"""Small groups pair with everyone: it costs little, and each node can then check the whole group's size."""


@dataclass(frozen=True)
class Ring:
    seats: int
    degree: int
    threshold: int
    """The shares that it takes to recover a secret."""
    colluders: int
    """The nodes that may tell the server all they know."""

    def neighbours(self, seat: int) -> list[int]:
        ahead = [(seat + step) % self.seats for step in range(1, self.degree - self.degree // 2 + 1)]
        return ahead + [(seat - step) % self.seats for step in range(self.degree // 2, 0, -1)]

    def joins(self, seats: Collection[int]) -> bool:
        """Whether these seats are connected. If not, unmasking would give the sum of each piece."""
        if self.degree == self.seats - 1:
            return True
        order = sorted(seats)
        gaps = [(b - a) % self.seats for a, b in zip(order, order[1:] + order[:1], strict=True)]
        return sum(gap > self.degree // 2 for gap in gaps) < 2


@cache
def ring(seats: int) -> Ring:
    """The sparsest graph, and the lowest threshold on it, that meet the bounds above."""
    # A twentieth of a small cohort is a handful of phones, too easily had: hence the floor of sixteen.
    colluders = max(seats // 20, min(seats // 3, 16))
    dropouts = ceil(DROPOUT * seats)
    for degree in range(LEAST_DEGREE, seats - 1, 2):
        # Cutting a ring in two takes two runs of degree / 2 seats with no honest survivor.
        cut = comb(seats, 2) * comb(colluders + dropouts, degree) / comb(seats, degree)
        colluding = _tails(seats - 1, colluders, degree)
        threshold = next(t for t, chance in enumerate(colluding) if seats * chance <= EXPOSURE / 2)
        # Only a silent node's secret has to be recovered: the others hand over their own.
        fatal = degree - threshold + 1
        by_chance = sum(
            comb(degree, n) * DROPOUT**n * (1 - DROPOUT) ** (degree - n) for n in range(fatal, degree + 1)
        )
        lost = dropouts * max(_tails(seats - 1, dropouts - 1, degree)[fatal], by_chance)
        if cut <= EXPOSURE / 2 and lost <= FAILURE:
            return Ring(seats, degree, threshold, colluders)
    return Ring(seats, seats - 1, colluders + 1, colluders)


def _tails(population: int, marked: int, drawn: int) -> list[float]:
    """The chance of drawing at least 0, 1, ... `drawn` + 1 marked ones."""
    ways = [comb(marked, hits) * comb(population - marked, drawn - hits) for hits in range(drawn + 1)]
    total = comb(population, drawn)
    return [sum(ways[least:]) / total for least in range(drawn + 2)]
