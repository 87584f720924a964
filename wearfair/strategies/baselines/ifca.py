"""IFCA (Ghosh et al., "An efficient framework for clustered federated learning", 2020): each participant
trains the cluster's model that has the lowest loss on their rows. Clusters share all but the last layer."""

from typing import Any, ClassVar

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from wearfair.data.delay import KnownLabels
from wearfair.data.samples import Samples
from wearfair.model.baseline_losses import cluster_logits
from wearfair.model.network import Network, forward
from wearfair.strategies.baselines.personalised import Personalised
from wearfair.strategies.baselines.pooled import encoded
from wearfair.strategies.optimiser import ServerOptimiser
from wearfair.strategies.pool import Predictor
from wearfair.strategies.training import Objective
from wearfair.strategies.tuning import Count, NotNegative


class Ifca(Personalised):
    name = "ifca"
    tuning: ClassVar[dict[str, Any]] = {
        **{"clusters": 32, "share": 0.375, "batch": 64, "server_rate": 0.015},
        **{"sharpness": 2.0, "head_start": 0.75, "first_spread": 0.1},
    }
    limits: ClassVar[dict[str, Any]] = {
        "clusters": Count,
        "sharpness": NotNegative,
        "first_spread": NotNegative,
    }

    def predictor(self) -> Predictor:
        model, class_weights = self.fedavg()
        network = model.trunk.network
        latent, classes = network.widths[-2:]
        offsets = Network((latent, self.tuning["clusters"] * classes))
        trainer = self.further_training(model, Objective("best_cluster", auxiliary=offsets))
        start = trainer.optimiser.weights
        # Clusters begin near the shared model, just far enough apart for participants to choose differently.
        start[..., network.size :] *= self.tuning["first_spread"]
        trainer.optimiser = ServerOptimiser(trainer.job.settings.training, start, start)
        list(trainer.rounds())
        clusters = offsets.layers(trainer.optimiser.smoothed[0, :, network.size :])

        def predict(samples: Samples, _: pl.DataFrame | None) -> NDArray[Any]:
            trace = forward(network.layers(model.heads[0]), encoded(model.trunk.inputs, samples)[None])
            logits = torch.cat([trace.logits[None], cluster_logits(trace, clusters)])
            logs = logits.permute(2, 3, 1, 0).log_softmax(1)  # [rows, classes, members, 1 + clusters]
            weights = class_weights[samples.y] * torch.from_numpy(samples.y >= 0)
            fit = logs[np.arange(len(logs)), samples.y] * weights[:, None, None]
            record = torch.from_numpy(KnownLabels(samples, model.manifest.label_delay).total(fit.numpy()))
            record[..., 0] += self.tuning["head_start"]  # of the shared model
            membership = (record * self.tuning["sharpness"]).softmax(2).float()
            return np.asarray((logs.exp() * membership[:, None]).sum(3).mean(2).numpy())

        return predict
