"""Knowledge distillation (Chai, Jang and Wang, "Fairness without demographics through knowledge
distillation", 2022): a student learns from the labels and from an overfitted teacher's soft labels."""

from dataclasses import replace
from typing import Any, ClassVar

from wearfair.model.model import Model
from wearfair.strategies.baselines.shared import Baseline, last_weights
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.strategies.tuning import Fraction, Positive


class Distillation(Baseline):
    name = "distillation"
    tuning: ClassVar[dict[str, Any]] = {"alpha": 0.5, "temperature": 2.0}
    limits: ClassVar[dict[str, Any]] = {"alpha": Fraction, "temperature": Positive}

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        overfitting = replace(self.job, settings=self.job.settings.but(training={"weight_decay": 0.0}))
        [teacher] = last_weights(overfitting, "teacher", trunk, Objective())
        objective = Objective("distillation", self.tuning)
        return train_network(self.job, "training", replace(trunk, pretrained=teacher), objective)
