"""The server's step: from the participants' mean change to new weights."""

import torch
from torch import Tensor

from wearfair.settings import TrainingSettings


class ServerOptimiser:
    """Plain averaging, or FedAdam (Reddi et al., "Adaptive federated optimization", 2021) with weight decay.

    Adam's rate falls to zero over the second half of the rounds. Weights decay towards `anchor`.
    """

    def __init__(self, settings: TrainingSettings, weights: Tensor, anchor: Tensor | float = 0.0) -> None:
        self.settings, self.anchor = settings, anchor
        self.weights = weights.clone()  # [clusters, members, size]
        self.smoothed = weights.clone()
        self.steps = 0
        self._mean, self._square = torch.zeros_like(weights), torch.zeros_like(weights)

    def step(self, change: Tensor) -> None:
        """A cluster whose `change` is all zero had no rows in the round, and stays as it was."""
        self.steps += 1
        moved = change.flatten(1).any(1).float()[:, None, None]
        self.weights += change if self.settings.server == "average" else moved * self._adam(change)
        self.smoothed.lerp_(self.weights, moved * max(1 - self.settings.smoothing, 1 / self.steps))

    def _adam(self, change: Tensor) -> Tensor:
        settings = self.settings
        mean = self._mean.lerp_(change, 0.1) / (1 - 0.9**self.steps)
        square = self._square.lerp_(change.square(), 0.01) / (1 - 0.99**self.steps)
        rate = settings.server_rate * min(1, 2 * (1 - (self.steps - 1) / settings.rounds))
        return rate * (mean / (square.sqrt() + 1e-5) - settings.weight_decay * (self.weights - self.anchor))
