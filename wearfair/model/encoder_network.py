"""A network whose first layer is the user's own module, run for a whole stack of weights at once."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.errors import UserError
from wearfair.model.encoder_runner import Runner, runner_for
from wearfair.model.encoders import Maker, build, maker_named, seeded
from wearfair.model.network import Layer, Network

MOST_WEIGHTS, MOST_WIDTH = 5_000_000, 4096
ROWS_AT_ONCE, GRADIENTS_AT_ONCE = 256, 1 << 24
_PREFIX = "encoder."


@dataclass(frozen=True, eq=False)
class Encoder:
    """All that travels of a module, besides the weights that are trained."""

    name: str
    shapes: Mapping[str, list[int]]
    """Of those weights, in their order."""
    columns: Tensor
    """Which input stands at each place of one row, as the module takes it."""
    fixed: Mapping[str, Tensor]
    """Its buffers and frozen weights."""

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def in_order(self) -> bool:
        return self.columns.flatten().tolist() == list(range(self.columns.numel()))

    @cached_property
    def maker(self) -> Maker:
        return maker_named(self.name)

    def runner(self) -> Runner:
        runner = runner_for(self.name, self.maker, self.columns.shape)
        if runner.shapes != self.shapes:
            raise UserError(
                f"The encoder {self.name!r} here differs in its layers from the one that trained the model."
            )
        return runner

    def weights(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of `flat` [stack, size]."""
        pieces = flat.split([math.prod(shape) for shape in self.shapes.values()], 1)  # type: ignore[no-untyped-call]
        return {
            name: piece.view(len(flat), *shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        about = np.frombuffer(json.dumps([self.name, self.shapes]).encode(), np.uint8).copy()
        tensors = {"columns": self.columns, **{_PREFIX + name: each for name, each in self.fixed.items()}}
        return {"encoder": about} | {name: each.contiguous().cpu().numpy() for name, each in tensors.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], device: torch.device | str) -> Self:
        name, shapes = json.loads(arrays["encoder"].tobytes())
        fixed = {
            key.removeprefix(_PREFIX): torch.as_tensor(array, device=device)
            for key, array in arrays.items()
            if key.startswith(_PREFIX)
        }
        return cls(name, shapes, torch.as_tensor(arrays["columns"], device=device), fixed)


@dataclass(frozen=True, eq=False)
class EncoderLayer(Layer):
    """Its weight is [stack, size, 1], its bias is empty, and no ReLU follows it."""

    encoder: Encoder
    width: int

    def __iter__(self) -> Iterator[Tensor]:
        yield self.weight

    def activate(self, inputs: Tensor) -> Tensor:
        if not inputs.shape[1]:
            return inputs.new_empty(*inputs.shape[:2], self.width)
        runner, fixed = self.encoder.runner(), self.encoder.fixed
        weights, rows = self.encoder.weights(self.weight[..., 0]), self._shaped(inputs)
        if not (self.weight.is_leaf and self.weight.requires_grad):
            pieces = rows.split(ROWS_AT_ONCE, 1)  # type: ignore[no-untyped-call]
            return torch.cat([runner.predict(weights, fixed, piece) for piece in pieces], 1)
        # The weights are new at each step, and so are a seed for dropout that repeats with the run.
        with seeded(hash(float(self.weight.detach().nansum()))) if runner.draws else nullcontext():
            return runner.train(weights, fixed, rows)

    def squared_gradients(self, inputs: Tensor, error: Tensor) -> Tensor:
        """[stack, rows]: the squared norm of each row's gradient, where that in its outputs is `error`."""
        if not inputs.shape[1]:
            return inputs.new_empty(inputs.shape[:2])
        runner, weights = self.encoder.runner(), self.encoder.weights(self.weight[..., 0])
        room = max(1, GRADIENTS_AT_ONCE // self.weight.numel())
        pieces = zip(torch.split(self._shaped(inputs), room, 1), torch.split(error, room, 1), strict=True)
        return torch.cat([runner.squared_gradients(weights, self.encoder.fixed, *each) for each in pieces], 1)

    def _shaped(self, inputs: Tensor) -> Tensor:
        """[stack, rows, channels, steps], or [stack, rows, inputs]."""
        columns = self.encoder.columns
        if not self.encoder.in_order:
            inputs = inputs.index_select(2, columns.flatten())
        return inputs.reshape(*inputs.shape[:2], *columns.shape)


@dataclass(frozen=True)
class EncoderNetwork(Network):
    encoder: Encoder

    @classmethod
    def around(cls, name: str, columns: Tensor, inputs: int, *widths: int) -> Self:
        """The module of that `name`, and linear layers of `widths` above it."""
        runner = runner_for(name, maker_named(name), columns.shape)
        module = runner.module
        frozen = ((key, each) for key, each in module.named_parameters() if not each.requires_grad)
        fixed = {key: each.detach() for key, each in (*frozen, *module.named_buffers())}
        encoder = Encoder(name, runner.shapes, columns, fixed)
        if encoder.size > MOST_WEIGHTS or runner.width > MOST_WIDTH:
            raise UserError(
                f"The encoder {name!r} has {encoder.size:,} weights to train and {runner.width:,} outputs. "
                f"It may have at most {MOST_WEIGHTS:,} and {MOST_WIDTH:,}."
            )
        return cls((inputs, runner.width, *widths), encoder)

    @property
    def size(self) -> int:
        return self.encoder.size + self.above(1).size

    def above(self, layers: int) -> Network:
        return super().above(layers) if layers else self

    def layers(self, parameters: Tensor) -> list[Layer]:
        own = parameters[:, : self.encoder.size, None]
        first = EncoderLayer(own, own[:, :0], self.encoder, self.widths[1])
        return [first, *self.above(1).layers(parameters[:, self.encoder.size :])]

    def initial(self, stack: int, generator: torch.Generator) -> Tensor:
        """Each member's module is made afresh, unless it was given ready made."""
        seeds, encoder = torch.randint(2**31, (stack,), generator=generator).tolist(), self.encoder
        modules = (build(encoder.maker, encoder.columns.shape, seed) for seed in seeds)
        own = [
            torch.cat([module.get_parameter(name).detach().flatten() for name in encoder.shapes])
            for module in modules
        ]
        return torch.cat([torch.stack(own), self.above(1).initial(stack, generator)], 1)
