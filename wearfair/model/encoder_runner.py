"""A module as a function of a stack of weights, and the gradient of each of its rows."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from wearfair.errors import UserError
from wearfair.model.encoders import GLOBAL_STATE, Maker, build, seeded

Weights = Mapping[str, Tensor]


class Runner:
    """It takes `weights` [stack, ...], `fixed` ones that the stack shares, and `rows` [stack, rows, ...]."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        """A trial on two rows shows what the module can bear."""
        self.module, self._map, self._attends = module, _looped, False
        trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        if not trained:
            raise TypeError("it has no weights to train")
        self.shapes = {name: list(each.shape) for name, each in trained.items()}
        weights = {name: torch.stack([each, each]) for name, each in trained.items()}
        with seeded(0), warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            rows = torch.randn(2, 2, *shape)
            before, outputs = torch.get_rng_state(), self.train(weights, {}, rows)
            self.width, self.draws = outputs.shape[2], not before.equal(torch.get_rng_state())
            trial = weights, rows, torch.randn_like(outputs)
            try:
                expected = self._slopes(*trial)
            except RuntimeError:  # the fused kernel of attention has no second derivative
                self._attends = True
                expected = self._slopes(*trial)

            # `vmap` has no rule for recurrent layers, and gets the second derivative of some norms wrong.
            self._map, agrees = _vectorised, False
            with suppress(RuntimeError, UserWarning):
                agrees = bool((self._slopes(*trial) - expected).norm() <= 1e-3 * expected.norm())
            self._map = _vectorised if agrees else _looped

    def predict(self, weights: Weights, fixed: Weights, rows: Tensor) -> Tensor:
        with self._mode(training=False):
            return _looped(lambda own, theirs: self._call(own, fixed, theirs))(weights, rows)

    def train(self, weights: Weights, fixed: Weights, rows: Tensor) -> Tensor:
        with self._mode(training=True):
            return self._map(lambda own, theirs: self._call(own, fixed, theirs))(weights, rows)

    def squared_gradients(self, weights: Weights, fixed: Weights, rows: Tensor, errors: Tensor) -> Tensor:
        """[stack, rows]: the squared norm of each row's gradient, given that in its outputs."""

        def of_network(own: Weights, theirs: Tensor, their_errors: Tensor) -> Tensor:
            def of_row(row: Tensor, error: Tensor) -> Tensor:
                gradients = grad(lambda at: self._call(at, fixed, row[None])[0] @ error)(own)
                return torch.stack([each.square().sum() for each in gradients.values()]).sum()

            return self._map(of_row)(theirs, their_errors)

        with self._mode(training=False), ExitStack() as kernels:
            if rows.is_cuda:  # whose recurrent kernels have no second derivative either
                kernels.enter_context(torch.backends.cudnn.flags(enabled=False))
            return self._map(of_network)(weights, rows, errors)

    def _slopes(self, weights: Weights, rows: Tensor, errors: Tensor) -> Tensor:
        loss = (
            self.squared_gradients(weights, {}, rows, errors).sum() + 0 * self.train(weights, {}, rows).sum()
        )
        slopes = torch.autograd.grad(loss, [*weights.values()], materialize_grads=True)
        return torch.cat([each.flatten() for each in slopes])

    def _call(self, weights: Weights, fixed: Weights, rows: Tensor) -> Tensor:
        outputs: Tensor = functional_call(self.module, {**weights, **fixed}, (rows,))
        return outputs.flatten(1)

    @contextmanager
    def _mode(self, *, training: bool) -> Iterator[None]:
        """No layer may keep statistics of the rows that it has seen."""
        for part in self.module.modules():
            part.training = training and not getattr(part, "track_running_stats", False)
        with ExitStack() as kernels:
            if self._attends:
                kernels.enter_context(GLOBAL_STATE)
                kernels.enter_context(sdpa_kernel(SDPBackend.MATH))
            yield


def runner_for(name: str, maker: Maker, shape: tuple[int, ...]) -> Runner:
    """Each thread has its own, since a call puts weights into the module."""
    try:
        return _runner(maker, shape, threading.get_ident())
    except Exception as error:
        layout = "rows, channels, steps" if len(shape) == 2 else "rows, inputs"
        raise UserError(
            f"The encoder {name!r} fails on a tensor [{layout}] of {[2, *shape]}: {error}"
        ) from error


@lru_cache(32)
def _runner(maker: Maker, shape: tuple[int, ...], thread: int) -> Runner:
    with torch.inference_mode(False), torch.enable_grad():
        return Runner(build(maker, shape, 0), shape)


def _vectorised(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return vmap(function, randomness="different")


def _looped(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *wholes: torch.stack([function(*own) for own in zip(*map(_unbound, wholes), strict=True)])


def _unbound(whole: Tensor | Weights) -> list[Any]:
    if isinstance(whole, Tensor):
        return [*whole.unbind()]
    return [
        dict(zip(whole, own, strict=True)) for own in zip(*map(torch.unbind, whole.values()), strict=True)
    ]
