"""Products in the Fisher penalty, with gradients that take fewer passes over memory than PyTorch's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class _SquaredNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        context.save_for_backward(vectors)
        return (vectors * vectors).sum(-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return context.saved_tensors[0] * (2 * gradient)[..., None]


class _TimesTranspose(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(rows, weight)
        return rows.bmm(weight.mT)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        """The weight's gradient is laid out as the weight is, and not as its transpose."""
        rows, weight = context.saved_tensors
        return gradient.bmm(weight), gradient.mT.bmm(rows)


squared_norm: Callable[[Tensor], Tensor] = _SquaredNorm.apply
times_transpose: Callable[[Tensor, Tensor], Tensor] = _TimesTranspose.apply
