"""JTT (Liu et al., "Just train twice", 2021): train briefly, then train afresh with more weight on the rows
that the first model got wrong."""

from dataclasses import replace
from typing import Any, ClassVar

from wearfair.model.model import Model
from wearfair.strategies.baselines.shared import Baseline, last_weights
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.strategies.tuning import Fraction, Positive


class JustTrainTwice(Baseline):
    name = "jtt"
    tuning: ClassVar[dict[str, Any]] = {"identification": 0.4, "upweight": 2.0}
    limits: ClassVar[dict[str, Any]] = {"identification": Fraction, "upweight": Positive}

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        [first] = last_weights(self.job, "identification", trunk, Objective(), self.tuning["identification"])
        objective = Objective("upweighted", self.tuning)
        return train_network(self.job, "training", replace(trunk, pretrained=first), objective)
