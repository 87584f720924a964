"""Worker processes that never outlive the process that started them."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from joblib import Parallel, delayed

from wearfair.model.registry import Registrations

Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
"""What `joblib.delayed` makes."""


def workers(count: int, **options: Any) -> Callable[[Iterable[Call]], Any]:
    """A `joblib.Parallel` whose workers know the strategies, losses and the like that are registered here."""
    parallel = Parallel(count, initializer=_follow, initargs=(os.getpid(),), **options)
    return lambda calls: parallel(delayed(_call)(Registrations(), *call) for call in calls)


def _call(_: Registrations, work: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return work(*args, **named)


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM then cleans up as Ctrl-C does. It is for commands: a library leaves signals to its caller."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _follow(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":  # where an orphan is given a new parent
        threading.Thread(target=watch, daemon=True).start()
