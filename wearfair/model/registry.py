"""Things that are looked up by name: ours, those that packages install, and those set in this process."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from importlib.metadata import EntryPoints, entry_points
from typing import Any, TypeVar

from wearfair.errors import UserError

T = TypeVar("T")

_registered: dict[str, dict[str, Any]] = {}
"""By group. It is kept apart from the registries, which a worker may not have imported yet."""


class UnknownName(UserError, KeyError):
    __str__ = Exception.__str__  # a KeyError's would put the message in quotes


class Registry(MutableMapping[str, T]):
    """A name means what this process set it to, or else one of `ours`, or else an entry point of `group`.

    An entry point is imported when its name is first looked up, and so by `values` and `items` too.
    """

    def __init__(self, noun: str, group: str, ours: Mapping[str, T]) -> None:
        self.noun, self.group, self.ours = noun, group, ours
        self._imported: dict[str, T] = {}

    @property
    def registered(self) -> dict[str, T]:
        return _registered.setdefault(self.group, {})

    @property
    def installed(self) -> EntryPoints:
        return entry_points(group=self.group)

    def importable(self) -> dict[str, T]:
        """Everything but the entry points that are broken, which need trouble only whoever names them."""
        found = {}
        for name in self:
            with suppress(UserError):
                found[name] = self[name]
        return found

    def __getitem__(self, name: str) -> T:
        for known in (self.registered, self.ours, self._imported):
            if name in known:
                return known[name]
        if name not in (installed := self.installed).names:
            raise UnknownName(
                f"There is no {self.noun} {name!r}. Choose from {', '.join(self)}, or install a package "
                f"that gives it as an entry point in the group {self.group}."
            )
        try:
            self._imported[name] = installed[name].load()
        except Exception as error:
            raise UserError(
                f"The {self.noun} {name!r} is installed as {installed[name].value}, "
                f"which can't be imported: {error!r}"
            ) from error
        return self._imported[name]

    def __setitem__(self, name: str, thing: T) -> None:
        self.registered[name] = thing

    def __delitem__(self, name: str) -> None:
        del self.registered[name]

    def __contains__(self, name: object) -> bool:
        return name in self.registered or name in self.ours or name in self.installed.names

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.ours, *sorted(self.installed.names), *self.registered]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Registrations:
    """Sent along with work, it makes the worker's registries the same as the sender's.

    Only a simulation's own workers are sent one. Joblib and Ray pickle by value what a script or a notebook
    defines, and by name what a module does.
    """

    def __reduce__(self) -> tuple[Callable[..., "Registrations"], tuple[object]]:
        return _adopt, (_registered,)


def _adopt(registered: dict[str, dict[str, Any]]) -> Registrations:
    _registered.clear()  # workers are used again, after the sender may have removed a name
    _registered.update(registered)
    return Registrations()
