"""The user's own PyTorch modules, by name. Tasks and saved models carry a name, and never code or a path."""

import copy
import inspect
import pkgutil
import runpy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wearfair.data.channels import by_channel
from wearfair.errors import UserError
from wearfair.model.registry import Registry, UnknownName

Maker = Callable[..., object]
"""A module, or a class or function that makes one."""

ENCODERS = Registry[Maker]("encoder", "wearfair.encoders", {})
GLOBAL_STATE = threading.RLock()
"""Held while PyTorch's generator or choice of kernels is changed, since threads share those."""


def register_encoder(given: str | Maker | None) -> str | None:
    """The name of a maker, or of the one at `file.py:Name`, at `package.module:Name` or installed."""
    if given is None:
        return None
    if not isinstance(given, str):
        if not callable(given):
            raise UserError(f"An encoder is a torch.nn.Module, or something that makes one, not {given!r}.")
        name = str(getattr(given, "__name__", type(given).__name__))
        ENCODERS[name] = copy.deepcopy(given) if isinstance(given, nn.Module) else given
        return name
    place, _, name = given.rpartition(":")
    if not place and name.endswith(".py"):
        raise UserError(f"Say which class or function of {name} is the encoder, as in {name}:Encoder.")
    if not place:
        maker_named(name)
        return name
    try:
        found = (
            runpy.run_path(str(Path(place).expanduser()))[name]
            if place.endswith(".py")
            else pkgutil.resolve_name(given)
        )
    except Exception as error:
        raise UserError(f"The encoder {given} can't be loaded. {type(error).__name__}: {error}") from error
    ENCODERS[name] = found
    return name


def maker_named(name: str) -> Maker:
    try:
        return ENCODERS[name]
    except UnknownName:
        raise UnknownName(
            f"The encoder {name!r} is code that is not installed here. Say where it is, with "
            f"--encoder FILE.py:{name} or Python's encoder=, or install it as an entry point "
            f"in the group {ENCODERS.group}."
        ) from None


def build(maker: Maker, shape: Sequence[int], seed: int) -> nn.Module:
    """A module that has seen rows of `shape`. A maker gets as much of that shape as it has to be given."""
    with seeded(seed):
        if isinstance(maker, nn.Module):
            module: object = copy.deepcopy(maker)
        else:
            needed = sum(
                each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
                for each in inspect.signature(maker).parameters.values()
            )
            module = maker(*shape[:needed])
        if not isinstance(module, nn.Module):
            raise TypeError(f"it made a {type(module).__name__}, not a torch.nn.Module")
        with torch.no_grad():  # which also gives lazy modules their sizes
            output = module.cpu().float().eval()(torch.zeros(2, *shape))
        if not isinstance(output, Tensor) or output.dim() < 2 or len(output) != 2:
            raise TypeError("it must return one tensor, [rows, width]")
    return _with_row_norms(module)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Modules draw from PyTorch's one generator, which is the user's too, and so is put back."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    with GLOBAL_STATE, torch.random.fork_rng(devices):
        torch.manual_seed(seed)
        yield


class _LayerNorm(nn.LayerNorm):
    """The same function, in operations whose second derivatives `vmap` gets right."""

    def forward(self, input: Tensor) -> Tensor:
        centred = input - input.mean([*range(-len(self.normalized_shape), 0)], keepdim=True)
        scaled = nn.functional.rms_norm(centred, self.normalized_shape, self.weight, self.eps)
        return scaled if self.bias is None else scaled + self.bias


def _with_row_norms(module: nn.Module) -> nn.Module:
    """A batch is one participant's rows, so its statistics are not everyone's, and tie one row to the next.

    A batch norm that is to be trained becomes a norm over each row. A frozen one keeps its statistics.
    """
    for name, part in module.named_children():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and (
            part.weight is None or part.weight.requires_grad
        ):
            setattr(module, name, nn.GroupNorm(1, part.num_features, part.eps, part.affine))
        elif type(part) is nn.LayerNorm:
            part.__class__ = _LayerNorm
        else:
            _with_row_norms(part)
    return module


def window_columns(features: Sequence[str]) -> NDArray[np.int64] | None:
    """[channels, steps]: the places of `channel[0]`, `channel[1]`, ... Any other feature is a flat one."""
    channels = {name: np.arange(len(features))[span] for name, span in by_channel(features).items()}
    if (steps := max(map(len, channels.values()))) == 1:
        return None
    if short := [name for name, places in channels.items() if len(places) not in (1, steps)]:
        raise UserError(
            f"An encoder needs channels of one length, but {short[0]} has fewer than {steps} steps."
        )
    return np.array([np.resize(places, steps) for places in channels.values()])
