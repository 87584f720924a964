"""q-FFL (Li et al., "Fair resource allocation in federated learning", 2020): a participant weighs their own
loss to the power q. The shared optimiser sets the step, in place of the paper's Lipschitz estimate."""

from typing import Any, ClassVar

from wearfair.model.model import Model
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.strategies.tuning import NotNegative


class QFair(Baseline):
    name = "qffl"
    tuning: ClassVar[dict[str, Any]] = {"q": 1.0}
    limits: ClassVar[dict[str, Any]] = {"q": NotNegative}

    def fit(self) -> Model:
        return train_network(self.job, "training", new_trunk(self.job), Objective("q_fair", self.tuning))
