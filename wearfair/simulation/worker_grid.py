"""A Flower grid that shares one fold's participants between this process and workers on other cores."""

import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from flwr.app import Message

from wearfair.simulation.grid import LocalGrid, SimulatedGrid
from wearfair.simulation.shards import Shard
from wearfair.simulation.workers import packed, started, unpacked

_held: dict[str, LocalGrid] = {}
"""In a worker, by the name of the grid that sent it."""


class WorkerGrid(SimulatedGrid):
    """Each shard is one node, which is answered here until its worker is up, with the same result.

    So it is if the worker fails in any way. An error that is the task's own is then raised here.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        super().__init__()
        self._name, self._shards = uuid.uuid4().hex, {shard.first_id: shard for shard in shards}
        self._here: dict[int, LocalGrid] = {}
        self._workers = dict(zip([*self._shards][1:], started(len(shards)), strict=False))
        self.handovers: dict[int, Future[None]] = {}
        for node, worker in self._workers.items():
            with suppress(Exception):
                self.handovers[node] = worker.submit(_hold, self._name, packed(self._shards[node]))

    def get_node_ids(self) -> list[int]:
        return list(self._shards)

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        asked = {message.metadata.dst_node_id: message for message in messages}
        up = [node for node in asked if node in self.handovers and self.handovers[node].done()]
        pending = {}
        for node in up:
            with suppress(Exception):
                pending[node] = self._workers[node].submit(_answer, self._name, asked[node])
        replies = {node: self._answer_here(asked[node]) for node in asked if node not in up}
        for node in up:
            if node in pending and not pending[node].exception():
                replies[node] = pending[node].result()
                if node in self._here:
                    self._here.pop(node).close()
            else:
                self._release(node)
                replies[node] = self._answer_here(asked[node])
        return [*replies.values()]

    def close(self) -> None:
        for node in [*self.handovers]:
            self._release(node)
        self._shards.clear()
        for node in [*self._here]:
            self._here.pop(node).close()

    def _release(self, node: int) -> None:
        del self.handovers[node]
        with suppress(Exception):
            self._workers[node].submit(_forget, self._name)

    def _answer_here(self, message: Message) -> Message:
        if (node := message.metadata.dst_node_id) not in self._here:
            self._here[node] = self._shards[node].grid()
        return self._here[node].deliver([message])[0]


def _hold(name: str, shard: bytes) -> None:
    _held[name] = unpacked(shard).grid()


def _answer(name: str, message: Message) -> Message:
    return _held[name].deliver([message])[0]


def _forget(name: str) -> None:
    if name in _held:
        _held.pop(name).close()
