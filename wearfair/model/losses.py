"""The losses that participants train on. A task names one; no code ever travels."""

from collections.abc import Callable

from torch import Tensor

from wearfair.model.baseline_losses import BASELINE_LOSSES
from wearfair.model.fisher import fisher
from wearfair.model.network import cross_entropy, forward
from wearfair.model.registry import Registry
from wearfair.model.step import Batch

Loss = Callable[[Batch], Tensor]
"""Gives [stack, rows]. Class weights are applied afterwards."""


def plain(batch: Batch) -> Tensor:
    return batch.cross_entropy


def pretraining(batch: Batch) -> Tensor:
    """α·MSE(x, d(z)) + (1−α)·[(1−β)·CE + β·1{ŷ=y}·F], where x is the features' scores."""
    alpha = float(batch.options["alpha"])
    rebuilt = forward(batch.auxiliary, batch.trace.activations[batch.options["encoder_depth"]]).logits
    error = (rebuilt - batch.trace.activations[0][..., : rebuilt.shape[-1]]).square().mean(-1)
    return error * alpha + _penalised(batch, batch.cross_entropy) * (1 - alpha)


def adaptation(batch: Batch) -> Tensor:
    """(1−β)·CE + β·1{ŷ=y}·F + λ·max(0, CE − CE of the pretrained model)."""
    loss = batch.cross_entropy
    harm = (loss - cross_entropy(batch.pretrained, batch.labels)).relu()
    return _penalised(batch, loss) + float(batch.options["lambda"]) * harm


def _penalised(batch: Batch, loss: Tensor) -> Tensor:
    beta = float(batch.options["beta"])
    if not beta:
        return loss
    correct = batch.trace.logits.detach().argmax(-1) == batch.labels
    return (1 - beta) * loss + beta * correct * fisher(batch.layers, batch.trace, batch.labels)


LOSSES = Registry[Loss](
    "loss",
    "wearfair.losses",
    {"plain": plain, "pretraining": pretraining, "adaptation": adaptation, **BASELINE_LOSSES},
)
