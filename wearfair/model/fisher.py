"""The Fisher penalty."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wearfair.model.network import Layer, Trace
from wearfair.model.products import times_transpose


def fisher(layers: Sequence[Layer], trace: Trace, labels: Tensor) -> Tensor:
    """[stack, rows]: the top eigenvalue of each row's empirical Fisher matrix, for `labels` [stack, rows].

    That matrix is g gᵀ, with g the gradient of the row's cross-entropy, so the eigenvalue is ‖g‖². The error
    is passed back by hand, which keeps it differentiable, and each layer gives its part of the sum.
    """
    classes = torch.arange(trace.logits.shape[-1], device=labels.device)
    error = (trace.logits.mT.softmax(1) - (labels[:, None] == classes[:, None]).to(trace.logits.dtype)).mT
    penalty = layers[-1].squared_gradients(trace.activations[-1], error)
    for depth in range(len(layers) - 1, 0, -1):
        error, below = times_transpose(error, layers[depth].weight), layers[depth - 1]
        if below.rectified:  # a ReLU's output has the sign 1 where it passes the error back, and else 0
            error = error * trace.activations[depth].detach().sign()
        penalty = penalty + below.squared_gradients(trace.activations[depth - 1], error)
    return penalty
