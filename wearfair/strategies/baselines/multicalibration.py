"""Multicalibration (Hébert-Johnson et al., "Multicalibration: calibration for the (computationally-
identifiable) masses", 2018), over Flare's clusters: after FedAvg, wherever the rows of one cluster and one
range of probability are miscalibrated, their probabilities are shifted, until none are."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.data.samples import Samples
from wearfair.strategies.baselines.pooled import class_weights, encoded, pooled_rows
from wearfair.strategies.baselines.shared import Unsaveable
from wearfair.strategies.flare.clustering import find_clusters
from wearfair.strategies.pool import Predictor
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.strategies.tuning import Count, NotNegative


class Multicalibration(Unsaveable):
    name = "multicalibration"
    needs = "rows"
    unsaveable = "its table of corrections has no place in a model's files"
    tuning: ClassVar[dict[str, Any]] = {"tolerance": 0.1, "bins": 10, "most_passes": 20, "fewest_rows": 25}
    limits: ClassVar[dict[str, Any]] = {
        "tolerance": NotNegative,
        **dict.fromkeys(("bins", "most_passes", "fewest_rows"), Count),
    }

    def predictor(self) -> Predictor:
        job = self.job
        model = train_network(job, "training", new_trunk(job), Objective())
        trunk = find_clusters(job, replace(model.trunk, pretrained=model.heads[0]))
        model = replace(model, trunk=trunk, heads=model.heads.expand(trunk.clusters, -1, -1))
        rows = pooled_rows(job, trunk.inputs, "training", "validation")
        # Calibrating under the class weights keeps what those did for macro F1.
        weights = class_weights(job, rows.labels)
        patches = fit_patches(*model.forward(rows.inputs), rows.labels, weights, **self.tuning)

        def predict(samples: Samples, _: pl.DataFrame | None) -> NDArray[Any]:
            return patched(
                *model.forward(encoded(trunk.inputs, samples)), patches, self.tuning["bins"]
            ).numpy()

        return predict


def fit_patches(
    probabilities: Tensor,
    cluster: Tensor,
    labels: Tensor,
    weights: Tensor,
    *,
    tolerance: float,
    bins: int,
    most_passes: int,
    fewest_rows: int,
) -> list[Tensor]:
    """For each pass, the shift [clusters × bins, classes] of each cell."""
    truth = torch.nn.functional.one_hot(labels, probabilities.shape[1])
    empty, patches = torch.zeros((int(cluster.max()) + 1) * bins, truth.shape[1]), []
    for _ in range(most_passes):
        cell = _cells(probabilities, cluster, bins)
        rows, mass, error = (
            empty.scatter_add(0, cell, values.expand_as(cell))
            for values in (torch.ones(1, 1), weights[:, None], weights[:, None] * (truth - probabilities))
        )
        patch = torch.where((rows >= fewest_rows) & (error.abs() > tolerance * mass), error / mass, 0)
        if not patch.any():
            break
        patches.append(patch)
        probabilities = patched(probabilities, cluster, [patch], bins)
    return patches


def patched(probabilities: Tensor, cluster: Tensor, patches: Iterable[Tensor], bins: int) -> Tensor:
    for patch in patches:
        probabilities = (probabilities + patch.gather(0, _cells(probabilities, cluster, bins))).clamp(1e-6, 1)
        probabilities = probabilities / probabilities.sum(1, keepdim=True)
    return probabilities


def _cells(probabilities: Tensor, cluster: Tensor, bins: int) -> Tensor:
    return cluster[:, None] * bins + (probabilities * bins).long().clamp(max=bins - 1)
