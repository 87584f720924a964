"""A ReLU network whose parameters are one flat vector, run for a whole stack of such vectors at once."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wearfair.model.products import product

CACHED_ROWS = 1024
"""So many at a time stay in the processor's cache on their way through an ensemble."""


@dataclass(frozen=True, eq=False)
class Layer:
    weight: Tensor  # [stack, in, out]
    bias: Tensor  # [stack, 1, out]

    def __iter__(self) -> Iterator[Tensor]:
        yield from (self.weight, self.bias)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.weight.requires_grad:  # gradients that are laid out crosswise would cost more than is saved
            return torch.baddbmm(self.bias, inputs, self.weight)
        return product(inputs, self.weight, self.bias)

    def activate(self, inputs: Tensor) -> Tensor:
        return self(inputs).relu_()


class Trace(NamedTuple):
    activations: list[Tensor]  # each layer's input, [stack, rows, in]
    logits: Tensor  # [stack, rows, classes]


@dataclass(frozen=True)
class Network:
    widths: tuple[int, ...]
    """From the inputs to the outputs. Fewer than two make a network of no layers."""

    @property
    def size(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(self.widths))

    def above(self, layers: int) -> "Network":
        """Without its first `layers`. Its parameters are the end of this network's."""
        return Network(self.widths[layers:])

    def layers(self, parameters: Tensor) -> list[Layer]:
        """Views of the start of `parameters` [stack, size or more]."""
        layers, start = [], 0
        for fan_in, fan_out in itertools.pairwise(self.widths):
            block = parameters[:, start : (start := start + (fan_in + 1) * fan_out)]
            block = block.view(-1, fan_in + 1, fan_out)
            layers.append(Layer(block[:, :-1], block[:, -1:]))
        return layers

    def initial(self, stack: int, generator: torch.Generator) -> Tensor:
        """[stack, size]: random weights of variance 1 / fan-in, and no bias."""
        parameters = torch.zeros(stack, self.size)
        for weight, _ in self.layers(parameters):
            weight.copy_(torch.randn(weight.shape, generator=generator) / weight.shape[1] ** 0.5)
        return parameters


def forward(layers: Sequence[Layer], inputs: Tensor) -> Trace:
    """Run `inputs` [stack or 1, rows, width] through each network of the stack."""
    activations = [inputs.expand(layers[-1].weight.shape[0], -1, -1)]
    for layer in layers[:-1]:
        activations.append(layer.activate(activations[-1]))
    return Trace(activations, layers[-1](activations[-1]))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """[stack, rows], from `logits` [stack, rows, classes] and `labels` [stack, rows]."""
    # With classes in the middle, the softmax is vectorised over rows and not over a handful of classes.
    return -logits.mT.log_softmax(1).gather(1, labels[:, None])[:, 0]
