"""Equalised-odds thresholds (Hardt, Price and Srebro, "Equality of opportunity in supervised learning",
2016): after FedAvg, each subgroup's thresholds move towards everyone's true- and false-positive rates."""

from typing import Any, ClassVar

import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.data.samples import Samples
from wearfair.strategies.baselines.pooled import class_weights, pooled_rows, subgroups
from wearfair.strategies.baselines.shared import Unsaveable
from wearfair.strategies.pool import Predictor
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.strategies.tuning import Count, NotNegative, Positive


class EqualisedOdds(Unsaveable):
    name = "equalised-odds"
    needs = "attributes"
    unsaveable = "each prediction needs that participant's attributes"
    tuning: ClassVar[dict[str, Any]] = {"penalty": 1.0, "steps": 100, "rate": 0.1, "sharpness": 4.0}
    limits: ClassVar[dict[str, Any]] = {
        "penalty": NotNegative,
        "steps": Count,
        "rate": Positive,
        "sharpness": Positive,
    }

    def predictor(self) -> Predictor:
        job = self.job
        model = train_network(job, "training", new_trunk(job), Objective())
        rows = pooled_rows(job, model.trunk.inputs, "training", "validation")
        scores, weights = model.forward(rows.inputs)[0], class_weights(job, rows.labels)
        offsets = fit_offsets(scores, rows.labels, subgroups(job)[rows.owner], weights, **self.tuning)

        def predict(samples: Samples, attributes: pl.DataFrame | None) -> NDArray[Any]:
            shifts = (subgroups(job, attributes) @ offsets).numpy()[samples.owner]
            logits = torch.from_numpy(model.classify(samples).probabilities).log() + torch.from_numpy(shifts)
            return logits.softmax(1).numpy()

        return predict


def fit_offsets(
    probabilities: Tensor,
    labels: Tensor,
    within: Tensor,
    weights: Tensor,
    *,
    penalty: float,
    steps: int,
    rate: float,
    sharpness: float,
) -> Tensor:
    """[subgroups, classes], to add to log-probabilities: for two classes, a threshold for each subgroup.

    They lower the weighted error plus `penalty` times the mean gap in rates, each class against the rest.
    Decisions are softened to a `sharpness`, so that rates have a gradient.
    """
    scores = probabilities.clamp(min=1e-9).log().T
    positive = torch.nn.functional.one_hot(labels, len(scores)).float().T
    sides = torch.stack([positive, 1 - positive])  # [2, classes, rows]
    rows = sides @ within
    offsets = torch.zeros(within.shape[1], len(scores), requires_grad=True)
    optimiser = torch.optim.Adam([offsets])
    for number in range(steps):
        decided = sides * (sharpness * (scores + offsets.T @ within.T)).softmax(0)
        overall = decided.sum(-1) / sides.sum(-1).clamp(min=1)
        gaps = (decided @ within / rows.clamp(min=1) - overall[..., None])[rows > 0]
        optimiser.param_groups[0]["lr"] = rate * (1 - number / steps)
        optimiser.zero_grad()
        torch.autograd.backward(penalty * gaps.abs().mean() - (decided[0].sum(0) * weights).mean())
        optimiser.step()
    return offsets.detach()
