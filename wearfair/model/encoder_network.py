"""A network whose first layer is the user's own module, run for a whole stack of weights at once."""

import json
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from wearfair.errors import UserError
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

    def runner(self) -> "_Runner":
        """Each thread has its own, since a call puts weights into the module."""
        runner = _runner(self.name, self.maker, self.columns.shape, threading.get_ident())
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
    """Its weight is [stack, size, 1], and its bias is empty."""

    encoder: Encoder
    width: int
    rectified = False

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
        runner = _runner(name, maker_named(name), columns.shape, threading.get_ident())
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


Weights = Mapping[str, Tensor]


class _Runner:
    """A module as a function of `weights` [stack, ...] and `rows` [stack, rows, ...]."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        self.module, self._map = module, _looped
        trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        self.shapes = {name: list(each.shape) for name, each in trained.items()}
        if not trained:
            raise TypeError("it has no weights to train")
        weights = {name: torch.stack([each, each]) for name, each in trained.items()}
        with seeded(0):
            rows = torch.randn(2, 2, *shape)
            before, outputs = torch.get_rng_state(), self.train(weights, {}, rows)
            self.width, self.draws = outputs.shape[2], not before.equal(torch.get_rng_state())
            errors = torch.randn_like(outputs)

            def slopes() -> Tensor:
                loss = (
                    self.squared_gradients(weights, {}, rows, errors).sum()
                    + 0 * self.train(weights, {}, rows).sum()
                )
                return torch.cat(
                    [
                        each.flatten()
                        for each in torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
                    ]
                )

            # `vmap` has no rule for recurrent layers, and gets the second derivative of some norms wrong.
            expected, self._map, agrees = slopes(), _vectorised, False
            with suppress(RuntimeError):
                agrees = bool((slopes() - expected).norm() <= 1e-3 * expected.norm())
            self._map = _vectorised if agrees else _looped

    def predict(self, weights: Weights, fixed: Weights, rows: Tensor) -> Tensor:
        self._mode(training=False)
        return _looped(lambda own, theirs: self._call(own, fixed, theirs))(weights, rows)

    def train(self, weights: Weights, fixed: Weights, rows: Tensor) -> Tensor:
        self._mode(training=True)
        return self._map(lambda own, theirs: self._call(own, fixed, theirs))(weights, rows)

    def squared_gradients(self, weights: Weights, fixed: Weights, rows: Tensor, errors: Tensor) -> Tensor:
        """[stack, rows]: the squared norm of each row's gradient, given that in its outputs."""

        def of_network(own: Weights, theirs: Tensor, their_errors: Tensor) -> Tensor:
            def of_row(row: Tensor, error: Tensor) -> Tensor:
                gradients = grad(lambda at: self._call(at, fixed, row[None])[0] @ error)(own)
                return torch.stack([each.square().sum() for each in gradients.values()]).sum()

            return self._map(of_row)(theirs, their_errors)

        self._mode(training=False)
        # The fused kernels of attention and of recurrent layers have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
            return self._map(of_network)(weights, rows, errors)

    def _call(self, weights: Weights, fixed: Weights, rows: Tensor) -> Tensor:
        outputs: Tensor = functional_call(self.module, {**weights, **fixed}, (rows,))
        return outputs.flatten(1)

    def _mode(self, *, training: bool) -> None:
        """No layer may keep statistics of the rows that it has seen."""
        for part in self.module.modules():
            part.training = training and not getattr(part, "track_running_stats", False)


def _vectorised(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return vmap(function, randomness="different")


def _looped(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def each(*arguments: Any) -> Tensor:
        parts = (
            [
                dict(zip(whole, own, strict=True))
                for own in zip(*map(torch.unbind, whole.values()), strict=True)
            ]
            if isinstance(whole, Mapping)
            else whole.unbind()
            for whole in arguments
        )
        return torch.stack([function(*own) for own in zip(*parts, strict=True)])

    return each


@lru_cache(32)
def _runner(name: str, maker: Maker, shape: tuple[int, ...], thread: int) -> _Runner:
    try:
        with torch.inference_mode(False), torch.enable_grad():
            return _Runner(build(maker, shape, 0), shape)
    except Exception as error:
        layout = "rows, channels, steps" if len(shape) == 2 else "rows, inputs"
        raise UserError(
            f"The encoder {name!r} fails on a tensor [{layout}] of {[2, *shape]}: {error}"
        ) from error
