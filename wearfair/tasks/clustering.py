"""Tasks that summarise descriptors, which themselves never leave the node."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from wearfair.sums.budget import SHARES, Share
from wearfair.sums.task import Protection
from wearfair.tasks.base import present
from wearfair.tasks.counting import ClusterTask
from wearfair.tasks.group import Group
from wearfair.tasks.trunk_task import TrunkTask


class PrototypeCensus(TrunkTask):
    """[prototypes]: 1 for each that is nearest to a correctly classified row of the participant's."""

    name = "prototype_rows"
    protection = Protection.HEAD_COUNT

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.trunk.clusters,)

    @property
    def bound(self) -> float:
        return math.sqrt(self.trunk.clusters)

    @property
    def share(self) -> Share:
        return SHARES["one prototype census"]

    def answer(self, group: Group) -> Iterator[Tensor]:
        cluster, [prototypes] = self.routed(group).cluster, self.shape
        return present(
            group.tally(people, rows, cluster[rows], prototypes, _correct(self, group, rows))
            for people, rows in group.chunks(per_row=16, per_participant=prototypes)
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class PrototypeSums(TrunkTask):
    """[prototypes, powers, descriptor + 1]: over those rows, the sums of [1, descriptor], and of its square.

    Descriptors are standardised by the trunk's router.
    """

    name = "prototype_sums"
    protection = Protection.SUMMARY

    powers: int
    planned: int
    """The sums among which the budget for prototypes is divided."""

    @property
    def census(self) -> PrototypeCensus:
        return PrototypeCensus(trunk=self.trunk, half=self.half)

    @property
    def shape(self) -> tuple[int, ...]:
        assert self.trunk.router
        return self.trunk.clusters, self.powers, len(self.trunk.router.centre) + 1

    @property
    def bound(self) -> float:
        return 1.0

    @property
    def share(self) -> Share:
        return SHARES["prototypes"] / self.planned

    def answer(self, group: Group) -> Iterator[Tensor]:
        descriptors, routing = self.output(group).descriptors, self.routed(group)
        assert routing.trunk.router
        prototypes, powers, width = self.shape
        for people, rows in group.chunks(
            per_row=2 * powers * width, per_participant=2 * math.prod(self.shape)
        ):
            values = torch.nn.functional.pad(
                routing.trunk.router.standardise(descriptors[rows]), (1, 0), value=1
            )
            values *= _correct(self, group, rows)[:, None]
            values = torch.stack([values, values.square()][:powers], 1)
            yield group.tally(people, rows, routing.cluster[rows], prototypes, values)


class Profile(ClusterTask):
    """[clusters, 1 + features]: the participant's labelled rows in each, and the sums of their scores."""

    name = "profile"
    protection = Protection.ROW_COUNTS

    @property
    def shape(self) -> tuple[int, ...]:
        return self.trunk.clusters, 1 + len(self.trunk.inputs.knots)

    @property
    def bound(self) -> float:
        return 1.0

    @property
    def share(self) -> Share:
        return SHARES["profile"]

    def answer(self, group: Group) -> Iterator[Tensor]:
        routing, (clusters, width) = self.routed(group), self.shape
        for people, rows in group.chunks(per_row=4 * width, per_participant=2 * clusters * width):
            scores = routing.trunk.inputs.scores(group.features(rows)).nan_to_num()
            values = torch.nn.functional.pad(scores, (1, 0), value=1) * routing.usable[rows, None]
            yield group.tally(people, rows, routing.cluster[rows], clusters, values)


def _correct(task: TrunkTask, group: Group, rows: slice) -> Tensor:
    predicted = task.output(group).logits[rows].float().permute(1, 2, 0).softmax(1).mean(0).T.argmax(1)
    return task.routed(group).usable[rows] & (predicted == group.labels[rows])
