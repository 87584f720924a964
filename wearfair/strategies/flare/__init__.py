"""Flare ("Ethical fairness in ubiquitous health sensing without known attributes", arXiv 2603.13373)."""

from typing import Any, ClassVar

from wearfair.model.model import Model
from wearfair.model.trunk import Trunk
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.fedavg import PLAIN_INPUTS, FedAvg
from wearfair.strategies.flare.adaptation import adapt
from wearfair.strategies.flare.clustering import find_clusters
from wearfair.strategies.flare.mixing import mixed
from wearfair.strategies.flare.pretraining import pretrain
from wearfair.strategies.flare.wearers import learn_wearers
from wearfair.strategies.noise_limits import without_noisy_parts


class Flare(SumStrategy):
    name = "flare"
    holds_baseline = True

    def fit(self) -> Model:
        job, together = without_noisy_parts(self.job), self.job.federation.together
        baseline, trunk = together(FedAvg(self.job).fit, lambda: pretrain(job))
        network = Trunk(trunk.inputs, trunk.network, trunk.encoder_depth)
        pretrained = Model(job.manifest, network, trunk.pretrained[None])
        if job.manifest.label_delay:
            return learn_wearers(job, mixed(job, pretrained, baseline))
        mixture, adapted = together(
            lambda: mixed(job, pretrained, baseline), lambda: adapt(job, find_clusters(job, trunk))
        )
        return Model(job.manifest, adapted.trunk, adapted.heads, baseline, mixture.share)


class PaperFlare(Flare):
    """The paper's recipe with none of our additions, but still routed without the label."""

    name = "flare-paper"
    holds_baseline = False
    published: ClassVar[dict[str, Any]] = {
        **PLAIN_INPUTS,
        "network": {"members": 1},
        "flare": {"acceptance": "cluster", "disjoint_rows": True},
    }

    def fit(self) -> Model:
        job = without_noisy_parts(self.job)
        return adapt(job, find_clusters(job, pretrain(job)))
