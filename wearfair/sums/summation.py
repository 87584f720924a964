"""One exchange: a task goes out, and the sum of the answers comes back."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid
from numpy.typing import NDArray

from wearfair.sums.aggregator import Accept
from wearfair.sums.task import SUM, Request, Task, unpack_sum


class Summation(Protocol):
    def __call__(
        self, grid: Grid, request: Request[Task], nodes: Mapping[int, int], accept: Accept, timeout: float
    ) -> tuple[NDArray[np.int64], set[int]] | None:
        """Ask `nodes` (id → participants held), and give the fixed-point sum and the nodes in it."""


def plain_sum(
    grid: Grid, request: Request[Task], nodes: Mapping[int, int], accept: Accept, timeout: float
) -> tuple[NDArray[np.int64], set[int]] | None:
    """The sum without masks, for simulations, where whoever runs the server holds the data too."""
    content = request.to_content()
    replies = grid.send_and_receive([Message(content, node, SUM) for node in nodes], timeout=timeout)
    answers = {
        reply.metadata.src_node_id: unpack_sum(reply.content) for reply in replies if reply.has_content()
    }
    counted = accept(
        {node for node, answer in answers.items() if answer.size == math.prod(request.task.shape)}
    )
    return (np.sum([answers[node] for node in counted], axis=0), counted) if counted else None
