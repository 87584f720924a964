"""Which crossed subgroups to withhold, so that subtraction gives away none of under five people.

Cells are let through one at a time, each unless it would give something away with those before it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import maximum_flow

from wearfair.fairness.scores import Ints
from wearfair.roles import MIN_PARTICIPANTS

MOST_WORK = 2 * 10**10
"""Multiplications, which take some seconds. Cells that are still unchecked by then are withheld."""

_PERSON = 2520
"""Flows are in whole numbers, and this one can be shared evenly among up to ten cells."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Table:
    """Two groupings, crossed. A *unit* is a participant or, if any level changes within one, a row."""

    cell: Ints
    """[unit]"""
    ends: Ints
    """[2, cell]: its level in each grouping. The second's are numbered after the first's."""


def withheld(plain: Sequence[Ints], tables: Iterable[Table], participant: Ints) -> list[NDArray[np.bool_]]:
    """For each table, the cells of fair size to leave out. `plain` and `participant` are by unit."""
    # Units that agree in everything are never told apart, so one of each kind will do for each person.
    kind = np.zeros_like(participant)
    for levels in plain:
        kind = np.unique(kind * (levels.max() + 1) + levels, return_inverse=True)[1]
    units = np.unique(kind * (participant.max() + 1) + participant, return_index=True)[1]
    plain, participant = [levels[units] for levels in plain], participant[units]
    tables = [Table(table.cell[units], table.ends) for table in tables]
    kinds = np.unique(kind[units], return_index=True)[1]
    hidden = [_Hidden(table.ends, _members(table.cell, participant)) for table in tables]
    if not any(table.small.any() for table in hidden):
        return [table.small for table in hidden]

    def sets(levels: Ints) -> csr_array:
        return _members(levels[kinds], np.arange(len(kinds)))

    cells = [sets(table.cell) for table in tables]
    known = _Known(vstack([own[table.small] for own, table in zip(cells, hidden, strict=True)], format="csr"))
    for levels in plain:
        for level in sets(levels)[_members(levels, participant).sum(1) >= MIN_PARTICIPANTS]:
            known.add(level.toarray().ravel(), always=True)
    # A cell that shares its levels with small ones can hide several at once, so its turn comes last.
    turns = sorted(
        (table.beside_small[cell], -table.people[cell], at, cell)
        for at, table in enumerate(hidden)
        for cell in np.flatnonzero(~table.small).tolist()
    )
    for _, _, at, cell in turns:
        if (
            known.work < MOST_WORK
            and hidden[at].can_spare(cell)
            and known.add(cells[at][[cell]].toarray()[0])
        ):
            hidden[at].cells[cell] = False
    return [table.cells & ~table.small for table in hidden]


def _members(sets: Ints, members: Ints) -> csr_array:
    """[set, member], of 0 and 1."""
    return csr_array((np.ones(len(sets), bool), (sets, members))).astype(np.float64)


class _Hidden:
    """A table's cells without figures, as the edges of a graph between its levels.

    What the levels' totals give away is a sum over a cut of that graph, so each cut must hold five people.
    """

    def __init__(self, ends: Ints, members: csr_array) -> None:
        self.ends, self.people = ends.astype(np.int32), members.sum(1)
        self.small = self.people < MIN_PARTICIPANTS
        self.cells = np.ones_like(self.small)
        self.beside_small = np.isin(ends, ends[:, self.small]).sum(0)
        shares = members @ (_PERSON // np.maximum(self.small @ members, 1))  # so that no one counts twice
        self.weights = np.where(self.small, shares, MIN_PARTICIPANTS * _PERSON).astype(np.int32)

    def can_spare(self, cell: int) -> bool:
        """The new cuts are those between its ends. If nothing else joins them, it is known already."""
        if not self.small.any():
            return True
        rest = self.cells & (np.arange(len(self.cells)) != cell)
        graph = csr_array((self.weights[rest], tuple(self.ends[:, rest])), shape=(self.ends.max() + 1,) * 2)
        return (
            not 0 < maximum_flow(graph + graph.T, *self.ends[:, cell]).flow_value < MIN_PARTICIPANTS * _PERSON
        )


class _Known:
    """The span of all that is shown. Where one attribute nests in another, it links their tables."""

    def __init__(self, secrets: csr_array) -> None:
        self.secrets, self.distances = secrets, secrets.sum(1)
        """The small cells, and their squared distances from the span."""
        self.basis, self.rank, self.work = np.zeros((1, secrets.shape[1])), 0, 0

    def add(self, members: NDArray[np.float64], always: bool = False) -> bool:
        """Take in a set, unless a small cell would then follow that does not yet."""
        basis, new = self.basis[: self.rank], members
        for _ in range(2):  # the second pass takes out the rounding of the first
            new = new - (basis @ new) @ basis
        self.work += 4 * basis.size
        if new @ new < _ROUNDING:
            return True
        new = new / np.linalg.norm(new)
        distances = self.distances - (self.secrets @ new) ** 2
        if not always and ((distances < _ROUNDING) & (self.distances >= _ROUNDING)).any():
            return False
        if self.rank == len(self.basis):
            self.basis = np.vstack([self.basis, self.basis])
        self.basis[self.rank], self.rank, self.distances = new, self.rank + 1, distances
        return True
