"""The part of a model that stays fixed while its heads are trained, and that all clusters share."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.model.encoder_network import Encoder, EncoderNetwork
from wearfair.model.inputs import Inputs
from wearfair.model.network import Layer, Network, forward
from wearfair.model.personal import FIRST_VIEWS, VIEWS
from wearfair.model.router import Router, describe

_VIEW_SETS = ((), FIRST_VIEWS, VIEWS)


class TrunkOutput(NamedTuple):
    """What the trunk makes of some rows. Without a pretrained model, the last two are empty."""

    hidden: Tensor  # [rows, members or 1, width], which the heads take
    logits: Tensor  # [rows, members, classes], of the pretrained model
    descriptors: Tensor  # [rows, descriptor]


@dataclass(frozen=True, eq=False)
class Trunk:
    """At first only the inputs, so that a head is a whole network. Flare adds frozen layers and a router."""

    inputs: Inputs
    network: Network
    encoder_depth: int
    """The layers that make the latent code."""
    pretrained: Tensor | None = None  # [members, network.size]
    frozen: int = 0
    """The pretrained layers beneath the heads."""
    router: Router | None = None

    @property
    def head(self) -> Network:
        return self.network.above(self.frozen)

    @property
    def classes(self) -> int:
        return self.network.widths[-1]

    @property
    def clusters(self) -> int:
        return self.router.clusters if self.router else 1

    def output(self, inputs: Tensor) -> TrunkOutput:
        """For `inputs` [rows, width]."""
        if self.pretrained is None:
            return TrunkOutput(inputs[:, None], inputs[:, None, :0], inputs[:, :0])
        layers = self._pretrained_layers
        trace = forward(layers, inputs[None])
        hidden = trace.activations[self.frozen].transpose(0, 1) if self.frozen else inputs[:, None]
        return TrunkOutput(hidden, trace.logits.transpose(0, 1), describe(layers, trace, self.encoder_depth))

    @cached_property
    def _pretrained_layers(self) -> list[Layer]:
        assert self.pretrained is not None
        return self.network.layers(self.pretrained)

    def route(self, descriptors: Tensor) -> Tensor:
        if self.router:
            return self.router.route(descriptors)
        return torch.zeros(len(descriptors), dtype=torch.int64, device=descriptors.device)

    def layers(self, heads: Tensor) -> list[list[Layer]]:
        """Of each cluster, from `heads` [clusters, members, size]."""
        return [self.head.layers(head) for head in heads.unbind()]

    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """As it is sent to nodes and saved."""
        tensors = {
            "knots": self.inputs.knots,
            "levels": self.inputs.levels,
            "gaps": self.inputs.gaps,
            "shape": torch.tensor(
                [
                    _VIEW_SETS.index(self.inputs.personal),
                    self.encoder_depth,
                    self.frozen,
                    *self.network.widths,
                ]
            ),
            **({} if self.inputs.standard is None else {"standard": self.inputs.standard}),
            **({} if self.pretrained is None else {"pretrained": self.pretrained}),
        }
        arrays = {name: tensor.contiguous().cpu().numpy() for name, tensor in tensors.items()}
        arrays |= self.network.encoder.arrays if isinstance(self.network, EncoderNetwork) else {}
        return arrays | (self.router.arrays if self.router else {})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], device: torch.device | str = "cpu") -> Self:
        def tensor(name: str) -> Tensor:
            return torch.as_tensor(arrays[name], device=device)

        personal, encoder_depth, frozen, *widths = arrays["shape"].tolist()
        return cls(
            Inputs(
                tensor("knots"),
                tensor("levels"),
                tensor("gaps"),
                _VIEW_SETS[personal],
                tensor("standard") if "standard" in arrays else None,
            ),
            EncoderNetwork(tuple(widths), Encoder.from_arrays(arrays, device))
            if "encoder" in arrays
            else Network(tuple(widths)),
            encoder_depth,
            tensor("pretrained") if "pretrained" in arrays else None,
            frozen,
            Router.from_arrays(arrays, device) if "prototypes" in arrays else None,
        )

    @cached_property
    def digests(self) -> dict[str, str]:
        """Names for the output and for the routing, under which a node keeps them between tasks."""
        routing, output, both = self.router.arrays if self.router else {}, hashlib.sha256(), hashlib.sha256()
        for name, array in self.arrays.items():
            (both if name in routing else output).update(f"{name}{array.shape}".encode() + array.tobytes())
        both.update(output.digest())
        return {"output": output.hexdigest(), "routing": both.hexdigest()}


def probabilities_of(heads: Sequence[Sequence[Layer]], hidden: Tensor, cluster: Tensor) -> Tensor:
    """[rows, classes]: the members' mean, from the row's own one of the clusters' `heads`."""
    members = hidden.float().transpose(0, 1)
    own, *others = (forward(head, members).logits for head in heads)
    for number, logits in enumerate(others, 1):
        own = torch.where((cluster == number)[:, None], logits, own)
    return own.mT.softmax(1).mean(0).T
