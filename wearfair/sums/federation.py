"""The only way that a strategy reaches nodes, and so the one place for the rules on what is revealed."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from flwr.serverapp import Grid
from numpy.typing import NDArray

from wearfair.errors import UserError
from wearfair.roles import MIN_PARTICIPANTS, ROLES, Role, spoken
from wearfair.sums import blocks, patience
from wearfair.sums.blocks import Nodes, people
from wearfair.sums.cells import open_cells
from wearfair.sums.fixed_point import decode
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import Ledger
from wearfair.sums.packing import Arrays
from wearfair.sums.roster import Roster
from wearfair.sums.summation import Summation, plain_sum
from wearfair.sums.task import Protection, Request, Task


class NoSum(UserError):
    """Too few participants answered, however often they were asked."""


@dataclass(frozen=True)
class Rules:
    minimum: int = MIN_PARTICIPANTS
    """The fewest participants in any sum, cell or block."""
    quorum: float = 0.5
    """The share of those asked who must answer."""
    sample: int | None = None
    """About how many participants an update is asked of. None is all."""
    deadline: float = 60.0
    """Seconds that nodes have for one exchange."""
    attempts: int = 1
    pause: float = 0.0
    """Seconds between attempts."""
    wait_for_all: bool = False
    """For the few sums that decide something: wait for everyone online before settling for the quorum."""


@dataclass(frozen=True)
class Total:
    values: NDArray[np.float64]
    participants: int
    cells: NDArray[np.bool_]
    """The cells that were asked for; the others hold zeros. A scalar True for a task without cells."""
    noise: float = 0.0
    """The standard deviation of the privacy noise in each value."""
    dropout: float = 0.0
    """The share of this role's participants who have lately been dropping out of a sum."""


@dataclass(frozen=True)
class _Release:
    values: NDArray[np.float64]
    nodes: Nodes
    noise: float

    def __add__(self, other: "_Release") -> "_Release":
        return _Release(
            self.values + other.values, self.nodes | other.nodes, math.hypot(self.noise, other.noise)
        )


@dataclass
class _Turnout:
    """How a role has been answering. It sets the room left for dropouts, and no rule rests on it."""

    dropout: float = 0.0
    silent: frozenset[int] = frozenset()
    """The nodes that didn't deliver in the last exchange."""
    lost: int = 0
    """The participants whom it could not count, for that or for their block's sake."""
    assured: float = 1.0
    """The part of those asked whose shares of the noise must be enough."""


class Federation:
    def __init__(
        self,
        grid: Grid,
        rules: Rules,
        summation: Summation = plain_sum,
        journal: Journal | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        """A budget in `ledger` turns differential privacy on: every sum is then clipped and noised."""
        self.grid, self.rules, self.summation = grid, rules, summation
        self.journal, self.ledger = journal or Journal(), ledger or Ledger()
        self._roster = Roster(grid, rules.deadline)
        self._census: dict[Role, tuple[str, _Release]] = {}
        self._turnout = {role: _Turnout() for role in ROLES}
        self._sampler = np.random.default_rng(0)

    def under(self, **rules: Any) -> Self:
        """This federation, with all that it remembers shared, under some other rules."""
        other = copy(self)
        other.rules = replace(self.rules, **rules)
        return other

    def size(self, role: Role) -> int:
        """How many participants of `role` are online."""
        return int(
            self._once(f"size-of-{role}", lambda: {"size": np.array(people(self.online(role)))})["size"]
        )

    def sum(self, task: Task) -> Total:
        """The sum of the answers to `task`, over enough participants, or else `NoSum`.

        A task that the journal holds is not asked again.
        """
        ask = self._wait_for_everyone if self.rules.wait_for_all else self._persist
        answer = self._once(task.digest, lambda: ask(task), fixed=task.protection is not Protection.UPDATE)
        participants, noise, dropout = answer["figures"].tolist()
        return Total(answer["values"], int(participants), answer["cells"], noise, dropout)

    def online(self, role: Role) -> Nodes:
        return self._roster.online(role, afresh=True)

    def _once(self, question: str, ask: Callable[[], Arrays], *, fixed: bool = True) -> Arrays:
        if (known := self.journal.recall(question)) is not None:
            return known
        if self.journal.unread:  # other settings, or another version of the method, asked for those
            self.ledger.replan()
            self.journal.set_aside_unread()
        return self.journal.record(question, ask, fixed=fixed)

    def _wait_for_everyone(self, task: Task) -> Arrays:
        strict, turnout = self.under(quorum=1, attempts=1), self._turnout[task.role]
        until, silences = time.monotonic() + patience.DEADLINES * self.rules.deadline, list[frozenset[int]]()
        while time.monotonic() < until and patience.worth_another(silences):
            turnout.dropout = 0  # so that no cell is closed to leave room for dropouts
            with suppress(NoSum):
                return strict._persist(task)
            silences.append(turnout.silent)
            time.sleep(self.rules.pause)
        return self._persist(task)

    def _persist(self, task: Task) -> Arrays:
        turnout, losses = self._turnout[task.role], list[int]()
        for attempt in range(self.rules.attempts):
            if attempt:
                time.sleep(self.rules.pause)
            nodes = self._invite(task, self._roster.online(task.role, afresh=attempt > 0))
            # A margin keeps thin cells closed. Hope for the best turnout seen, then settle for the usual.
            expected = min if 2 * attempt < self.rules.attempts else statistics.median_high
            margin = expected(losses) if losses else round(turnout.dropout * people(nodes))
            release, cells = self._gated(task, nodes, margin)
            if release:
                figures = np.array([people(release.nodes), release.noise, turnout.dropout])
                return {"values": release.values, "cells": cells, "figures": figures}
            losses.append(turnout.lost)
        raise NoSum(
            f"Too few {spoken(task.role)} participants answered the task '{task.name}': "
            f"a sum needs {self.rules.minimum}, and {self.rules.quorum:.0%} of those asked."
        )

    def _invite(self, task: Task, online: Nodes) -> Nodes:
        if task.protection is Protection.REPEATED_ROW_COUNTS:
            self._cut_blocks(task.role, online)
        # The server knows whom it draws, so under a budget a sample would only lose signal.
        sample = None if self.ledger.budget else self.rules.sample
        if not (task.protection is Protection.UPDATE and sample and people(online) > sample):
            return online
        units = [{node: held} for node, held in online.items()]
        if family := self._family(task.census or task):
            # Only whole blocks could be counted, so those are what is drawn.
            units = [block for block in self._cut_blocks(family, online) if block.keys() <= online.keys()]
        units = [units[place] for place in self._sampler.permutation(len(units))]
        enough = np.searchsorted(np.cumsum([people(unit) for unit in units]), sample) + 1
        return {node: online[node] for node in sorted(set().union(*units[:enough]))}

    def _gated(self, task: Task, nodes: Nodes, margin: int) -> tuple[_Release | None, NDArray[np.bool_]]:
        """The sum over those cells that could spare `margin` contributors, and which cells they are."""
        if not task.census:
            return self._topped_up(task, nodes), np.array(True)
        if self.ledger.budget and task.census.shape == (1,):
            # The only cell is the whole sum, whose size is known without noise.
            return self._exchange(task, self._countable(task, nodes)), np.array([True])
        if not (census := self._count(task.census, nodes)):
            return None, np.array(False)
        nodes = self._countable(task, {node: nodes[node] for node in nodes if node in census.nodes})
        absent = people(census.nodes, census.nodes.keys() - nodes.keys())
        exact_total = bool(self._family(task)) and not self.ledger.budget
        cells, spare = open_cells(census.values, self.rules.minimum + absent, margin, cover=exact_total)
        return self._exchange(task, nodes, cells, spare), cells

    def _count(self, census: Task, nodes: Nodes) -> _Release | None:
        """Each cell's contributors. No one is counted again unless absences since would close a cell."""
        digest, known = self._census.get(census.role, ("", None))
        if known and digest == census.digest:
            absent = people(known.nodes, known.nodes.keys() - nodes.keys())
            thinnest = known.values[known.values >= self.rules.minimum].min(initial=math.inf)
            if thinnest - absent < self.rules.minimum or 2 * absent > people(known.nodes):
                known = None
        else:
            known = None
        if known := self._topped_up(census, nodes, known):
            self._census[census.role] = census.digest, known
        return known

    def _topped_up(self, task: Task, nodes: Nodes, known: _Release | None = None) -> _Release | None:
        """A sum, and further sums over those left out, since one dropout costs a whole block."""
        turnout, silent = self._turnout[task.role], None
        for _ in range(self.rules.attempts if self._family(task) and not self.ledger.budget else 1):
            rest = {node: held for node, held in nodes.items() if not known or node not in known.nodes}
            if people(rest) < 0.1 * people(nodes) or not (rest := self._countable(task, rest)):
                break
            if more := self._exchange(task, rest):
                known = known + more if known else more
            if not known or turnout.silent == silent:
                break
            silent = turnout.silent
        return known

    def _exchange(
        self, task: Task, nodes: Nodes, cells: NDArray[np.bool_] | None = None, spare: float = math.inf
    ) -> _Release | None:
        """One sum, which is unmasked only if it lacks at most `spare` of the participants asked."""
        asked, turnout = people(nodes), self._turnout[task.role]
        if asked < self.rules.minimum:
            return None
        fewest, noise = self.rules.minimum, 0.0
        if self.ledger.budget:
            fewest = max(fewest, math.floor(turnout.assured * asked))
            noise = task.bound / math.sqrt(fewest * self.ledger.quote(task.role, task.share))

        def accept(delivered: set[int]) -> set[int]:
            counted = self._countable(task, {node: nodes[node] for node in delivered})
            size, answered = people(counted), people(nodes, delivered) / asked
            turnout.silent, turnout.lost = frozenset(nodes.keys() - delivered), asked - size
            turnout.dropout += (1 - answered - turnout.dropout) * min(asked, 50) / 150
            self._roster.forget(turnout.silent)
            if size < self.rules.minimum or answered < self.rules.quorum:
                return set()
            turnout.assured = 1.0 if size == asked else 0.9 * size / asked
            if size < fewest or asked - size > spare:
                return set()
            if family := self._family(task):
                self.ledger.set_blocks(family, blocks.after_sum(self.ledger.blocks(family), counted))
            if noise:
                self.ledger.charge(task.role, task.share.purpose, (task.bound / noise) ** 2 / size)
            return set(counted)

        request = Request(task, asked, noise, cells)
        if not (result := self.summation(self.grid, request, nodes, accept, self.rules.deadline)):
            return None
        counted = {node: nodes[node] for node in sorted(result[1])}
        return _Release(decode(result[0]).reshape(task.shape), counted, noise * math.sqrt(people(counted)))

    def _family(self, task: Task) -> str | None:
        """The sums that share blocks with this one, because some figure could be the same in both."""
        if task.role != "training" or task.protection in (
            Protection.REPEATED_ROW_COUNTS,
            Protection.EVALUATION,
        ):
            return task.role
        if self.ledger.budget:
            return None
        families = {
            Protection.HEAD_COUNT: "census",
            Protection.SUMMARY: task.name,
            Protection.ROW_COUNTS: task.role,
        }
        return families.get(task.protection)

    def _countable(self, task: Task, nodes: Nodes) -> Nodes:
        if not (family := self._family(task)):
            return nodes
        allowed = blocks.countable(self.ledger.blocks(family), nodes, self.rules.minimum)
        return {node: nodes[node] for node in sorted(allowed)}

    def _cut_blocks(self, family: str, nodes: Nodes) -> list[Nodes]:
        self.ledger.set_blocks(family, blocks.finest(self.ledger.blocks(family), nodes, self.rules.minimum))
        return self.ledger.blocks(family)
