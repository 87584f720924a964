"""A Flower grid that shares one fold's participants between this process and workers on other cores."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from flwr.app import Message

from wearfair.simulation.grid import LocalGrid, SimulatedGrid
from wearfair.simulation.shards import Shard
from wearfair.simulation.workers import packed, started, unpacked


class WorkerGrid(SimulatedGrid):
    """Each shard is one node, which is answered here until its worker is up, with the same result.

    So it is if the worker fails in any way. An error that is the task's own is then raised here. Messages go
    down a pipe of their own, since a pool's threads would queue with this one for the interpreter.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        super().__init__()
        self._shards = {shard.first_id: shard for shard in shards}
        self._here: dict[int, LocalGrid] = {}
        self._starting: dict[int, tuple[Connection, Connection]] = {}
        self._up: dict[int, Connection] = {}
        self._pipes = ExitStack()
        for shard, worker in zip(shards[1:], started(len(shards)), strict=False):
            ours, theirs = self._starting[shard.first_id] = Pipe()
            self._pipes.enter_context(ours)
            with suppress(Exception):
                worker.submit(_serve, theirs, packed(shard))

    def get_node_ids(self) -> list[int]:
        return list(self._shards)

    def nodes_on_workers(self, patience: float = 0) -> list[int]:
        """After waiting up to so many seconds for each worker that is still starting."""
        for node, (ours, theirs) in [*self._starting.items()]:
            if ours.poll(patience):
                ours.recv()
                theirs.close()
                self._up[node], _ = self._starting.pop(node)
                if node in self._here:
                    self._here.pop(node).close()
        return [*self._up]

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        asked = {message.metadata.dst_node_id: message for message in messages}
        # A pipe is put back only once its reply is read, so that no later message can be given that reply.
        pipes = {node: self._up.pop(node) for node in self.nodes_on_workers() if node in asked}
        for node, pipe in pipes.items():
            with suppress(OSError):
                pipe.send(asked[node])
        replies = [self._answer_here(asked[node]) for node in asked if node not in pipes]
        for node, pipe in pipes.items():
            with suppress(OSError, EOFError):
                replies.append(pipe.recv())
                self._up[node] = pipe
        return replies + [self._answer_here(asked[node]) for node in pipes if node not in self._up]

    def close(self) -> None:
        self._pipes.close()
        self._starting.clear()
        self._shards.clear()
        for node in [*self._here]:
            self._here.pop(node).close()

    def _answer_here(self, message: Message) -> Message:
        if (node := message.metadata.dst_node_id) not in self._here:
            self._here[node] = self._shards[node].grid()
        return self._here[node].deliver([message])[0]


def _serve(pipe: Connection, shard: bytes) -> None:
    """In a worker, until the pipe's other end closes."""
    with pipe, closing(unpacked(shard).grid()) as grid, suppress(EOFError):
        pipe.send("up")
        while True:
            pipe.send(grid.deliver([pipe.recv()])[0])
