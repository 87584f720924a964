"""The task from which a model's threshold is set."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from wearfair.sums.budget import SHARES, Share
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.base import Census, GroupTask, SentModel, present
from wearfair.tasks.group import Group

PASSES = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfClass(GroupTask):
    positive: int
    of_positives: bool
    """Whether it counts the rows of that class, or those of the others."""

    def counted(self, group: Group) -> Tensor:
        """[rows]"""
        labels = group.labels.cpu()
        return (labels >= 0) & ((labels == self.positive) == self.of_positives)

    def rows(self, group: Group) -> Tensor:
        """[participants]"""
        return group.totals(slice(0, len(group)), slice(None), self.counted(group))


class ClassCensus(_OfClass, Census):
    """1 if the participant has rows that count."""

    shape = ()

    def answer(self, group: Group) -> Iterator[Tensor]:
        return present([self.rows(group)])


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreCounts(_OfClass):
    """[models, bins]: the rows whose probability of the positive class lies between two `edges`."""

    name = "score_counts"
    protection = Protection.ROW_COUNTS

    model: SentModel
    edges: Array
    """[models, bins − 1], for each of the model's `stages`."""
    most_rows: float

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.edges), self.edges.shape[1] + 1

    @property
    def census(self) -> ClassCensus:
        return ClassCensus(role=self.role, positive=self.positive, of_positives=self.of_positives)

    @property
    def bound(self) -> float:
        return float(self.most_rows * len(self.edges) ** 0.5)

    @property
    def share(self) -> Share:
        return SHARES["thresholds"] / (2 * PASSES)  # the baseline may be trained apart

    @property
    def occasion(self) -> str:
        return f"{self.name} {self.shape}"

    def answer(self, group: Group) -> Iterator[Tensor]:
        def scores() -> list[Tensor]:
            classified = (each.classify(group.own).probabilities for each in self.model.stages)
            return [torch.from_numpy(each[group.own.order, self.positive]).double() for each in classified]

        everyone, counted = slice(0, len(group)), self.counted(group)
        counts = [
            group.tally(
                everyone, slice(None), torch.bucketize(own, edges, right=True), self.shape[1], counted
            )
            for own, edges in zip(
                group.remember("stages", (self.model.digest, self.positive), scores),
                torch.from_numpy(self.edges),
                strict=True,
            )
        ]
        yield (
            torch.stack(counts, 1)
            * (self.most_rows / self.rows(group).clamp(min=1)).clamp(max=1)[:, None, None]
        )
