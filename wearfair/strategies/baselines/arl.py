"""ARL (Lahoti et al., "Fairness without demographics through adversarially reweighted learning", 2020): a
linear adversary learns from features and label where the loss is high, and weights those rows up."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from wearfair.model.model import Model
from wearfair.model.network import Network
from wearfair.model.trunk import Trunk
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.job import Job
from wearfair.strategies.training import Objective, Trainer, best_model, new_trunk
from wearfair.strategies.tuning import Fraction, Positive
from wearfair.sums.federation import Total
from wearfair.tasks.training import Train


class AdversarialReweighting(Baseline):
    name = "arl"
    tuning: ClassVar[dict[str, Any]] = {"warm_up": 0.25, "speed": 1.0}
    limits: ClassVar[dict[str, Any]] = {"warm_up": Fraction, "speed": Positive}

    def fit(self) -> Model:
        return best_model(AdversarialTrainer(self.job, new_trunk(self.job), self.tuning))


class AdversarialTrainer(Trainer):
    """Each round's sum also carries the two means that normalise the next round's weights."""

    def __init__(self, job: Job, trunk: Trunk, tuning: dict[str, Any]) -> None:
        adversary = Network((trunk.inputs.width + len(job.manifest.classes), 1))
        super().__init__(job, "training", trunk, Objective("adversarial", tuning, adversary))
        self.optimiser.weights[..., trunk.head.size :] = 0
        self.warm_rounds = max(1, tuning["warm_up"] * job.settings.training.rounds)
        self.means = np.ones((1, job.settings.network.members, 2), np.float32)

    def ask(self, task: Train) -> Total:
        options = {**task.objective.options, "warming": self.optimiser.steps < self.warm_rounds}
        objective = replace(task.objective, options=options, arrays={"means": self.means}, figures=2)
        total = super().ask(replace(task, objective=objective))
        self.means = (total.values[..., -2:] / total.participants).astype(np.float32)
        return replace(total, values=total.values[..., :-2])
