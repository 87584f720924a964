"""Tasks that count labelled rows, cluster by cluster."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from wearfair.model.network import CACHED_ROWS
from wearfair.model.trunk import probabilities_of
from wearfair.sums.budget import SHARES, Share
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.base import Census, GroupTask, LabelCensus, present
from wearfair.tasks.group import CHUNK, Group
from wearfair.tasks.trunk_task import TrunkTask


class LogRows(GroupTask):
    """[2]: 1 and the logarithm of the participant's labelled rows; or zeros, if they have none."""

    name = "log_rows"
    protection = Protection.SUMMARY
    shape = (2,)
    bound = 1.0
    share = SHARES["none"]
    census = LabelCensus()
    pause = 0.0

    def answer(self, group: Group) -> Iterator[Tensor]:
        yield torch.stack([group.labelled_rows.clamp(max=1), group.labelled_rows.clamp(min=1).log()], 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusterCensus(TrunkTask, Census):
    """[clusters]: 1 where the participant has labelled rows."""

    round: int | None = None
    """Of training, where it counts only those who take part in that."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.trunk.clusters,)

    def answer(self, group: Group) -> Iterator[Tensor]:
        return present([self.routed(group).pools[2][group.taking_part(self.round)]])


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusterTask(TrunkTask):
    """The first axis of its answer is the trunk's clusters."""

    most_rows: float | None
    """A participant with more labelled rows is weighted down to this many."""

    @property
    def census(self) -> ClusterCensus:
        return ClusterCensus(role=self.role, trunk=self.trunk, half=self.half)

    def weights(self, group: Group, row_weighting: float) -> Tensor:
        """[participants, clusters]"""
        sizes = self.routed(group).pools[2]
        weights: Tensor = (sizes > 0) * (sizes * group.discounts(self.most_rows)[:, None]) ** row_weighting
        return weights


@dataclass(frozen=True, kw_only=True, eq=False)
class Classes(GroupTask):
    """[classes]: the participant's weight in training, shared out among their labels."""

    name = "classes"
    protection = Protection.ROW_COUNTS
    bound = 1.0
    share = SHARES["classes"]
    census = LabelCensus()

    classes: int
    row_weighting: float
    most_rows: float | None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.classes,)

    def answer(self, group: Group) -> Iterator[Tensor]:
        counts = group.tally(
            slice(0, len(group)), slice(None), group.labels.clamp(min=0), self.classes, group.labels >= 0
        )
        counts *= group.discounts(self.most_rows)[:, None]
        yield counts * counts.sum(1, keepdim=True).clamp(min=1) ** (self.row_weighting - 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Weights(Classes):
    """[1]: the participant's weight in training, which the sum of `Classes` gives only roughly."""

    name = "weights"
    protection = Protection.SUMMARY

    @property
    def shape(self) -> tuple[int, ...]:
        return (1,)

    def answer(self, group: Group) -> Iterator[Tensor]:
        return (counts.sum(1, keepdim=True) for counts in super().answer(group))


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusterWeights(ClusterTask):
    """[clusters]: the participant's weight in training each."""

    name = "cluster_weights"
    protection = Protection.SUMMARY
    share = SHARES["weights by cluster"]
    pause = 0.0

    row_weighting: float

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.trunk.clusters,)

    @property
    def bound(self) -> float:
        return math.sqrt(self.trunk.clusters)

    def answer(self, group: Group) -> Iterator[Tensor]:
        yield self.weights(group, self.row_weighting)


@dataclass(frozen=True, kw_only=True, eq=False)
class Confusion(ClusterTask):
    """[clusters, candidates, label, prediction]"""

    name = "confusion"
    protection = Protection.ROW_COUNTS

    candidates: Array  # [candidates, clusters, members, size]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.trunk.clusters, len(self.candidates), self.trunk.classes, self.trunk.classes

    @property
    def bound(self) -> float:
        return 1.0

    @property
    def share(self) -> Share:
        return SHARES["checkpoints"]

    def answer(self, group: Group) -> Iterator[Tensor]:
        hidden, routing = self.output(group).hidden, self.routed(group)
        candidates = [routing.trunk.layers(heads) for heads in group.tensor(self.candidates).float()]
        clusters, _, classes, _ = self.shape
        for people, rows in group.chunks(per_row=hidden.shape[2], per_participant=clusters * classes**2):
            cluster, counts = routing.cluster[rows], []
            room = CACHED_ROWS * group.chunk // CHUNK
            pieces = list(
                zip(torch.split(hidden[rows].float(), room), torch.split(cluster, room), strict=True)
            )
            row = (cluster * classes + group.labels[rows].clamp(min=0)) * classes
            for heads in candidates:
                predicted = torch.cat([probabilities_of(heads, *piece).max(1).indices for piece in pieces])
                tally = group.tally(
                    people, rows, row + predicted, clusters * classes**2, routing.usable[rows]
                )
                counts.append(tally.view(-1, clusters, classes, classes))
            yield torch.stack(counts, 2) * group.discounts(self.most_rows)[people].view(-1, 1, 1, 1, 1)
