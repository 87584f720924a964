"""Sharing work among this process and workers, which never outlive it."""

import gc
import importlib
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from joblib import cpu_count, effective_n_jobs
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.externals.loky.backend.reduction import dumps

from wearfair.garbage import collect_seldom
from wearfair.model.registry import Registrations

T = TypeVar("T")

IDLE_SECONDS = 300
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_workers: list[ProcessPoolExecutor] = []
"""Of one process each. They are kept for the next call, since each takes seconds to start."""


def shared_out(
    work: Callable[..., T], calls: Sequence[tuple[Any, ...]], cores: int
) -> Generator[tuple[int, T], None, None]:
    """The place and result of each of `calls` to `work`, as they finish. Workers take none until up."""
    waiting, finished = deque(range(len(calls))), SimpleQueue[tuple[int, Future[T]]]()
    workers = started(min(cores, len(calls)))
    sent = packed((work, calls)) if workers else b""

    def feed(worker: ProcessPoolExecutor) -> None:
        with suppress(IndexError, RuntimeError):  # no call is left, or the worker is gone
            worker.submit(_prepare).result()
            while True:
                place, outcome = waiting.popleft(), Future[T]()
                try:
                    outcome.set_result(worker.submit(_call, sent, place).result())
                except BaseException as error:
                    outcome.set_exception(error)
                finished.put((place, outcome))

    for worker in workers:
        threading.Thread(target=feed, args=(worker,), daemon=True).start()
    try:
        for _ in calls:
            own = None
            with suppress(IndexError):
                own = waiting.popleft() if finished.empty() else None
            if own is None:
                place, outcome = finished.get()
                yield place, outcome.result()
            else:
                yield own, work(*calls[own])
    except BaseException:
        waiting.clear()
        _stop()
        raise


@contextmanager
def as_a_command(works: int = 1) -> Iterator[None]:
    """Workers for so many `works` start while this process imports, and SIGTERM cleans up as Ctrl-C does.

    A library leaves signals to its caller.
    """
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for worker in started(min(cpu_count(), works)):
            worker.submit(_prepare)
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        _stop()


def packed(value: object) -> bytes:
    """For a worker, and at once, since this process's work may fill its caches while a thread sends it."""
    return bytes(dumps((Registrations(), value)))


def unpacked(sent: bytes) -> Any:
    return pickle.loads(sent)[1]


def started(cores: int) -> list[ProcessPoolExecutor]:
    """A worker for each core but this process's, unless joblib is told to be sequential."""
    count = effective_n_jobs(max(cores, 1)) - 1
    while len(_workers) < count:
        _workers.append(
            ProcessPoolExecutor(
                1, timeout=IDLE_SECONDS, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD
            )
        )
    return _workers[:count]


def _stop() -> None:
    while _workers:
        _workers.pop().shutdown(kill_workers=True)


def _prepare() -> None:
    importlib.import_module("wearfair.simulation.run")
    if not gc.get_freeze_count():  # or loky would next search all that was imported for cycles
        gc.freeze()


def _call(sent: bytes, place: int) -> Any:
    work, calls = unpacked(sent)
    return work(*calls[place])


def _follow(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    collect_seldom()
    # Loky would take a fold's rows for a leak, and start the worker again.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    # UMAP's progress bar would make a semaphore, which a worker that is stopped leaves behind.
    importlib.import_module("tqdm").tqdm.set_lock(threading.RLock())
    if os.name == "posix":  # where an orphan is given a new parent
        threading.Thread(target=watch, daemon=True).start()
