"""Bringing the model in use to every node, now or whenever it next connects."""

from concurrent.futures import Future
from functools import partial

from flwr.app import ConfigRecord, Message, RecordDict

from wearfair.errors import UserError
from wearfair.server.fleet import Fleet
from wearfair.study.folder import Study
from wearfair.study.kit import digest_files
from wearfair.study.protocol import MAX_MESSAGE, RELEASE


class ModelDelivery:
    def __init__(self, study: Study, fleet: Fleet, held: dict[int, str]) -> None:
        """`held` has the digest of each node's model. A node's entry is renewed whenever it connects."""
        self._study, self._fleet, self._held = study, fleet, held
        self._folder = study.released
        self._digest = ""
        self._content = RecordDict()

    def deliver(self) -> None:
        if not self._study.released.exists():
            return
        if (folder := self._study.released.resolve()) != self._folder or not self._digest:
            files = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
            if sum(map(len, files.values())) > MAX_MESSAGE - 2**16:
                raise UserError(f"{folder} cannot be delivered: a message may have {MAX_MESSAGE} bytes.")
            self._folder, self._digest = folder, digest_files(files)
            self._content = RecordDict({"files": ConfigRecord(dict(files))})
        for absent in self._held.keys() - self._fleet.link.online():
            del self._held[absent]
        for node in self._fleet.get_node_ids():
            if self._held.get(node) != self._digest:
                self._held[node] = self._digest
                reply = self._fleet.ask(Message(self._content, node, RELEASE))
                reply.add_done_callback(partial(self._record, node, self._digest))

    def _record(self, node: int, digest: str, reply: Future[Message]) -> None:
        self._study.record("deliver", node=node, model=digest, installed=reply.result().has_content())
