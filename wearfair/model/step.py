"""One step of SGD for a whole stack of networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vector_norm

from wearfair.model.network import Layer, Trace, cross_entropy
from wearfair.model.shared_layer import SharedLayer

GRADIENT_CAP = 5.0


@dataclass(frozen=True)
class Batch:
    """One local step of a stack of networks: one for each cluster, ensemble member and participant."""

    layers: list[Layer]
    auxiliary: list[Layer]
    """A second network that is trained alongside and then dropped, such as the decoder."""
    trace: Trace
    labels: Tensor  # [stack, rows]
    pretrained: Tensor  # [stack, rows, classes], the pretrained model's logits, if there is one
    options: Mapping[str, Any]
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    figures: list[Tensor] = field(default_factory=list)
    """Each [stack]. What a loss appends here is averaged over participants along with their updates."""

    @property
    def cross_entropy(self) -> Tensor:
        return cross_entropy(self.trace.logits, self.labels)


def trainable(layers: Sequence[Layer]) -> list[Layer]:
    return [
        replace(
            layer, weight=layer.weight.detach().requires_grad_(), bias=layer.bias.detach().requires_grad_()
        )
        for layer in layers
    ]


def step(leaves: Sequence[Tensor], loss: Tensor, rate: float, shared: SharedLayer | None = None) -> Tensor:
    """Move `leaves` down the gradient of `loss` [stack]. Gives the loss, or NaN where that isn't finite."""
    gradients = list(torch.autograd.grad(loss.sum(), [*leaves, *(shared.outputs[-1:] if shared else ())]))
    with torch.no_grad():
        norms = [vector_norm(gradient.flatten(1), dim=1) for gradient in gradients[: len(leaves)]]
        norms += [shared.gradient_norm(gradients[-1])] if shared else []
        norm = vector_norm(torch.stack(norms, 1), dim=1)
        rates = (GRADIENT_CAP / norm).clamp_(max=1).mul_(-rate).view(-1, 1, 1)
        if shared:
            shared.moves.append(gradients.pop().mul_(rates))
        torch._foreach_addcmul_(list(leaves), gradients, [rates] * len(leaves))
        return loss.add(norm, alpha=0)
