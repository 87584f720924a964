"""Simulated nodes of one participant each, whose answers are worked out side by side and sent apart."""

import numpy as np
from flwr.app import RecordDict
from numpy.typing import NDArray

from wearfair.client.contribution import contribute
from wearfair.client.node import Node
from wearfair.sums.task import Request
from wearfair.tasks import TASKS

BLOCK = 128
"""Participants. It bounds the answers that are held at once."""
OPEN_QUESTIONS = 8


class Block:
    def __init__(self, everyone: Node) -> None:
        self.everyone = everyone
        self.asked = set[str]()
        """Those for whom a message is on its way. Only they train, since a round doesn't wait for others."""
        self._unsent: dict[tuple[object, ...], dict[str, NDArray[np.int64]]] = {}

    def answer(self, name: str, content: RecordDict) -> NDArray[np.int64]:
        question = tuple(content["task"].values())
        if name not in self._unsent.get(question, ()):
            request = Request.from_content(content, TASKS)
            group = self.everyone.group(request.task.role)
            asked = np.flatnonzero([each in self.asked for each in group.participants])
            group.sample = lambda _: asked
            names = (group.participants[place] for place in request.task.taking_part(group))
            waiting = [pair for pair in self._unsent.items() if pair[1]][1 - OPEN_QUESTIONS :]
            answers = dict(zip(names, contribute(request, group, apart=True), strict=True))
            self._unsent = dict([*waiting, (question, answers)])
        return self._unsent[question].pop(name)


class BlockNode(Node):
    def __init__(self, block: Block, name: str) -> None:
        super().__init__(
            block.everyone.samples, {name: block.everyone.roles[name]}, block.everyone.attributes
        )
        self.block, self.name = block, name

    def answer(self, content: RecordDict) -> tuple[NDArray[np.int64], int]:
        return self.block.answer(self.name, content), 1
