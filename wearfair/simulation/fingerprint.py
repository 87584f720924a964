"""Telling when a user's own code has changed, though it may be typed into a notebook and so have no file."""

import zlib
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType

import numpy as np
import torch


def fingerprint(thing: object, home: str | None = None, within: tuple[int, ...] = ()) -> str:
    """Text that is the same in every process, and changes with the code and the constants that it reads.

    It follows names only inside the `home` package of the code. Lists, dictionaries and other objects that
    the code reads from outside itself may be its counters or caches, so they are left out.
    """
    if id(thing) in within:
        return ""
    inner = partial(fingerprint, home=home, within=(*within, id(thing)))
    match thing:
        case str() | bytes() | int() | float() | np.generic() | None:
            return repr(thing)
        case tuple() | list():
            return f"({' '.join(map(inner, thing))})"
        case set() | frozenset():
            return inner(sorted(map(inner, thing)))
        case Mapping():
            return inner(sorted(map(inner, thing.items())))
        case partial():
            return inner([thing.func, thing.args, thing.keywords])
        case staticmethod() | classmethod():
            return inner(thing.__func__)
        case property():
            return inner(thing.fget)
        case CodeType():
            return inner([thing.co_code, thing.co_names, thing.co_consts])
        case FunctionType() if _is_followed(thing, home):
            read = [thing.__globals__.get(name) for name in _names(thing.__code__)]
            read += [cell.cell_contents for cell in thing.__closure__ or ()]
            fixed = [each for each in read if not isinstance(each, list | dict | set)]
            return inner(
                [thing.__code__, thing.__defaults__, thing.__kwdefaults__, fixed], home=_package(thing)
            )
        case torch.nn.Module():
            known = [each for each in thing.state_dict().values() if not torch.nn.parameter.is_lazy(each)]
            weights = [zlib.crc32(each.float().numpy(force=True).tobytes()) for each in known]
            return inner([repr(thing), [*map(type, thing.modules())], weights])
        case type():
            # Pickling leaves `__slotnames__` behind.
            members = [
                {name: each for name, each in vars(kind).items() if name != "__slotnames__"}
                for kind in thing.__mro__
                if _is_followed(kind, home)
            ]
            return inner(members)
    return ""


def _package(thing: FunctionType | type) -> str:
    return (thing.__module__ or "").partition(".")[0]


def _is_followed(thing: FunctionType | type, home: str | None) -> bool:
    package = _package(thing)
    return package == home if home else package not in ("wearfair", "flwr", "torch", "abc", "builtins")


def _names(code: CodeType) -> list[str]:
    nested = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [*code.co_names, *nested]
