"""GEORGE (Sohoni et al., "No subclass left behind", 2020): cluster each class in the last hidden layer of an
ordinary model, then train afresh by Group DRO over those clusters."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from wearfair.model.model import Model
from wearfair.model.network import forward
from wearfair.strategies.baselines.group_dro import FEWEST_ROWS, GroupDro, train_robustly
from wearfair.strategies.baselines.pooled import pooled_rows
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.strategies.tuning import Count

SAMPLE = 500
"""The rows of a class to which its mixtures are fitted."""


class George(Baseline):
    name = "george"
    needs = "rows"
    tuning: ClassVar[dict[str, Any]] = {
        "most_clusters": 10,
        "components": 2,
        "step": 0.01,
        "fewest_rows": FEWEST_ROWS,
    }
    limits: ClassVar[dict[str, Any]] = {**GroupDro.limits, "most_clusters": Count, "components": Count}

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        ordinary = train_network(self.job, "training", trunk, Objective())
        rows = pooled_rows(self.job, trunk.inputs, "training")
        [hidden] = forward(trunk.network.layers(ordinary.heads[0, :1]), rows.inputs[None]).activations[-1]
        cluster = torch.zeros_like(rows.labels)
        for label in np.unique(rows.labels.numpy()).tolist():
            own = rows.labels == label
            found = subclasses(hidden[own].double().numpy(), self.tuning, self.job.seed("george"))
            cluster[own] = torch.from_numpy(found)
        within = torch.nn.functional.one_hot(cluster).float()
        return train_robustly(self.job, trunk, rows, within, self.tuning)


def subclasses(points: NDArray[np.float64], tuning: Mapping[str, Any], seed: int) -> NDArray[np.int64]:
    """[points]: the Gaussian mixture, on the first principal `components`, with the best mean silhouette."""
    from sklearn.metrics import silhouette_samples
    from sklearn.mixture import GaussianMixture

    drawn = np.random.default_rng(seed).permutation(len(points))[:SAMPLE]
    axes = np.linalg.svd(points[drawn] - points[drawn].mean(0), full_matrices=False).Vh
    plane = points @ axes[: tuning["components"]].T
    most, fewest = tuning["most_clusters"], tuning["fewest_rows"]
    best, cluster = -1.0, np.zeros(len(points), np.int64)
    for components in range(2, min(most, len(points) // fewest, len(drawn) - 1) + 1):
        with warnings.catch_warnings(action="ignore"):  # of repeated points, and of slow convergence
            found = GaussianMixture(components, random_state=seed).fit(plane[drawn]).predict(plane)
        # A cluster that is too small for Group DRO would drop out of training.
        if np.bincount(found, minlength=components).min() < fewest or np.ptp(found[drawn]) == 0:
            continue
        silhouettes = silhouette_samples(plane[drawn], found[drawn])
        score = float(np.mean([silhouettes[found[drawn] == own].mean() for own in np.unique(found[drawn])]))
        if score > best:
            best, cluster = score, found
    return cluster
