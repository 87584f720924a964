"""Participants' copies of some networks, while they train them."""

import torch
from torch import Tensor

from wearfair.model.network import Network
from wearfair.model.shared_layer import SharedLayer
from wearfair.model.step import step, trainable


class Stack:
    """The copies of each network lie together, so [stack] is [networks, people]."""

    def __init__(
        self, head: Network, auxiliary: Network, start: Tensor, people: int, *, shares: bool
    ) -> None:
        """From `start` [networks, size]. A stack that `shares` its first layer has no copies of that."""
        self._shared = SharedLayer(*head.layers(start)[0]) if shares else None
        copied = head.above(shares)
        self._start = start[:, None, head.size - copied.size :]
        self._copies = self._start.repeat(1, people, 1)
        flat = self._copies.flatten(0, 1)
        own, self.auxiliary = (
            trainable(copied.layers(flat)),
            trainable(auxiliary.layers(flat[:, copied.size :])),
        )
        self._leaves = [leaf for layer in own + self.auxiliary for leaf in layer]
        self.layers = [self._shared, *own] if self._shared else own

    def step(self, loss: Tensor, rate: float) -> Tensor:
        return step(self._leaves, loss, rate, self._shared)

    def finish(self, figures: Tensor, sound: Tensor, weights: Tensor, *, added: bool) -> Tensor:
        """[networks, people or 1, size + figures]: each copy's change and `figures`, times its weight.

        `sound` and `weights` are [stack]. A copy that isn't sound has no change.
        """
        changes = self._copies.sub_(self._start)
        networks, people, _ = changes.shape
        if not sound.all():
            for part in (changes.flatten(0, 1), *(self._shared.moves if self._shared else ())):
                part[~sound] = 0
        by_network = weights.view(networks, people, 1)
        parts = [
            by_network.mT.bmm(part) if added else part * by_network
            for part in (changes, figures.view(networks, people, -1))
        ]
        if self._shared:
            first = self._shared.changes(weights, networks if added else len(weights))
            parts.insert(0, first.view(networks, -1, first.shape[1]))
        return torch.cat(parts, 2)
