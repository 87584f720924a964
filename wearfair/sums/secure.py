"""Secure sums over a Flower grid."""

import math
from collections.abc import Mapping

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from numpy.typing import NDArray

from wearfair.sums.aggregator import Accept, Aggregator
from wearfair.sums.task import SUM, Request, Task
from wearfair.sums.wire import RECORD, Step


class SecureSum:
    """A `Summation` for nodes that run `secure_mod`. Keep one for a whole run: it holds their next keys."""

    def __init__(self) -> None:
        self._aggregator = Aggregator()

    def __call__(
        self, grid: Grid, request: Request[Task], nodes: Mapping[int, int], accept: Accept, timeout: float
    ) -> tuple[NDArray[np.int64], set[int]] | None:
        def exchange(step: Step, requests: dict[int, bytes]) -> dict[int, bytes]:
            messages = []
            for node, sent in requests.items():
                content = request.to_content() if step == "mask" else RecordDict()
                content[RECORD] = ConfigRecord({"step": step, "request": sent})
                messages.append(Message(content, node, SUM))
            answers = {}
            for reply in grid.send_and_receive(messages, timeout=timeout) if messages else ():
                record = reply.content.config_records.get(RECORD) if reply.has_content() else None
                if record and isinstance(answer := record.get("answer"), bytes):
                    answers[reply.metadata.src_node_id] = answer
            return answers

        return self._aggregator.sum(exchange, nodes, math.prod(request.task.shape), accept)
