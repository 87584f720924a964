"""Tasks that tell the server how features are spread. In each, every participant weighs the same."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wearfair.model.inputs import LARGEST_MAGNITUDE, from_magnitude, magnitude
from wearfair.sums.budget import SHARES, Share
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask, present
from wearfair.tasks.group import Group


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfColumns(GroupTask):
    columns: Array | None = None
    """The features that it is about, if not all."""


class _ByFeature(_OfColumns):
    """Each feature's part of the answer has a norm of about 1 at most."""

    @property
    def bound(self) -> float:
        return math.sqrt(self.shape[0])

    @property
    def share(self) -> Share:
        return SHARES["ranges"]


@dataclass(frozen=True, kw_only=True, eq=False)
class BinCensus(_ByFeature):
    """[features, bins]: 1 where the participant has a value between two `edges`, which are magnitudes."""

    name = "bins"
    protection = Protection.HEAD_COUNT
    pause = 0.0

    edges: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.edges), self.edges.shape[1] - 1

    def answer(self, group: Group) -> Iterator[Tensor]:
        return present(
            cell.flatten()
            .bincount(seen.flatten().float(), people * math.prod(self.shape))
            .view(-1, *self.shape)
            for people, _, seen, _, cell in self.binned(group)
        )

    def binned(self, group: Group) -> Iterator[tuple[int, Tensor, Tensor, Tensor, Tensor]]:
        """For runs of so many people, [features, rows]: values, which are there, their bins and cells."""
        (features, bins), edges = self.shape, group.tensor(self.edges)
        inner, feature = from_magnitude(edges[:, 1:-1]), torch.arange(features, device=group.device)[:, None]
        last = (edges < edges[:, -1:]).sum(1, keepdim=True).sub(1).clamp(min=0)  # later bins are padding
        for people, rows in group.chunks(per_row=4 * features, per_participant=4 * features * bins):
            values = group.features(rows, self.columns).T.contiguous()
            place = torch.searchsorted(inner, values, right=True).minimum(last)
            cell = place + feature * bins + group.tensor((group.owner[rows] - people.start) * features * bins)
            yield people.stop - people.start, values, ~values.isnan(), place, cell


@dataclass(frozen=True, kw_only=True, eq=False)
class Histogram(_ByFeature):
    """[features, bins, 2]: each bin's share of the participant's values, and that times their place in it."""

    name = "histogram"
    protection = Protection.SUMMARY

    edges: Array

    @property
    def census(self) -> BinCensus:
        return BinCensus(edges=self.edges, columns=self.columns)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.census.shape, 2

    def answer(self, group: Group) -> Iterator[Tensor]:
        edges = group.tensor(self.edges)
        for people, values, seen, place, cell in self.census.binned(group):
            along = (magnitude(values) - edges.gather(1, place)) / edges.diff().gather(1, place)
            weights, size = (
                (seen.double(), along.nan_to_num().clamp(0, 1) * seen),
                people * math.prod(self.census.shape),
            )
            sums = torch.stack([cell.flatten().bincount(weight.flatten(), size) for weight in weights], 1)
            sums = sums.view(-1, *self.shape)
            yield sums / sums[..., :1].sum(2, keepdim=True).clamp(min=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Moments(_ByFeature):
    """[features, 1, 3]: 1, and the mean and mean square in units of `spread` from `centre`; or zeros.

    Values are held within one such unit.
    """

    name = "moments"
    protection = Protection.SUMMARY

    centre: Array
    spread: Array

    @property
    def census(self) -> BinCensus:
        edges = np.tile([-LARGEST_MAGNITUDE, LARGEST_MAGNITUDE], (len(self.centre), 1))
        return BinCensus(edges=edges, columns=self.columns)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.centre), 1, 3

    def answer(self, group: Group) -> Iterator[Tensor]:
        for sums in _power_sums(group, self, reach=1):
            yield (sums / sums[..., :1].clamp(min=1))[:, :, None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Offsets(_OfColumns):
    """[features, parts], each within ±1: how the participant's values fit a guessed `centre` and `spread`.

    First the logarithm of their root mean square, then their mean, both in spreads and over `width`.
    """

    name = "offsets"
    protection = Protection.SUMMARY
    pause = 1 / 32

    centre: Array
    spread: Array
    width: float
    parts: int
    tightness: float
    """The bound, as a share of the greatest norm that an answer can have."""
    planned_parts: int
    """Over all passes."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.centre), self.parts

    @property
    def bound(self) -> float:
        return self.tightness * math.sqrt(math.prod(self.shape))

    @property
    def share(self) -> Share:
        return SHARES["ranges"] / (self.planned_parts / self.parts)

    def answer(self, group: Group) -> Iterator[Tensor]:
        for sums in _power_sums(group, self):
            _, mean, square = (sums / sums[..., :1]).unbind(-1)
            answers = torch.stack([square.log() / 2, mean][: self.parts], -1) / self.width
            yield answers.clamp(-1, 1).nan_to_num()


@dataclass(frozen=True, kw_only=True, eq=False)
class GapCensus(_ByFeature):
    """[features]: 1 where the participant has a missing value."""

    name = "gaps"
    protection = Protection.HEAD_COUNT

    features: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.features,)

    def answer(self, group: Group) -> Iterator[Tensor]:
        return present(
            group.totals(people, rows, group.features(rows, self.columns).isnan())
            for people, rows in group.chunks(per_row=2 * self.features)
        )


def _power_sums(group: Group, task: Moments | Offsets, reach: float = math.inf) -> Iterator[Tensor]:
    """[people, features, 3]: the count, sum and sum of squares of values, in spreads from the centre."""
    centre, spread = group.tensor(task.centre), group.tensor(task.spread)
    for people, rows in group.chunks(per_row=6 * len(centre)):
        values = ((group.features(rows, task.columns) - centre) / spread).clamp(-reach, reach)
        powers = torch.stack([~values.isnan(), values, values.square()], -1).nan_to_num()
        yield group.totals(people, rows, powers)
