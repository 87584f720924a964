"""The controls: shuffled rows, no history, and routing by the true label. None is part of the product."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from wearfair.client.node import Node
from wearfair.model.fisher import fisher
from wearfair.model.network import cross_entropy, forward
from wearfair.simulation.grid import LocalGrid
from wearfair.strategies.baselines.pooled import encoded
from wearfair.strategies.baselines.shared import Unsaveable
from wearfair.strategies.flare import Flare, PaperFlare
from wearfair.strategies.flare.adaptation import adapt
from wearfair.strategies.flare.clustering import find_clusters
from wearfair.strategies.flare.pretraining import pretrain
from wearfair.sums.federation import Federation
from wearfair.tasks.group import Group


def shuffled(cohort):
    """The cohort with each participant's rows in a random order of time."""
    samples = cohort.samples
    order = np.lexsort([np.random.default_rng(0).random(len(samples.x)), samples.owner])
    return replace(cohort, samples=replace(samples, order=order))


class Alone(Flare):
    """Flare, with each held-out row predicted as if it were a new participant's first."""

    name = "alone"

    def predictor(self):
        predict = super().predictor()

        def alone(samples, attributes):
            each = np.arange(len(samples.x))
            return predict(
                replace(samples, participants=tuple(map(str, each)), owner=each, order=each), attributes
            )

        return alone


class Leak(Unsaveable):
    """A LEAK, not a method: Flare with CE and Fisher taken for the true label, even of held-out rows."""

    name = "leak"
    needs = "rows"
    unsaveable = "it reads the label that it predicts"
    published: ClassVar = {}

    def predictor(self):
        job = self.job
        trunk = find_clusters(job, pretrain(job))
        node = LeakyNode(job.pool.samples, job.pool.roles)
        node.trunk = trunk
        leaky = Federation(LocalGrid([node]), job.federation.rules)
        model = adapt(replace(job, federation=leaky, _known={}), trunk)

        def predict(samples, _):
            inputs = encoded(trunk.inputs, samples)
            footing = leaked(trunk.footing(inputs), trunk, inputs, torch.tensor(samples.y))
            return trunk.probabilities(model.heads, footing.hidden, trunk.route(footing.descriptors)).numpy()

        return predict


class PaperLeak(Leak):
    name = "paper-leak"
    published = PaperFlare.published


class LeakyNode(Node):
    def group(self, role):
        if role not in self._groups:
            self._groups[role] = group = LeakyGroup(self, role)
            group.trunk = self.trunk
            group.inputs = encoded(self.trunk.inputs, self.samples, training=role == "training")[group.rows]
        return self._groups[role]


class LeakyGroup(Group):
    def remember(self, name, key, compute):
        def leak():
            return leaked(compute(), self.trunk, self.inputs, self.labels)

        return super().remember(name, key, leak if name == "footing" else compute)


def leaked(footing, trunk, inputs, labels):
    """`footing`, with the last two descriptors taken for `labels` in place of the predicted ones."""
    layers = trunk.network.layers(trunk.pretrained)
    trace, labels = forward(layers, inputs[None]), labels.clamp(min=0).expand(len(trunk.pretrained), -1)
    footing.descriptors[:, -2] = cross_entropy(trace.logits, labels).mean(0)
    footing.descriptors[:, -1] = fisher(layers, trace, labels).mean(0).log1p()
    return footing
