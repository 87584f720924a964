"""Group DRO (Sagawa et al., "Distributionally robust neural networks for group shifts", 2020): weight moves,
step by step, to the groups whose loss is highest. A group is one class within one subgroup."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from wearfair.model.model import Model
from wearfair.model.step import Batch
from wearfair.model.trunk import Trunk
from wearfair.strategies.baselines.pooled import (
    PooledRows,
    class_weights,
    pooled_rows,
    subgroups,
    train_pooled,
)
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.job import Job
from wearfair.strategies.training import new_trunk
from wearfair.strategies.tuning import Count, NotNegative

FEWEST_ROWS = 25
"""The loss of a smaller group is mostly noise."""


class GroupDro(Baseline):
    name = "group-dro"
    needs = "attributes"
    tuning: ClassVar[dict[str, Any]] = {"step": 0.1, "fewest_rows": FEWEST_ROWS}
    limits: ClassVar[dict[str, Any]] = {"step": NotNegative, "fewest_rows": Count}

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        rows = pooled_rows(self.job, trunk.inputs, "training")
        return train_robustly(self.job, trunk, rows, subgroups(self.job)[rows.owner], self.tuning)


def train_robustly(
    job: Job, trunk: Trunk, rows: PooledRows, within: Tensor, tuning: Mapping[str, Any]
) -> Model:
    """`within` [rows, subgroups] is 1 where a row is in a subgroup. Subgroups may overlap."""
    classes = torch.nn.functional.one_hot(rows.labels).float()
    groups = (within[:, :, None] * classes[:, None]).flatten(1)
    groups = groups[:, groups.sum(0) >= tuning["fewest_rows"]]
    # A class without a group of fair size is one group, so that it is still learnt.
    groups = torch.cat([groups, classes[:, classes.any(0) & ~(classes.T @ groups).any(1)]], 1)
    # The groups' weights take the place of the classes'.
    unweighting = 1 / class_weights(job, rows.labels)
    log_weights = torch.zeros(job.settings.network.members, groups.shape[1], 1)

    def loss(batch: Batch, chosen: Tensor) -> Tensor:
        losses, member = batch.cross_entropy, groups[chosen]
        shares = member / member.sum(1, keepdim=True).clamp(min=1)  # [members, rows, groups]
        log_weights.add_(shares.mT @ losses.detach()[..., None], alpha=tuning["step"])
        return losses * (shares @ log_weights.softmax(1))[..., 0] * chosen.shape[1] * unweighting[chosen]

    return train_pooled(job, trunk, rows, loss)
