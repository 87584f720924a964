"""Which cluster a descriptor belongs to, and a row's own, in which no label and no other row is involved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.model.encoder_network import EncoderLayer
from wearfair.model.fisher import fisher
from wearfair.model.network import Layer, Trace, cross_entropy


def describe(layers: Sequence[Layer], trace: Trace, encoder_depth: int) -> Tensor:
    """Descriptors [rows, latent + 2]: the first member's latent code, and the members' mean CE and Fisher.

    Both are taken for the *predicted* label, since a phone has no other and the true one would leak. The
    Fisher figure leaves out a user's own encoder, so that a prediction needs no backward pass through that.
    """
    predicted = trace.logits.softmax(-1).mean(0).argmax(-1).expand(len(trace.logits), -1)
    first = int(isinstance(layers[0], EncoderLayer))
    loss = cross_entropy(trace.logits, predicted)
    penalty = fisher(layers[first:], Trace(trace.activations[first:], trace.logits), predicted)
    behaviour = torch.stack([loss.mean(0), penalty.mean(0).log1p()], 1)
    return torch.cat([trace.activations[encoder_depth][0], behaviour], 1)


@dataclass(frozen=True, eq=False)
class Router:
    centre: Tensor  # [descriptor]
    spread: Tensor  # [descriptor]
    prototypes: Tensor  # [prototypes, descriptor], standardised
    cluster: Tensor  # [prototypes]

    @property
    def clusters(self) -> int:
        return int(self.cluster.max()) + 1

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name).contiguous().cpu().numpy() for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], device: torch.device | str = "cpu") -> Self:
        return cls(*(torch.as_tensor(arrays[field.name], device=device) for field in fields(cls)))

    def standardise(self, descriptors: Tensor) -> Tensor:
        return ((descriptors.double() - self.centre) / self.spread).clamp(-5, 5)

    def route(self, descriptors: Tensor) -> Tensor:
        """[rows]: the cluster of the prototype nearest to each of `descriptors` [rows, descriptor]."""
        nearness = torch.addmm(
            self.prototypes.square().sum(1) / -2, self.standardise(descriptors), self.prototypes.T
        )
        return self.cluster[nearness.argmax(1)]
