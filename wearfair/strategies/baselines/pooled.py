"""The shared training path, with all training rows as one participant's."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from wearfair.data.samples import Samples
from wearfair.errors import UserError
from wearfair.fairness.groupings import declare
from wearfair.model.inputs import Inputs
from wearfair.model.model import Model, timelines
from wearfair.model.network import Network, forward
from wearfair.model.randomness import keys_of
from wearfair.model.rotations import training_inputs
from wearfair.model.step import Batch, step, trainable
from wearfair.model.trunk import Trunk
from wearfair.roles import Role
from wearfair.strategies.job import Job
from wearfair.strategies.training import Objective, Trainer, best_model
from wearfair.sums.federation import Total
from wearfair.tasks.training import Train

BLOCK = 64
"""A batch is a whole number of blocks of this many rows."""
MOST_BLOCKS = 64

PooledLoss = Callable[[Batch, Tensor], Tensor]
"""A loss that is also told which of the rows the batch holds, as indices [members, rows]."""


class PooledRows(NamedTuple):
    """Labelled rows."""

    inputs: Tensor  # [rows, width]
    labels: Tensor  # [rows]
    owner: Tensor  # [rows], index into the pool's participants


def encoded(inputs: Inputs, samples: Samples, *, training: bool = False) -> Tensor:
    """[rows, width], in the order of `samples`."""
    whole = torch.empty(len(samples.x), inputs.width)
    lines = timelines(samples)
    pieces = (
        training_inputs(inputs, lines, keys_of(samples.participants)) if training else inputs.encode(lines)
    )
    for places, part in pieces:
        whole[torch.from_numpy(samples.order[places])] = part
    return whole


def pooled_rows(job: Job, inputs: Inputs, *roles: Role) -> PooledRows:
    assert job.pool
    samples = job.pool.samples
    member = np.array([job.pool.roles[name] in roles for name in samples.participants])
    kept = torch.from_numpy(member[samples.owner] & (samples.y >= 0))
    return PooledRows(
        encoded(inputs, samples, training=True)[kept],
        torch.tensor(samples.y)[kept],
        torch.tensor(samples.owner)[kept],
    )


def class_weights(job: Job, labels: Tensor) -> Tensor:
    """[rows], with mean 1."""
    weights = labels.bincount().float()[labels] ** -job.settings.training.class_weighting
    return weights / weights.mean()


def subgroups(job: Job, attributes: pl.DataFrame | None = None) -> Tensor:
    """[participants, subgroups]: 1 for each one's level of each attribute. The default is the pool's.

    Attributes are cut as a report cuts them, and levels that too few of the pool have are left out.
    """
    assert job.pool
    known = job.pool.attributes
    assert known is not None
    levels = []
    for column in known.drop("participant"):
        attribute = declare(column, job.settings.edges.get(column.name))
        common = attribute.census(column.to_list()).sum(0) >= job.federation.rules.minimum
        values = column if attributes is None else attributes[column.name]
        levels.append(attribute.census(values.to_list())[:, common])
    if not sum(level.shape[1] for level in levels):
        raise UserError(f"{job.settings.strategy} has no subgroup to train on: every level is too small.")
    return torch.from_numpy(np.hstack(levels)).float()


def train_pooled(
    job: Job, trunk: Trunk, rows: PooledRows, loss: PooledLoss, auxiliary: tuple[int, ...] = ()
) -> Model:
    return best_model(PooledTrainer(job, trunk, rows, loss, Network(auxiliary)))


class PooledTrainer(Trainer):
    """A round draws as many rows as all participants would between them, and weights them as FedAvg does."""

    def __init__(
        self, job: Job, trunk: Trunk, rows: PooledRows, loss: PooledLoss, auxiliary: Network
    ) -> None:
        super().__init__(job, "pooled training", trunk, Objective(auxiliary=auxiliary))
        self.rows, self.loss, settings = rows, loss, job.settings.training
        self.participants = int(rows.owner.bincount().count_nonzero())
        self.batch = BLOCK * min(math.ceil(settings.batch * self.participants / BLOCK), MOST_BLOCKS)
        self.chances = (rows.owner.bincount().double()[rows.owner] ** (settings.row_weighting - 1)).cumsum(0)

    def ask(self, task: Train) -> Total:
        [start] = self.optimiser.weights
        stack, weights = start.clone(), torch.from_numpy(self.class_weights)
        layers = trainable(self.trunk.head.layers(stack))
        auxiliary = trainable(self.objective.auxiliary.layers(stack[:, self.trunk.head.size :]))
        leaves = [leaf for layer in layers + auxiliary for leaf in layer]
        generator, losses = torch.Generator().manual_seed(task.seed), []
        draws = torch.rand(task.local_steps, len(stack), self.batch, generator=generator)
        for chosen in torch.searchsorted(self.chances, draws.double() * self.chances[-1]):
            inputs = self.rows.inputs.index_select(0, chosen.flatten()).view(*chosen.shape, -1)
            labels = self.rows.labels.take(chosen)
            batch = Batch(layers, auxiliary, forward(layers, inputs), labels, inputs[..., :0], {})
            loss = (self.loss(batch, chosen) * weights.take(labels)).mean(1)
            losses.append(step(leaves, loss, task.local_rate))
        mean = torch.cat([stack - start, torch.stack(losses).mean(0)[:, None]], 1)
        return Total(mean[None].double().numpy() * self.participants, self.participants, np.array(True))
