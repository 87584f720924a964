"""A Flower grid whose nodes live in this process. The simulator's only use of Flower's private API."""

import itertools
from collections.abc import Iterable, Sequence

from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import Mod
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from wearfair.client.app import client_app
from wearfair.client.node import Node
from wearfair.simulation.blocks import BlockNode


class SimulatedGrid(Grid):
    """The bookkeeping of messages. Subclasses say where the nodes are, in `get_node_ids` and `deliver`."""

    def __init__(self) -> None:
        self._replies: dict[str, Message] = {}
        self._numbers = itertools.count()
        self.set_run(Run.create_empty(1))

    def deliver(self, messages: Sequence[Message]) -> Iterable[Message]:
        """The replies of the nodes that answer."""
        raise NotImplementedError

    def set_run(self, run: Run) -> None:
        self._run = run
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run.run_id, 0, 0

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(next(self._numbers))
        self._replies.update({reply.metadata.reply_to_message_id: reply for reply in self.deliver(messages)})
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(number) for number in message_ids if number in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


class LocalGrid(SimulatedGrid):
    """Runs the ClientApp for each of `nodes`, whose ids count from `first_id`."""

    def __init__(self, nodes: Sequence[Node], mods: Sequence[Mod] = (), first_id: int = 1) -> None:
        super().__init__()
        self.nodes = dict(enumerate(nodes, first_id))
        self._app = client_app(lambda context: self.nodes[context.node_id], mods)
        self._contexts = {node: Context(self.run.run_id, node, {}, RecordDict(), {}) for node in self.nodes}

    def get_node_ids(self) -> list[int]:
        return list(self.nodes)

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        nodes = [self.nodes[message.metadata.dst_node_id] for message in messages]
        for node in (stacked := [node for node in nodes if isinstance(node, BlockNode)]):
            node.block.asked.add(node.name)
        replies = [self._app(message, self._contexts[message.metadata.dst_node_id]) for message in messages]
        for node in stacked:
            node.block.asked.clear()
        return replies

    def close(self) -> None:
        """What refers to a grid may linger for long, and what its nodes have worked out is large."""
        self.nodes.clear()
