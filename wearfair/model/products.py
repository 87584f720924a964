"""Matrix products, laid out so that the processor's vector units are filled."""

import torch
from torch import Tensor

NARROW = 16
"""A product of fewer columns takes a third of the time if it is worked out as its transpose."""


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left` [stack, rows, inner] times `right` [stack, inner, columns], plus any `bias`."""
    if right.shape[2] < NARROW <= left.shape[1]:
        return product(right.mT, left.mT, None if bias is None else bias.mT).mT
    return left.bmm(right) if bias is None else torch.baddbmm(bias, left, right)
