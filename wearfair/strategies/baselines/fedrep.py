"""FedRep (Collins et al., "Exploiting shared representations for personalized federated learning", 2021):
the last layer is each wearer's own, and the layers beneath are trained to serve such last layers."""

from dataclasses import replace
from typing import Any, ClassVar

from wearfair.strategies.baselines.personalised import Personalised, fine_tuned
from wearfair.strategies.pool import Predictor
from wearfair.strategies.training import Objective
from wearfair.strategies.tuning import Count, Positive


class FedRep(Personalised):
    name = "fedrep"
    tuning: ClassVar[dict[str, Any]] = {
        **{"share": 0.125, "batch": 64, "server_rate": 0.002, "head_steps": 3, "head_rate": 0.1},
        **{"rate": 0.1, "halving": 100, "recency": 2, "replay": 16, "lambda": 0.5},
    }
    limits: ClassVar[dict[str, Any]] = {"head_steps": Count, "head_rate": Positive}

    def predictor(self) -> Predictor:
        fedavg, class_weights = self.fedavg()
        trainer = self.further_training(fedavg, Objective("under_own_head", self.tuning))
        list(trainer.rounds())
        model = replace(fedavg, heads=trainer.heads)
        return lambda samples, _: fine_tuned(model, class_weights, samples, self.tuning, last_layer_only=True)
