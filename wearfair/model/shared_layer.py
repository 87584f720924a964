"""A first layer that participants train without each holding a copy of it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from wearfair.model.network import Layer, Network


def saves_work(network: Network, rows: int) -> bool:
    """Whether products among a participant's `rows`, over all local steps, cost less than their copy."""
    fan_in, fan_out, *above = network.widths
    return type(network) is Network and bool(above) and rows * (fan_in + fan_out) < 1.5 * fan_in * fan_out


@dataclass(frozen=True, eq=False)
class SharedLayer(Layer):
    """Its weight is [networks, in, out], for a stack in which each network's participants lie together.

    A step of SGD adds xᵀm to a participant's weights W, for the batch x and a move m of its outputs. So a
    later batch z gives zW + (zxᵀ)m, and the sum of everyone's changes is one product. The bias is the weight
    of an input that is always 1.
    """

    inputs: list[Tensor] = field(default_factory=list)
    """For each step so far, [stack, rows, in]."""
    outputs: list[Tensor] = field(default_factory=list)
    """The step under way takes its gradient in the last of these."""
    moves: list[Tensor] = field(default_factory=list)

    def activate(self, inputs: Tensor) -> Tensor:
        outputs = self(inputs.view(len(self.weight), -1, inputs.shape[2])).view(*inputs.shape[:2], -1)
        for earlier, move in zip(self.inputs, self.moves, strict=True):
            outputs.baddbmm_(_products(inputs, earlier), move)
        self.inputs.append(inputs)
        self.outputs.append(outputs.requires_grad_())
        return outputs.relu()

    def gradient_norm(self, error: Tensor) -> Tensor:
        """[stack], for the gradient `error` in the last outputs."""
        squares = _products(self.inputs[-1], self.inputs[-1]).mul_(error.bmm(error.mT))
        return squares.sum((1, 2)).clamp_(min=0).sqrt_()

    def changes(self, weights: Tensor, parts: int) -> Tensor:
        """[parts, size]: the changes times `weights` [stack], added up within equal parts of the stack."""
        fan_in, fan_out = self.weight.shape[1:]
        total = weights.new_zeros(parts, fan_in + 1, fan_out)
        for inputs, move in zip(self.inputs, self.moves, strict=True):
            weighted = (move * weights[:, None, None]).view(parts, -1, fan_out)
            total[:, :-1] += inputs.view(parts, -1, fan_in).mT.bmm(weighted)
            total[:, -1] += weighted.sum(1)
        return total.flatten(1)


def _products(left: Tensor, right: Tensor) -> Tensor:
    return torch.bmm(left, right.mT).add_(1)
