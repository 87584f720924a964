"""A Flower grid whose nodes live in Ray workers, each of which holds one shard of the participants."""

import atexit
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from flwr.app import Message

from wearfair.errors import UserError
from wearfair.model.registry import Registrations
from wearfair.simulation.grid import SimulatedGrid
from wearfair.simulation.shards import Shard


def connect() -> ModuleType:
    """Ray, joined to the cluster at `RAY_ADDRESS` or else started here, on loopback alone."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return sys.modules["ray"]
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # or Ray warns that this will change
    if address := os.environ.get("RAY_ADDRESS"):
        import ray

        try:
            ray.init(address, logging_level=logging.ERROR)
        except ConnectionError as error:
            raise UserError(f"No Ray cluster answers at RAY_ADDRESS={address}: {error}") from None
        return ray
    with private_environment():
        import ray

        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level=logging.ERROR)
    return ray


@contextmanager
def private_environment() -> Iterator[None]:
    """Variables under which a Ray that we start keeps to loopback.

    Even with its usage reports off, Ray asks cloud metadata addresses who its host is, unless it finds a
    cluster's description in the home folder. It looks some time after it starts, so the folder has to last.
    """
    home = Path(tempfile.mkdtemp(prefix="wearfair-ray-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Ray would also give its workers so low a priority that any other busy program starves them.
    variables = {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
    with mock.patch.dict(os.environ, variables):
        yield


class _Worker:
    def __init__(self, _: Registrations, shard: Shard) -> None:
        torch.set_num_threads(1)
        self.grid = shard.grid()

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        return self.grid.deliver(messages)


class RayGrid(SimulatedGrid):
    """Tasks carry all that they need, so a dead worker is started again from its shard and asked again."""

    def __init__(self, shards: Iterable[Shard]) -> None:
        super().__init__()
        self._ray = connect()
        self._starters: list[Callable[[], Any]] = []
        self._shard_of: dict[int, int] = {}
        for number, shard in enumerate(shards):
            worker = self._ray.remote(num_cpus=1, num_gpus=int(shard.device == "cuda"))(_Worker)
            self._starters.append(partial(worker.remote, Registrations(), self._ray.put(shard)))
            self._shard_of.update(dict.fromkeys(shard.node_ids, number))
        self.workers = [start() for start in self._starters]

    def get_node_ids(self) -> list[int]:
        return list(self._shard_of)

    def deliver(self, messages: Sequence[Message], lives: int = 3) -> list[Message]:
        batches: dict[int, list[Message]] = {}
        for message in messages:
            batches.setdefault(self._shard_of[message.metadata.dst_node_id], []).append(message)
        pending = {number: self.workers[number].deliver.remote(batch) for number, batch in batches.items()}
        replies = []
        for number, answer in pending.items():
            try:
                replies += self._ray.get(answer)
            except self._ray.exceptions.RayActorError as error:
                if not lives:
                    raise UserError(
                        f"A Ray worker keeps dying. Is wearfair on every node?\n{error}"
                    ) from None
                self._ray.kill(self.workers[number])
                self.workers[number] = self._starters[number]()
                replies += self.deliver(batches[number], lives - 1)
        return replies

    def close(self) -> None:
        for worker in self.workers:
            self._ray.kill(worker)


def capacity(device: str) -> int:
    """How many workers the cluster can run at once."""
    resource = "GPU" if device == "cuda" else "CPU"
    if not (count := int(connect().cluster_resources().get(resource, 0))):
        raise UserError(f"The Ray cluster has no {resource} to run on.")
    return count
