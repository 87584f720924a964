"""The Fisher penalty."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from wearfair.model.encoder_network import EncoderLayer
from wearfair.model.network import Layer, Trace
from wearfair.model.products import product


def fisher(layers: Sequence[Layer], trace: Trace, labels: Tensor) -> Tensor:
    """[stack, rows]: the top eigenvalue of each row's empirical Fisher matrix, for `labels` [stack, rows].

    That matrix is g gᵀ, with g the gradient of the row's cross-entropy, so the eigenvalue is ‖g‖². The error
    is passed back by hand, which keeps it differentiable, and each layer gives its part of the sum.
    """
    classes = torch.arange(trace.logits.shape[-1], device=labels.device)
    error = (trace.logits.mT.softmax(1) - (labels[:, None] == classes[:, None]).to(trace.logits.dtype)).mT
    first = int(isinstance(encoder := layers[0], EncoderLayer))
    penalty, error = _of_dense(
        error, *trace.activations[first:], *(each.weight for each in layers[first + 1 :])
    )
    if isinstance(encoder, EncoderLayer):
        return penalty + encoder.squared_gradients(trace.activations[0], error.bmm(layers[1].weight.mT))
    return penalty


class _Dense(torch.autograd.Function):
    """From the error in the logits, each dense layer's inputs, and the weights of all but the lowest.

    A row's gradient in a layer is the outer product of the inputs, with a 1 for the bias, and the error. So
    its squared norm is the product of theirs, and none is formed. Gives the sum, and the lowest error.
    """

    @staticmethod
    def forward(context: Any, error: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weights = given[: len(given) // 2 + 1], given[len(given) // 2 + 1 :]
        errors, passes = [error], list[Tensor]()
        for weight, below in zip(weights[::-1], inputs[::-1], strict=False):
            passes.insert(0, below.sign())  # 1 where a ReLU passes the error back, and else 0
            errors.insert(0, errors[0].bmm(weight.mT).mul_(passes[0]))
        squares = [(each * each).sum(-1) for each in (*inputs, *errors)]
        norms = torch.stack(squares).view(2, len(inputs), *error.shape[:2])
        norms[0] += 1
        context.set_materialize_grads(False)
        context.save_for_backward(norms, *inputs, *errors, *weights, *passes)
        return (norms[0] * norms[1]).sum(0), errors[0]

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor, lowest: Tensor | None) -> Any:
        norms, *saved = context.saved_tensors
        inputs, errors, weights, passes = (
            saved[: (depth := norms.shape[1])],
            saved[depth : 2 * depth],
            saved[2 * depth : 3 * depth - 1],
            saved[3 * depth - 1 :],
        )
        by_error, by_input = (part.unbind() for part in (norms * (gradient + gradient))[..., None])
        back, of_weights = errors[0] * by_error[0], []
        if lowest is not None:
            back += lowest
        for place, weight in enumerate(weights):
            if place or lowest is not None:  # or else it is zero already where nothing passes
                back.mul_(passes[place])
            of_weights.append(product(back.mT, errors[place + 1]))
            back = product(back, weight).addcmul_(errors[place + 1], by_error[place + 1])
        wanted = zip(inputs, by_input, context.needs_input_grad[1:], strict=False)
        return back, *(each * factor if needed else None for each, factor, needed in wanted), *of_weights


_of_dense: Callable[..., tuple[Tensor, Tensor]] = _Dense.apply
