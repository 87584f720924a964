"""FedAvg with local fine-tuning (Wang et al., "Federated evaluation of on-device personalization", 2019):
each wearer goes on training the whole shared model on their own rows."""

from typing import Any, ClassVar

from wearfair.strategies.baselines.personalised import Personalised, fine_tuned
from wearfair.strategies.pool import Predictor


class FineTuning(Personalised):
    name = "fine-tuning"
    tuning: ClassVar[dict[str, Any]] = {"rate": 0.03, "halving": 20, "recency": 16, "replay": 16}

    def predictor(self) -> Predictor:
        model, class_weights = self.fedavg()
        return lambda samples, _: fine_tuned(model, class_weights, samples, self.tuning)
