"""Subgroups as the cells of a federation's sum, which leaves out any cell with too few contributors.

Cells form a grid `[grouping, level]`, with everyone as the first grouping. The levels of a grouping divide
the same rows, so the federation can see to it that no thin one is found by subtracting the others.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from wearfair.fairness.attributes import UNKNOWN, Attribute
from wearfair.fairness.counts import Parts, Sums
from wearfair.fairness.layout import Grouping, Kind
from wearfair.fairness.scores import Floats, Ints

LABEL_STEPS = (0, 2, 5, 10, 20, 50, 100, 200)
"""The most known labels in each stretch of the learning curve but the last."""


@dataclass(frozen=True)
class Cut:
    """An attribute of participants or, for the other kinds, of their rows."""

    attribute: Attribute
    kind: Kind = "attribute"

    @classmethod
    def by_cluster(cls, clusters: int) -> "Cut":
        return cls(Attribute("cluster", tuple(map(str, range(clusters)))), "cluster")

    @classmethod
    def by_history(cls, first_rows: int) -> "Cut":
        return cls(Attribute("history", edges=(first_rows - 1,)), "history")

    @classmethod
    def by_known_labels(cls) -> "Cut":
        return cls(Attribute("labels known", edges=LABEL_STEPS), "labels")

    @property
    def grouping(self) -> Grouping:
        grouping = replace(self.attribute.grouping, kind=self.kind, by_row=self.kind != "attribute")
        if self.kind == "labels":
            steps = self.attribute.merges or [(step,) for step in range(len(self.attribute.declared))]
            named = ([step for step in merge if step not in self.attribute.unnamed] for merge in steps)
            return replace(grouping, levels=tuple(_label_range(step[0], step[-1]) for step in named))
        if self.kind != "history":
            return grouping
        names = f"each participant's first {self.attribute.edges[0] + 1:.0f} rows", "later rows", "no rows"
        return replace(grouping, levels=names[: len(grouping.levels)])


def _label_range(first: int, last: int) -> str:
    if first > len(LABEL_STEPS):
        return UNKNOWN
    low = LABEL_STEPS[first - 1] + 1 if first else 0
    if last >= len(LABEL_STEPS):
        return f"{low} or more"
    return f"{low} to {LABEL_STEPS[last]}" if last else "0"


@dataclass(frozen=True)
class Cells:
    """What a task tells participants about the subgroups that it counts."""

    cuts: tuple[Cut, ...] = ()

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        return tuple(cut.grouping for cut in self.cuts)

    @property
    def shape(self) -> tuple[int, int]:
        return 1 + len(self.cuts), max((len(grouping.levels) for grouping in self.groupings), default=1)

    @property
    def places(self) -> tuple[Ints, Ints]:
        """Where each subgroup of a `Layout` of these groupings lies in the grid."""
        levels = np.array([1, *(len(grouping.levels) for grouping in self.groupings)])
        grouping, level = np.nonzero(np.arange(self.shape[1]) < levels[:, None])
        return grouping, level

    @property
    def memberships(self) -> int:
        """The most cells that one participant can be in."""
        return 1 + sum(len(grouping.levels) if grouping.by_row else 1 for grouping in self.groupings)

    def merged(self, members: Floats, minimum: int, faint: float) -> "Cells":
        """With thin levels merged, and without cuts that this leaves whole. `members` counts each cell's."""
        merged = (
            (cut, cut.attribute.merged(people[: len(cut.attribute.declared)], minimum, faint))
            for cut, people in zip(self.cuts, members[1:], strict=True)
        )
        return Cells(tuple(replace(cut, attribute=attribute) for cut, attribute in merged if attribute))

    def spread(self, parts: Parts) -> Floats:
        """`[participant, grouping, level, entry]`. Figures of a whole participant go in everyone's cell."""
        inside, whole = (
            np.hstack(
                [np.empty((length, 0))]
                + [values.reshape(length, math.prod(values.shape[1:])) for values in sums.values()]
            )
            for sums, length in [
                (parts.by_membership, len(parts.subgroup)),
                (parts.by_participant, parts.shape[0]),
            ]
        )
        grid = np.zeros((parts.shape[0], *self.shape, inside.shape[1] + whole.shape[1]))
        grouping, level = (axis[parts.subgroup] for axis in self.places)
        grid[parts.participant, grouping, level, : inside.shape[1]] = inside
        grid[:, 0, 0, inside.shape[1] :] = whole
        return grid

    def gather(self, total: Floats, like: Parts) -> Sums:
        """The sum of `spread` over participants, as `Parts.total` would give it."""
        by_subgroup, sums, start = total[self.places], {}, 0
        for name, values in (like.by_membership | like.by_participant).items():
            entries = by_subgroup[:, start : (start := start + values[0].size)].reshape(-1, *values.shape[1:])
            sums[name] = entries if name in like.by_membership else entries[0]
        return sums
