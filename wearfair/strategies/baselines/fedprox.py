"""FedProx (Li et al., "Federated optimization in heterogeneous networks", 2020): local training is held
near the weights that the round began with."""

from typing import Any, ClassVar

from wearfair.model.model import Model
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.strategies.tuning import NotNegative


class FedProx(Baseline):
    name = "fedprox"
    tuning: ClassVar[dict[str, Any]] = {"mu": 1.0}
    limits: ClassVar[dict[str, Any]] = {"mu": NotNegative}

    def fit(self) -> Model:
        return train_network(self.job, "training", new_trunk(self.job), Objective("proximal", self.tuning))
