"""Reweighing (Kamiran and Calders, "Data preprocessing techniques for classification without
discrimination", 2012): a row weighs P(subgroup)·P(label) / P(subgroup, label)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from wearfair.model.model import Model
from wearfair.strategies.baselines.pooled import pooled_rows, subgroups, train_pooled
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.training import new_trunk
from wearfair.strategies.tuning import Count


class Reweighing(Baseline):
    name = "reweighing"
    needs = "attributes"
    tuning: ClassVar[dict[str, Any]] = {"passes": 5}
    limits: ClassVar[dict[str, Any]] = {"passes": Count}

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        rows = pooled_rows(self.job, trunk.inputs, "training")
        weights = independent(rows.labels, subgroups(self.job)[rows.owner], self.tuning["passes"])
        return train_pooled(
            self.job, trunk, rows, lambda batch, chosen: batch.cross_entropy * weights[chosen]
        )


def independent(labels: Tensor, within: Tensor, passes: int) -> Tensor:
    """[rows]: weights under which each subgroup of `within` [rows, subgroups] has everyone's mix of labels.

    One attribute needs one pass. Several overlap, so their subgroups are corrected in turn (raking).
    """
    overall, weights = labels.bincount() / len(labels), torch.ones(len(labels))
    for member in within.T.bool().repeat(passes, 1):
        own = labels[member]
        held = own.bincount(weights[member], len(overall))
        weights[member] *= (overall * held.sum() / held)[own]
    return weights / weights.mean()
