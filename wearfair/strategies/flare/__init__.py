"""Flare ("Ethical fairness in ubiquitous health sensing without known attributes", arXiv 2603.13373)."""

from typing import Any, ClassVar

from wearfair.model.model import Model
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.fedavg import PLAIN_INPUTS
from wearfair.strategies.flare.adaptation import adapt
from wearfair.strategies.flare.clustering import find_clusters
from wearfair.strategies.flare.pretraining import pretrain
from wearfair.strategies.noise_limits import without_noisy_parts


class Flare(SumStrategy):
    name = "flare"

    def fit(self) -> Model:
        job = without_noisy_parts(self.job)
        pretrained = pretrain(job)
        clustered = find_clusters(job, pretrained)
        return adapt(job, clustered)


class PaperFlare(Flare):
    """The paper's recipe with none of our additions, but still routed without the label."""

    name = "flare-paper"
    published: ClassVar[dict[str, Any]] = {
        **PLAIN_INPUTS,
        "network": {"members": 1},
        "flare": {"acceptance": "cluster", "disjoint_rows": True},
    }
