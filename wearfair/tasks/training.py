"""Local training, for a whole stack of participants, clusters and ensemble members at once."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.model.losses import LOSSES
from wearfair.model.network import Network, forward
from wearfair.model.randomness import uniform
from wearfair.model.shared_layer import saves_work
from wearfair.model.stack import Stack
from wearfair.model.step import Batch
from wearfair.sums.budget import Share
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.counting import ClusterCensus, ClusterTask
from wearfair.tasks.group import Group

LOSS_CAP = 1000.0
"""A network whose loss passes this has diverged: it reports the cap, and no change."""
LARGEST_CHANGE, LARGEST_LOSS = 16.0, 2048.0
"""Once they are weighted. Powers of two divide without rounding."""
ROW_LOSSES = ("plain", "pretraining", "adaptation")
"""These treat each row alone, and neither read the first layer's weights nor run it twice."""
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Objective:
    loss: str = "plain"
    """A name in `wearfair.model.losses`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The loss's own hyperparameters."""
    auxiliary: Network = field(default_factory=lambda: Network(()))
    """A second network for the loss to train, which is not part of the model."""
    half: int | None = None
    """Train on every other row of each participant, from row 0 or row 1."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """For the loss to read."""
    figures: int = 0
    """How many figures the loss reports."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Train(ClusterTask):
    """[clusters, members, size + 1]: the change that local SGD makes to `parameters`, then its mean loss.

    Both are multiplied by the participant's weight: their rows in that cluster, to the power
    `row_weighting`, over the `usual_weight`. Dividing the sum by the number of participants gives FedAvg.
    Any figures that the loss reports come last.
    """

    name = "train"
    protection = Protection.UPDATE

    parameters: Array  # [clusters, members, size]
    objective: Objective
    class_weights: Array  # [classes]
    usual_weight: Array  # [clusters]
    row_weighting: float
    local_steps: int
    batch: int
    local_rate: float
    seed: int
    stage: str
    round: int
    rounds: int
    clip: float
    spends: Share
    reports_loss: bool = True
    """Not under differential privacy, where the loss would use up the norm to which the answer is clipped."""

    @property
    def shape(self) -> tuple[int, ...]:
        clusters, members, size = self.parameters.shape
        return clusters, members, size + 1 + self.objective.figures

    @property
    def census(self) -> ClusterCensus:
        return ClusterCensus(trunk=self.trunk, half=self.half, round=self.round)

    @property
    def occasion(self) -> str:
        return f"{self.name} {self.seed}"

    @property
    def bound(self) -> float:
        return self.clip

    @property
    def share(self) -> Share:
        return self.spends

    @property
    def pause(self) -> float:
        return 1 / self.rounds

    @property
    def largest(self) -> NDArray[np.float32]:
        counts = [self.parameters.shape[2], 1 + self.objective.figures]
        return np.array([LARGEST_CHANGE, LARGEST_LOSS], np.float32).repeat(counts)

    @property
    def series(self) -> str:
        return self.stage

    def answer(self, group: Group) -> Iterator[Tensor]:
        return self._updates(group, added=False)

    def partial_sums(self, group: Group) -> Iterator[Tensor]:
        return self._updates(group, added=True)

    def taking_part(self, group: Group) -> NDArray[np.int64]:
        return group.taking_part(self.round)

    def _updates(self, group: Group, *, added: bool) -> Iterator[Tensor]:
        routed, everyone = self.routed(group), self.taking_part(group)
        if not (len(routed.pools[0]) and len(everyone)):
            return
        head, start = routed.trunk.head, group.tensor(self.parameters).float().flatten(0, 1)
        weights = (self.weights(group, self.row_weighting) / group.tensor(self.usual_weight)).float().T

        by_row = self.objective.loss in ROW_LOSSES
        batch = min(self.batch, int(routed.pools[2].max())) if by_row else self.batch
        shares = by_row and saves_work(head, self.local_steps * batch)
        copied = start.shape[1] - (head.size - head.above(shares).size) * added
        held = len(everyone) * len(start) * (copied + batch * sum(head.widths))
        for people in np.array_split(everyone, min(1 + held // (2 * group.chunk), len(everyone))):
            stack = Stack(head, self.objective.auxiliary, start, len(people), shares=shares)
            figures = self._descend(group, stack, *self._batches(group, people, batch))
            if not (sound := figures[:, 0] < LOSS_CAP).all():
                figures[~sound], figures[~sound, 0] = 0, LOSS_CAP
            if not self.reports_loss:
                figures[:, 0] = 0
            theirs = weights[:, None, people].expand(-1, self.shape[1], -1).flatten()
            yield stack.finish(figures, sound, theirs, added=added).transpose(0, 1).view(-1, *self.shape)

    def _batches(self, group: Group, people: NDArray[np.int64], batch: int) -> tuple[Tensor, Tensor]:
        """Rows [steps, clusters, members, people, batch], and what each counts for in its batch's mean.

        Stepping by the golden ratio from a random start spreads a batch evenly over a participant's rows.
        Where a batch can hold them all, each counts once.
        """
        (pooled, starts, sizes), (clusters, members, _) = self.routed(group).pools, self.shape
        first, count = (part[people].T[:, None, :, None] for part in (starts, sizes))
        offsets = group.tensor(uniform(group.keys[people], self.seed, clusters * members)).T
        turns = torch.arange(self.local_steps * batch, device=group.device).view(-1, 1, 1, 1, batch)
        along = (offsets.reshape(clusters, members, -1, 1) + turns.double() * _GOLDEN).frac_()
        few, some = count <= self.batch, count.clamp(min=1)
        places = first + torch.where(few, turns[0] % some, (along * count).long())
        counts_for = torch.where(few, (turns[0] < some) / some, 1 / batch)
        return pooled.take(places.clamp_(max=len(pooled) - 1)), counts_for

    def _descend(self, group: Group, stack: Stack, rows: Tensor, counts_for: Tensor) -> Tensor:
        """SGD over the batches. Gives [stack, 1 + figures], with the mean loss first."""
        objective, output = self.objective, self.output(group)
        options = {**objective.options, "seed": self.seed}
        arrays = {
            **objective.arrays,
            "parameters": self.parameters.astype(np.float32),
            "class_weights": self.class_weights,
        }
        member = torch.arange(rows.shape[2], device=rows.device)[:, None, None]
        labels = group.labels.take(rows)
        truths = labels.flatten(1, 3)

        def batches(values: Tensor) -> Iterator[Tensor]:
            """For each step [stack, batch, width], from `values` [rows, members or 1, width]."""
            table, shape = values.flatten(0, 1), (*truths.shape[1:], values.shape[2])
            places = rows * values.shape[1] + member if values.shape[1] > 1 else rows
            if not table.numel():
                return itertools.repeat(torch.empty(shape, device=rows.device), len(rows))
            return (
                table.index_select(0, chosen).view(shape).float() for chosen in places.flatten(1).unbind()
            )

        total = torch.zeros(truths.shape[1], device=rows.device)
        steps = (
            batches(output.hidden),
            batches(output.logits),
            truths.unbind(),
            (group.tensor(self.class_weights).take(labels) * counts_for).flatten(1, 3).unbind(),
        )
        for inputs, pretrained, truth, weights in zip(*steps, strict=True):
            trace = forward(stack.layers, inputs)
            batch = Batch(stack.layers, stack.auxiliary, trace, truth, pretrained, options, arrays)
            total += stack.step((LOSSES[objective.loss](batch) * weights).sum(1), self.local_rate)
        figures = batch.figures or [torch.zeros_like(total)] * objective.figures
        return torch.stack([total / len(rows), *figures], 1).detach()
