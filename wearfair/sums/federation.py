"""The only way that a strategy reaches nodes, and so the one place for the rules on what is revealed."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random, SystemRandom
from typing import Any

import numpy as np
from flwr.serverapp import Grid
from numpy.typing import NDArray

from wearfair.errors import UserError
from wearfair.roles import MIN_PARTICIPANTS, Role, spoken
from wearfair.sums.asking import Question, saved_sum
from wearfair.sums.cells import COUNT_NOISE, open_cells
from wearfair.sums.fixed_point import decode
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import Ledger
from wearfair.sums.open_sum import Lost, OpenSum, deal_holders, reveal
from wearfair.sums.packing import Arrays
from wearfair.sums.roster import Nodes, Roster
from wearfair.sums.task import Protection, Request, Task

ATTEMPTS = 4
LONGEST_SURVEY = 3
"""Windows. The first waits for everyone, the second for the quorum, and the last for the minimum."""
FEWEST_SAMPLED = 16


class NoSum(UserError):
    """Too few participants answered, however often they were asked."""


@dataclass(frozen=True)
class Rules:
    minimum: int = MIN_PARTICIPANTS
    """The fewest participants in any sum or cell."""
    quorum: float = 0.5
    """The share of those asked who should answer."""
    sample: int | None = None
    """The most participants, give or take a node, that an update is asked of. None is all."""
    sampled_share: float = 0.25
    """Nor of more than this share of the nodes, or `FEWEST_SAMPLED`, which spares phones traffic."""
    masked: bool = False
    seed: int | None = None
    """A simulation draws mask holders from this, and the noise on head counts, which a study's nodes add."""


@dataclass(frozen=True)
class Total:
    values: NDArray[np.float64]
    participants: int
    cells: NDArray[np.bool_]
    """The cells that had enough contributors; the others hold zeros. A scalar for a task without cells."""
    noise: float = 0.0
    """The standard deviation of differential privacy's noise in each value."""


class Federation:
    def __init__(
        self,
        grid: Grid,
        rules: Rules,
        journal: Journal | None = None,
        ledger: Ledger | None = None,
        roster: Roster | None = None,
        watch: Callable[[Question], None] = lambda question: None,
    ) -> None:
        """A budget in `ledger` turns differential privacy on. Without a `roster`, no one is waited for."""
        self.grid, self.rules, self.watch = grid, rules, watch
        self.journal, self.ledger, self.roster = (
            journal or Journal(),
            ledger or Ledger(),
            roster or Roster(grid),
        )
        self.clock = self.roster.clock
        self._dealer = SystemRandom() if rules.seed is None else Random(rules.seed)
        self._open: set[str] = set()
        self._due: dict[str, float] = {}
        if self.journal.set_aside_outdated():
            self.ledger.replan()

    def together(self, *works: Callable[[], Any]) -> list[Any]:
        """Each one's result. Their questions stay open side by side."""
        return self.clock.together(*works)

    def size(self, role: Role) -> int:
        """How many participants of `role` are expected."""

        def count() -> Arrays:
            self.roster.look()
            return {"size": np.array(_people(self.roster.expected(role)))}

        return int(self._once(f"size-of-{role}", count)["size"])

    def sum(self, task: Task) -> Total:
        """The sum of the answers to `task`, over enough participants, or else `NoSum`.

        A task that the journal holds is not asked again.
        """
        answer = self._once(
            task.digest, lambda: self._ask(task), fixed=task.protection is not Protection.UPDATE
        )
        participants, noise = answer["figures"].tolist()
        return Total(answer["values"], int(participants), answer["cells"], noise)

    def _once(self, question: str, ask: Callable[[], Arrays], *, fixed: bool = True) -> Arrays:
        while question in self._open:
            self.clock.sleep(self.clock.tick)
        if (known := self.journal.recall(question)) is not None:
            return known
        self._open.add(question)
        try:
            return self.journal.record(question, ask, fixed=fixed)
        finally:
            self._open.remove(question)

    def _ask(self, task: Task) -> Arrays:
        """A round that keeps failing, or that finds too few with rows, is left open like a survey."""
        assured, survey = 1.0, task.pause is None or not self._await_round(task)
        for attempt in range(1, ATTEMPTS + 1):
            question = self._survey(task, assured) if survey else self._round(task, assured)
            self.roster.bar(question.garbled)
            answer = self._close(question) if self._has_enough(question) else None
            question.state = "sum" if answer else "abandon"
            self.roster.bar(question.garbled)
            self.watch(question)
            everyone = self.roster.expected(task.role).keys() <= question.sum.counted.keys()
            if answer and (survey or everyone or answer["cells"].any()):
                return answer
            question.discard()
            assured = 0.9 * question.sum.size / max(_people(question.asked), 1)
            survey = survey or bool(answer) or attempt == ATTEMPTS - 1 or not self._await_enough_online(task)
        raise NoSum(
            f"Too few {spoken(task.role)} participants answered the task '{task.name}': a sum needs "
            f"{self.rules.minimum}, on two nodes or more if there are two."
        )

    def _await_round(self, task: Task) -> bool:
        """Unless everyone is online, a series of rounds is spread out, so that each time zone is heard."""
        roster, now = self.roster, self.clock.now()
        due = self._due[task.series] = self._due.get(task.series, now) + (task.pause or 0) * roster.window
        roster.look()
        while self.clock.now() < due and roster.online(task.role) != roster.expected(task.role):
            self.clock.sleep(min(self.clock.tick, due - self.clock.now()))
            roster.look()
        self._due[task.series] = min(due, self.clock.now())
        return self._await_enough_online(task)

    def _await_enough_online(self, task: Task) -> bool:
        until = self.clock.now() + self.roster.window
        while not self._suffices(task.role, self.roster.online(task.role)):
            if self.clock.now() >= until:
                return False
            self.clock.sleep(self.clock.tick)
            self.roster.look()
        return True

    def _round(self, task: Task, assured: float) -> Question:
        self.roster.look()
        asked = self._sample(task, self.roster.online(task.role))
        question = Question(task, self._new_sum(task, asked, assured, survey=False), asked)
        while question.collect(self.roster):
            if question.awaited:
                self.roster.look()
        for node in question.sum.counted.keys() & self.roster.seen.keys():
            self.roster.seen[node].rounds += task.protection is Protection.UPDATE
        return question

    def _survey(self, task: Task, assured: float) -> Question:
        roster, file = self.roster, self.journal.open_file(task.digest)
        roster.look()
        asked = roster.expected(task.role)
        if roster.online(task.role) != asked:
            assured = min(assured, self.rules.quorum)
        question = Question(
            task, saved_sum(file) or self._new_sum(task, asked, assured, survey=True), asked, True, file
        )
        while not question.sum.closed:
            question.asked = roster.expected(task.role) | question.sum.counted
            asked_someone = question.collect(roster)
            windows = (self.clock.now() - question.sum.opened) / roster.window if roster.window else math.inf
            quorate = question.sum.size >= self.rules.quorum * _people(question.asked)
            # A round that is left open wants no more than a round would have had.
            patience = 0 if task.pause is not None else 1 if quorate else 2
            settled = windows >= (patience if self._has_enough(question) else LONGEST_SURVEY)
            if not question.awaited or (settled and not question.awaited & roster.present):
                break
            if asked_someone:
                question.save()
            self.watch(question)
            self.clock.sleep(self.clock.tick if roster.window else 0)
            roster.look()
        return question

    def _sample(self, task: Task, online: Nodes) -> Nodes:
        """Those who have been heard least. Under a budget a sample would only lose signal."""
        if task.protection is not Protection.UPDATE or not self.rules.sample or self.ledger.budget:
            return online
        most = max(FEWEST_SAMPLED, round(self.rules.sampled_share * len(self.roster.expected(task.role))))
        shuffled = np.random.default_rng(list(hashlib.sha256(task.occasion.encode()).digest())).permutation(
            len(online)
        )
        queue = sorted(
            (list(online)[place] for place in shuffled), key=lambda node: self.roster.seen[node].rounds
        )
        enough = int(np.searchsorted(np.cumsum([online[node] for node in queue]), self.rules.sample)) + 1
        return {node: online[node] for node in sorted(queue[: min(max(enough, 2), most)])}

    def _new_sum(self, task: Task, asked: Nodes, assured: float, *, survey: bool) -> OpenSum:
        """Shares of the noise are sized so that the `assured` part of those asked add enough."""
        sharing = max(self.rules.minimum, math.floor(assured * _people(asked)))
        fewest, noise, count_noise = self.rules.minimum, 0.0, 0.0
        if self.ledger.budget:
            fewest, noise = (
                sharing,
                task.bound / math.sqrt(sharing * self.ledger.quote(task.role, task.share)),
            )
        elif self.rules.seed is None:
            count_noise = COUNT_NOISE / math.sqrt(sharing)
        request = Request(
            task, 2 * max(_people(asked), 1), noise, count_noise
        )  # with room for those who join
        groups = deal_holders(self.roster, self._dealer, survey=survey) if self.rules.masked else []
        total = np.zeros(request.length, np.uint64)
        return OpenSum(
            total, self.clock.now(), request.participants, noise, count_noise, fewest, groups, request.width
        )

    def _suffices(self, role: Role, nodes: Nodes) -> bool:
        return _people(nodes) >= self.rules.minimum and len(nodes) >= min(2, len(self.roster.expected(role)))

    def _has_enough(self, question: Question) -> bool:
        closed, counted, fewest = question.sum.closed, question.sum.counted, question.sum.fewest
        return closed or (self._suffices(question.task.role, counted) and _people(counted) >= fewest)

    def _close(self, question: Question) -> Arrays | None:
        task, closed = question.task, question.sum
        if not closed.closed:
            cost = (task.bound / closed.noise) ** 2 / closed.size if closed.noise else 0
            self.ledger.charge(task.role, task.share.purpose, cost)
            closed.closed = True
            question.save()
        question.state = "unmasking"
        self.watch(question)
        wait = self.roster.window if question.survey else 0

        def unmask(first: int, wanted: NDArray[np.bool_]) -> NDArray[np.float64]:
            """In the shape of `wanted`, which begins at the place `first`, with zeros elsewhere."""
            places, values = np.zeros(len(closed.total), bool), np.zeros(wanted.shape)
            places[first : first + wanted.size] = wanted.ravel()
            if wanted.any():
                values[wanted] = decode(reveal(closed, places, self.roster, wait, question.garbled))
            return values

        request = Request(task, closed.size, closed.noise, closed.count_noise)
        try:
            cells = open_cells(request, unmask, self.rules.minimum, self._count_noise(task))
            wanted = np.broadcast_to(
                cells.reshape(cells.shape + (1,) * (len(task.shape) - cells.ndim)), task.shape
            )
            values = unmask(request.length - wanted.size, wanted)
        except Lost:
            return None
        if (units := request.units) is not None:
            values *= units
        if task.protection is Protection.HEAD_COUNT and not closed.noise:
            values += self._count_noise(task)(task.shape) * wanted
        return {
            "values": values,
            "cells": cells,
            "figures": np.array([closed.size, closed.noise * math.sqrt(closed.size)]),
        }

    def _count_noise(self, task: Task) -> Callable[[tuple[int, ...]], NDArray[np.float64]]:
        """What a simulation adds in the nodes' place."""
        if self.rules.seed is None:
            return np.zeros
        digest = hashlib.sha256(task.occasion.encode()).digest()
        random = np.random.default_rng(np.array([self.rules.seed, *digest], np.uint32))
        return lambda shape: random.normal(0, COUNT_NOISE, shape)


def _people(nodes: Nodes) -> int:
    return sum(nodes.values())
