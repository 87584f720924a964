"""Reckoner (Ni et al., "Fairness without sensitive attributes via knowledge sharing", 2024).

A logistic regression splits the rows by its confidence, and each part starts a network. The confident one is
then trained on all rows under learnt noise, while it takes in a little of the other's weights.
"""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from wearfair.model.model import Model
from wearfair.model.network import Network
from wearfair.model.trunk import Trunk
from wearfair.strategies.baselines.shared import Baseline, last_weights
from wearfair.strategies.job import Job
from wearfair.strategies.training import Objective, Trainer, best_model, new_trunk
from wearfair.strategies.tuning import Count, Fraction
from wearfair.sums.federation import Total
from wearfair.tasks.training import Train


class Reckoner(Baseline):
    name = "reckoner"
    tuning: ClassVar[dict[str, Any]] = {
        "threshold": 0.6,
        "sharing": 0.01,
        "first_share": 0.1,
        "imitation_steps": 3,
        "noise_rank": 16,
    }
    limits: ClassVar[dict[str, Any]] = {
        **dict.fromkeys(("threshold", "sharing", "first_share"), Fraction),
        **dict.fromkeys(("imitation_steps", "noise_rank"), Count),
    }

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        return best_model(Refinement(self.job, trunk, *self.identify(trunk), self.tuning))

    def identify(self, trunk: Trunk) -> tuple[Tensor, Tensor]:
        """The first weights of the high-confidence network, and of the low-confidence one."""
        linear = Trunk(trunk.inputs, Network((trunk.inputs.width, len(self.job.manifest.classes))), 0)
        arrays = {"identifier": last_weights(self.job, "identification", linear, Objective()).numpy()}

        def start(stage: str, confident: bool) -> Tensor:
            objective = Objective("by_confidence", {**self.tuning, "confident": confident}, arrays=arrays)
            return last_weights(self.job, stage, trunk, objective, self.tuning["first_share"])

        return start("high confidence", True), start("low confidence", False)


class Refinement(Trainer):
    def __init__(self, job: Job, trunk: Trunk, high: Tensor, low: Tensor, tuning: dict[str, Any]) -> None:
        noise = Network((tuning["noise_rank"], trunk.inputs.width))
        super().__init__(job, "training", trunk, Objective("noised", auxiliary=noise), high)
        self.optimiser.anchor = 0.0
        self.low, self.sharing = low, tuning["sharing"] * job.settings.training.local_steps
        self.imitation_steps = tuning["imitation_steps"]

    def ask(self, task: Train) -> Total:
        """The low-confidence network imitates the other for a few steps, is blended in, and rolls back."""
        high = self.optimiser.weights[..., : self.trunk.head.size]
        imitation = Objective("imitation", arrays={"teacher": high.numpy()})
        learnt = super().ask(
            replace(task, parameters=self.low.numpy(), objective=imitation, local_steps=self.imitation_steps)
        )
        change = torch.from_numpy(learnt.values[..., :-1] / learnt.participants).float()
        high.lerp_(self.low + change, self.sharing)
        return super().ask(replace(task, parameters=self.optimiser.weights.numpy()))
