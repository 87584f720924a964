"""Telling the operator when a node gains or loses a problem."""

import logging
from collections.abc import Iterable
from contextlib import suppress

from wearfair.errors import UserError
from wearfair.files import write_atomically
from wearfair.study.folder import Study
from wearfair.study.problems import NodeProblems, explain
from wearfair.study.protocol import Problem

log = logging.getLogger("wearfair")


class ProblemLog:
    """A problem stands while its node is away, and outlasts a restart of the server."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._saved = NodeProblems().nodes
        with suppress(UserError):  # nodes tell theirs again when they connect
            self._saved = NodeProblems.of(study).nodes
        self._nodes = dict(self._saved)

    def of(self, node: int) -> frozenset[Problem]:
        return self._nodes.get(node, frozenset())

    def set(self, node: int, problems: Iterable[Problem]) -> None:
        before, now = self.of(node), frozenset(problems)
        if now == before:
            return
        self._nodes[node] = now
        self._study.record("problems", node=node, problems=sorted(now))
        for member in self._study.members():
            for problem in sorted(now - before) if member.node == node else ():
                log.warning("%s", explain(member.name, problem))

    def save(self) -> None:
        if self._nodes != self._saved:
            standing = NodeProblems(nodes={node: codes for node, codes in self._nodes.items() if codes})
            write_atomically(self._study.problems_file, standing.model_dump_json(indent=1))
            self._saved = dict(self._nodes)
