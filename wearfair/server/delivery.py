"""Bringing the model in use to every node, now or whenever it next connects."""

import time
from concurrent.futures import Future
from dataclasses import dataclass

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.constant import ErrorCode

from wearfair.errors import UserError
from wearfair.server.fleet import Fleet
from wearfair.server.problem_log import ProblemLog
from wearfair.study.folder import Study
from wearfair.study.kit import digest_files
from wearfair.study.nodes import model_files
from wearfair.study.protocol import MAX_MESSAGE, RELEASE, Problem

FIRST_WAIT, LONGEST_WAIT = 5.0, 3600.0
"""Seconds before a model that was not installed is sent again. The wait doubles from one to the other."""


@dataclass(frozen=True)
class _Retry:
    wait: float
    due: float


class ModelDelivery:
    def __init__(self, study: Study, fleet: Fleet, held: dict[int, str], problems: ProblemLog) -> None:
        """`held` has the digest of each node's model. A node's entry is renewed whenever it connects."""
        self._study, self._fleet, self._held, self._problems = study, fleet, held, problems
        self._sent: dict[int, tuple[str, Future[Message]]] = {}
        self._retries: dict[int, _Retry] = {}
        self._folder = study.released
        self._digest = ""
        self._content = RecordDict()

    def deliver(self) -> None:
        if not self._study.released.exists():
            return
        if (folder := self._study.released.resolve()) != self._folder or not self._digest:
            files = model_files(folder)
            if sum(map(len, files.values())) > MAX_MESSAGE - 2**16:
                raise UserError(f"{folder} cannot be delivered: a message may have {MAX_MESSAGE} bytes.")
            self._folder, self._digest = folder, digest_files(files)
            self._content = RecordDict({"files": ConfigRecord(dict(files))})
            self._retries.clear()
        for node in [node for node, (_, reply) in self._sent.items() if reply.done()]:
            digest, reply = self._sent.pop(node)
            self._take_receipt(node, digest, reply.result())
        for absent in self._retries.keys() - self._fleet.link.online():
            del self._retries[absent]
        for node in self._fleet.get_node_ids():
            waiting = node in self._retries and time.monotonic() < self._retries[node].due
            if self._held.get(node) != self._digest and node not in self._sent and not waiting:
                self._sent[node] = self._digest, self._fleet.ask(Message(self._content, node, RELEASE))

    def _take_receipt(self, node: int, digest: str, reply: Message) -> None:
        self._study.record("deliver", node=node, model=digest, installed=reply.has_content())
        earlier = self._retries.pop(node, None)
        if reply.has_content():
            self._held[node] = digest
            self._problems.set(node, self._problems.of(node) - {Problem.MODEL_NOT_INSTALLED})
            return
        wait = min(2 * earlier.wait, LONGEST_WAIT) if earlier else FIRST_WAIT
        self._retries[node] = _Retry(wait, time.monotonic() + wait)
        if reply.error.code != ErrorCode.NODE_UNAVAILABLE:  # which is no fault of the node's
            self._problems.set(node, self._problems.of(node) | {Problem.MODEL_NOT_INSTALLED})
