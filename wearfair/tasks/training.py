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
from wearfair.model.step import Batch, step, trainable
from wearfair.sums.budget import Share
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.counting import ClusterTask
from wearfair.tasks.group import Group

LOSS_CAP = 1000.0
"""A network whose loss passes this has diverged: it reports the cap, and no change."""
LARGEST_CHANGE, LARGEST_LOSS = 16.0, 2048.0
"""Once they are weighted. Powers of two divide without rounding."""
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
        pooled, starts, sizes = self.routed(group).pools
        if not len(pooled):
            return
        start, steps, batch = group.tensor(self.parameters).float(), self.local_steps, self.batch
        clusters, members, size = start.shape
        weights = (self.weights(group, self.row_weighting) / group.tensor(self.usual_weight)).float()

        # Stepping by the golden ratio from a random start spreads a batch evenly over a participant's rows.
        offsets = group.tensor(uniform(group.keys, self.seed, clusters * members))
        strides = (
            torch.arange(steps * batch, device=group.device).double().view(steps, 1, 1, 1, batch) * _GOLDEN
        )

        held = clusters * members * (size + batch * sum(self.trunk.head.widths)) // 2
        for people, _ in group.chunks(per_participant=held):
            shares = (offsets[people].view(-1, clusters, members, 1) + strides).frac_()
            places = starts[people, :, None, None] + (shares * sizes[people, :, None, None]).long()
            rows = pooled.take(places.clamp_(max=len(pooled) - 1))

            answer = start.new_empty(people.stop - people.start, *self.shape)
            answer[..., :size] = start
            losses = self._descend(group, answer.flatten(0, 2), rows.flatten(1, 3))
            answer[..., size] = losses.view(answer.shape[:3])
            answer[..., :size] -= start
            if (diverged := ~(answer[..., size] < LOSS_CAP)).any():
                answer[diverged] = 0
                answer[..., size].masked_fill_(diverged, LOSS_CAP)
            if not self.reports_loss:
                answer[..., size] = 0
            yield answer.mul_(weights[people, :, None, None])

    def _descend(self, group: Group, stack: Tensor, rows: Tensor) -> Tensor:
        """SGD in place on `stack` [stack, size] over `rows` [steps, stack, batch]. Gives each one's loss."""
        objective, head, output = self.objective, self.trunk.head, self.output(group)
        options = {**objective.options, "seed": self.seed}
        arrays = {
            **objective.arrays,
            "parameters": self.parameters.astype(np.float32),
            "class_weights": self.class_weights,
        }
        layers = trainable(head.layers(stack))
        auxiliary = trainable(objective.auxiliary.layers(stack[:, head.size :]))
        leaves = [leaf for layer in layers + auxiliary for leaf in layer]
        member = torch.arange(len(stack), device=stack.device)[:, None] % self.shape[1]

        def batches(values: Tensor) -> Iterator[Tensor]:
            """For each step [stack, batch, width], from `values` [rows, members or 1, width]."""
            table, shape = values.flatten(0, 1), (*rows.shape[1:], values.shape[2])
            places = rows * values.shape[1] + member if values.shape[1] > 1 else rows
            if not table.numel():
                return itertools.repeat(stack.new_empty(shape), len(rows))
            return (
                table.index_select(0, chosen).view(shape).float() for chosen in places.flatten(1).unbind()
            )

        truths, total = group.labels.take(rows), stack.new_zeros(len(stack))
        steps = (
            batches(output.hidden),
            batches(output.logits),
            truths.unbind(),
            group.tensor(self.class_weights).take(truths).unbind(),
        )
        for inputs, pretrained, truth, weights in zip(*steps, strict=True):
            batch = Batch(layers, auxiliary, forward(layers, inputs), truth, pretrained, options, arrays)
            loss = (LOSSES[objective.loss](batch) * weights).mean(1)
            total += step(leaves, loss, self.local_rate)
            if batch.figures:
                stack[:, -len(batch.figures) :] = torch.stack(batch.figures, 1)
        return total / len(rows)
