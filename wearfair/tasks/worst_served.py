"""The head counts by which the server finds where the worst-served tenth ends."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from wearfair.sums.packing import Array
from wearfair.tasks.base import Census
from wearfair.tasks.evaluation import Scoring
from wearfair.tasks.group import Group


@dataclass(frozen=True, kw_only=True, eq=False)
class BelowCensus(Census, Scoring):
    """[models, points]: 1 where the participant's own F1 is under the point."""

    points: Array
    """For the first few of the models."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.points.shape

    def answer(self, group: Group) -> Iterator[Tensor]:
        for counts in self.counts(group):
            yield torch.from_numpy(counts.own_f1()[:, : len(self.points), None] < self.points).double()


class ServedBelow(BelowCensus):
    """Each point is a cell, so one with too few people under it stays masked."""

    name = "served_below"

    @property
    def census(self) -> BelowCensus:
        return BelowCensus(
            role=self.role, models=self.models, cells=self.cells, noisy=False, points=self.points
        )
