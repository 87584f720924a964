"""Simulations on a pretend accelerator, which computes on the processor but refuses to mix with its tensors.

PyTorch can't forget a device, so this is a program of its own. It prints what each run gave.
"""

import json

import polars as pl
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import wearfair
from wearfair.simulation.engine import Engine
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.strategies import STRATEGIES

NAME, aten = "pretend", torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
SHORT = {"folds": 1, "training": {"rounds": 2}, "flare": {"adaptation_rounds": 2}}
SCREENING = {"specificity": 0.9, "positive": "low_mood"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    made = 0

    def __new__(cls, inner):
        tensor = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=f"{NAME}:0"
        )
        tensor.inner, OnDevice.made = inner, OnDevice.made + 1
        return tensor

    def tolist(self):
        return self.inner.tolist()

    def new_tensor(self, values):
        return OnDevice(self.inner.new_tensor(values))

    @classmethod
    def __torch_dispatch__(cls, operation, _, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def dispatch(operation, args, kwargs):
    """As on a GPU, only copies, indices and single numbers may come from the processor."""
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    there, wanted = any(isinstance(each, OnDevice) for each in tensors), kwargs.get("device")
    if not there and (wanted is None or wanted.type != NAME):
        return operation(*args, **kwargs)
    if there and operation is not aten.copy_.default:
        bound = tree_leaves((args[0], args[2:])) if operation.overloadpacket in INDEXING else tensors
        if any(type(each) is torch.Tensor and each.dim() for each in bound):
            raise RuntimeError(f"{operation} was given tensors on two devices")
    inner_args, inner_kwargs = tree_map_only(OnDevice, lambda each: each.inner, (args, kwargs))
    result = operation(*inner_args, **inner_kwargs | ({"device": torch.device("cpu")} if wanted else {}))
    if operation is aten.copy_.default:
        return args[0]
    if result is None or (wanted and wanted.type != NAME):
        return result
    result = tree_map_only(torch.Tensor, OnDevice, result)
    return return_and_correct_aliasing(operation, args, kwargs, result) if there else result


def made_here_and_moved(make):
    """These fill their tensor outside the dispatcher."""
    return lambda *args, device=None, **kwargs: make(*args, **kwargs).to(device)


def encoder(inputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.ReLU())


def outcome(table, **options):
    """How many tensors were made on the device, and how far its probabilities are from the processor's."""
    before, here = OnDevice.made, wearfair.simulate(table, config=SHORT, **options)
    with Factories():
        there = wearfair.simulate(table, config=SHORT, device=NAME, **options)
    gaps = here.predictions["p_low_mood"] - there.predictions["p_low_mood"]
    return OnDevice.made - before, gaps.abs().mean()


if __name__ == "__main__":
    _setup_privateuseone_for_python_backend(NAME)
    torch.autograd.set_multithreading_enabled(False)
    torch.tensor, torch.as_tensor = map(made_here_and_moved, (torch.tensor, torch.as_tensor))
    Engine.__post_init__ = lambda engine: None
    table, people = synthetic_cohort(25)
    others = [name for name, kind in STRATEGIES.ours.items() if not kind.unsaveable and name != "flare"]
    runs = {
        "rows": SCREENING,
        "wearers": {**SCREENING, "label_delay": 1, "secure": True},
        "private": {"label_delay": 1, "epsilon": 8},
        "encoder": {"encoder": encoder},
        **{name: {"strategy": name, "attributes": people} for name in others},
    }
    table = table.filter(pl.int_range(pl.len()).over("participant") < 30)
    print(json.dumps({name: outcome(table, **options) for name, options in runs.items()}))
