"""What tasks about a network share: a group's rows as its trunk sees them, worked out once and then kept."""

from dataclasses import dataclass
from typing import Annotated, Self

import torch
from torch import Tensor

from wearfair.model.inputs import Timelines
from wearfair.model.rotations import training_inputs
from wearfair.model.trunk import Trunk, TrunkOutput
from wearfair.sums.packing import Array, sent_as
from wearfair.tasks.base import GroupTask
from wearfair.tasks.group import Group

SentTrunk = Annotated[Trunk, sent_as(dict[str, Array], lambda trunk: trunk.arrays, Trunk.from_arrays)]


@dataclass(frozen=True)
class Routed:
    trunk: Trunk
    """On the group's device."""
    cluster: Tensor  # [rows]
    usable: Tensor  # [rows]: labelled, and in the half that the task asks for
    pools: tuple[Tensor, Tensor, Tensor]
    """Usable rows by participant and cluster, and each pool's start and size [participants, clusters]."""

    @classmethod
    def of(cls, group: Group, trunk: Trunk, cluster: Tensor, usable: Tensor) -> Self:
        clusters, rows = trunk.clusters, usable.nonzero()[:, 0]
        pool = (group.tensor(group.owner) * clusters + cluster)[rows]
        sizes = pool.bincount(minlength=len(group) * clusters)
        starts = sizes.cumsum(0) - sizes
        pools = rows[pool.argsort(stable=True)], starts.view(-1, clusters), sizes.view(-1, clusters)
        return cls(trunk, cluster, usable, pools)


@dataclass(frozen=True, kw_only=True, eq=False)
class TrunkTask(GroupTask):
    trunk: SentTrunk
    half: int | None = None
    """Use only every other row of each participant, from row 0 or row 1."""

    @property
    def occasion(self) -> str:
        return f"{self.name} {self.trunk.network.widths} {self.trunk.frozen} {self.shape}"

    def output(self, group: Group) -> TrunkOutput:
        return trunk_output(self.trunk, group)

    def routed(self, group: Group) -> Routed:
        def compute() -> Routed:
            trunk = Trunk.from_arrays(self.trunk.arrays, group.device)
            cluster, piece = torch.empty_like(group.labels), group.chunk // 1024
            descriptors = self.output(group).descriptors
            for first in range(0, len(cluster), piece):
                cluster[first : first + piece] = trunk.route(descriptors[first : first + piece])
            return Routed.of(group, trunk, cluster, usable_rows(group, self.half))

        return group.remember("routing", (self.trunk.digests["routing"], self.half), compute)


def trunk_output(sent: Trunk, group: Group) -> TrunkOutput:
    """Validation rows are seen as training rows are, or a checkpoint could be chosen for counting rows."""

    def compute() -> TrunkOutput:
        trunk = Trunk.from_arrays(sent.arrays, group.device)
        empty = trunk.output(torch.zeros(1, trunk.inputs.width, device=group.device))
        # Half precision halves the largest thing that a node holds.
        whole = TrunkOutput(
            *(part.new_empty(len(group.rows), *part.shape[1:], dtype=torch.half) for part in empty)
        )
        timelines = Timelines(group.samples.x, group.rows, group.starts)
        for places, inputs in training_inputs(trunk.inputs, timelines, group.keys):
            for kept, part in zip(whole, trunk.output(inputs), strict=True):
                kept.index_copy_(0, group.tensor(places), part.half())
        return whole

    return group.remember("output", sent.digests["output"], compute)


def usable_rows(group: Group, half: int | None) -> Tensor:
    labelled = group.labels >= 0
    return labelled if half is None else labelled & group.tensor(group.places % 2 == half)
