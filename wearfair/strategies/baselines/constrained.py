"""A fairness-constrained loss (Zafar et al., "Fairness beyond disparate treatment and disparate impact",
2017): within each class, how far rows lie on the wrong side of the boundary may not covary with a
subgroup. The constraint is a penalty here."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from wearfair.model.model import Model
from wearfair.model.step import Batch
from wearfair.strategies.baselines.pooled import pooled_rows, subgroups, train_pooled
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.training import new_trunk
from wearfair.strategies.tuning import NotNegative


class Constrained(Baseline):
    name = "constrained"
    needs = "attributes"
    tuning: ClassVar[dict[str, Any]] = {"penalty": 2.0}
    limits: ClassVar[dict[str, Any]] = {"penalty": NotNegative}

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        rows = pooled_rows(self.job, trunk.inputs, "training")
        within = subgroups(self.job)[rows.owner]

        def loss(batch: Batch, chosen: Tensor) -> Tensor:
            breach = covariances(batch.trace.logits, batch.labels, within[chosen]).abs().mean((1, 2))
            return batch.cross_entropy + float(self.tuning["penalty"]) * breach[:, None]

        return train_pooled(self.job, trunk, rows, loss)


def covariances(logits: Tensor, labels: Tensor, within: Tensor) -> Tensor:
    """[stack, classes, subgroups], from `logits` [stack, rows, classes] and `within` [..., subgroups]."""
    shortfall = logits.gather(-1, labels[..., None]) - logits.amax(-1, keepdim=True)
    classes = torch.nn.functional.one_hot(labels, logits.shape[-1]).float()
    mean = classes.mT / classes.sum(1)[..., None].clamp(min=1)
    return mean @ (shortfall * within) - (mean @ shortfall) * (mean @ within)
