"""What the methods that use a wearer's known labels have in common."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from wearfair.data.delay import KnownLabels
from wearfair.data.samples import Samples
from wearfair.model.model import Model
from wearfair.model.network import Network, cross_entropy, forward
from wearfair.model.step import step, trainable
from wearfair.strategies.baselines.pooled import encoded
from wearfair.strategies.baselines.shared import Unsaveable
from wearfair.strategies.training import Objective, Trainer, best_model, new_trunk
from wearfair.strategies.tuning import NotNegative, Positive

ROWS_AT_ONCE = 256
"""Each row that is predicted holds a copy of its wearer's networks."""


class Personalised(Unsaveable):
    """A method that needs a label delay."""

    unsaveable = "each wearer ends with a model of their own"
    needs_delay = True
    limits: ClassVar[dict[str, Any]] = {
        **dict.fromkeys(("rate", "lambda", "share"), NotNegative),
        **dict.fromkeys(("halving", "recency", "server_rate"), Positive),
        **dict.fromkeys(("replay", "batch"), Annotated[int, Field(ge=1, le=4096)]),
    }

    def fedavg(self) -> tuple[Model, Tensor]:
        """The baseline's model, and the weight [classes] that its training gave to each class."""
        trainer = Trainer(self.job, "training", new_trunk(self.job), Objective())
        return best_model(trainer), torch.from_numpy(trainer.class_weights)

    def further_training(self, model: Model, objective: Objective) -> Trainer:
        """From `model`, for a `share` of the usual rounds and with the method's `batch` and `server_rate`."""
        settings = self.job.settings
        changes = {name: self.tuning[name] for name in ("batch", "server_rate")}
        changes["rounds"] = max(1, round(self.tuning["share"] * settings.training.rounds))
        job = replace(self.job, settings=settings.but(training=changes))
        return Trainer(job, "personalisation", model.trunk, objective, model.heads)


def fine_tuned(
    model: Model,
    class_weights: Tensor,
    samples: Samples,
    tuning: Mapping[str, Any],
    *,
    last_layer_only: bool = False,
) -> NDArray[np.float32]:
    """Probabilities [rows, classes], each from the wearer's own copy of `model` as it stands at that time.

    For each label that becomes known, the copy takes one step of SGD on `replay` of the rows known so far.
    The `rate` has fallen to half after `halving` labels. A `recency` of 1 replays all those rows alike, and
    more favours the newer. `lambda` pulls the copy back towards `model`.
    """
    [heads], whole = model.heads, model.trunk.network
    frozen = len(whole.widths) - 2 if last_layer_only else 0
    trace = forward(whole.layers(heads), encoded(model.trunk.inputs, samples)[None])
    hidden, network = trace.activations[frozen].transpose(0, 1), whole.above(frozen)
    shared = heads[:, -network.size :]

    known = KnownLabels(samples, model.manifest.label_delay).count
    labelled = samples.order[samples.y[samples.order] >= 0]
    most = np.zeros(len(samples.participants), np.int64)
    np.maximum.at(most, samples.owner, known)
    # Those with the most labels come first, so the wearers who are still learning are a slice of the stack.
    wearers = np.argsort(-most)
    first, place = np.searchsorted(samples.owner[labelled], wearers), wearers.argsort()[samples.owner]
    own, labels = shared.repeat(len(wearers), 1, 1), torch.from_numpy(samples.y)

    probabilities = torch.empty(len(known), whole.widths[-1])
    queue, random, replay = known.argsort(), np.random.default_rng(0), tuning["replay"]
    for count, (start, stop) in enumerate(pairwise([0, *np.bincount(known).cumsum()])):
        if count:
            learning, rate = own[: np.sum(most >= count)], tuning["rate"] / (1 + count / tuning["halving"])
            shares = ((np.arange(replay) + random.random()) / replay) ** (1 / tuning["recency"])
            rows = labelled[first[: len(learning), None] + (shares * count).astype(np.int64)]
            _learn(network, learning, hidden[rows], labels[rows], class_weights, rate)
            # The penalty's exact step, which unlike its gradient can't overshoot.
            learning.lerp_(shared, 1 - 1 / (1 + rate * tuning.get("lambda", 0)))
        for begin in range(start, stop, ROWS_AT_ONCE):
            rows = queue[begin : min(begin + ROWS_AT_ONCE, stop)]
            probabilities[rows] = _predict(network, own[place[rows]], hidden[rows])
    return probabilities.numpy()


def _learn(
    network: Network, weights: Tensor, inputs: Tensor, labels: Tensor, class_weights: Tensor, rate: float
) -> None:
    """A step in place on `weights` [wearers, members, size], for `inputs` [wearers, rows, members, width]."""
    layers = trainable(network.layers(weights.flatten(0, 1)))
    truth = labels.repeat_interleave(weights.shape[1], 0)
    loss = cross_entropy(forward(layers, inputs.transpose(1, 2).flatten(0, 1)).logits, truth)
    step([leaf for layer in layers for leaf in layer], (loss * class_weights[truth]).mean(1), rate)


def _predict(network: Network, weights: Tensor, inputs: Tensor) -> Tensor:
    """[rows, classes], from `weights` [rows, members, size] and `inputs` [rows, members, width]."""
    logits = forward(network.layers(weights.flatten(0, 1)), inputs.flatten(0, 1)[:, None]).logits
    return logits.view(*weights.shape[:2], -1).softmax(2).mean(1)
