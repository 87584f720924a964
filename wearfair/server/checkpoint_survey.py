"""Fairness by round in a study, from sums that are asked beside training and that nothing waits for."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from wearfair.errors import UserError
from wearfair.events import BASELINE, Fairness
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.cells import Cells, Cut
from wearfair.fairness.counts import pool
from wearfair.fairness.summary import summarise
from wearfair.model.model import Model
from wearfair.server.checkpoints import Checkpoints, fairness
from wearfair.server.evaluation import Survey
from wearfair.strategies.job import Checkpoint
from wearfair.study.protocol import MAX_MESSAGE
from wearfair.sums.federation import Federation
from wearfair.tasks.checkpoints import CheckpointDeviations, CheckpointTallies

log = logging.getLogger("wearfair")


class CheckpointSurvey:
    """An observer of one run. It asks one head count and one audit's two sums, however long training is.

    Each further answer would help to average the secret weights away. So all of the first stage's chosen
    checkpoints go together once one is kept, and the next figures are the release gate's.
    """

    def __init__(
        self,
        federation: Callable[[], Federation],
        attributes: Sequence[Attribute],
        tell: Callable[[list[Fairness]], None],
    ) -> None:
        self._federate, self._cuts, self._tell = federation, [*map(Cut, attributes)], tell
        self._checkpoints, self._begun = Checkpoints(), ExitStack()
        self._first: Checkpoint | None = None
        self._over = not attributes

    def __call__(self, checkpoint: Checkpoint) -> None:
        if self._over or self._federation.ledger.budget:
            return
        self._checkpoints.take(checkpoint)
        if not self._first and checkpoint.strategy != BASELINE:
            self._first = checkpoint
            self._begin(self._divide)  # early, so that it is in by the time that it is wanted
        baseline, chosen = self._checkpoints.baseline, self._checkpoints.chosen
        if baseline and (kept := next((one for one in chosen if one.kept), None)) and not self._over:
            self._over = True
            stage = [*(one for one in chosen if one.stage == kept.stage and one.round != kept.round), kept]
            self._begin(lambda: self._score(_fitting(stage), baseline))

    def close(self) -> None:
        """Stop asking. A question that is open stays in the journal."""
        self._begun.close()

    @cached_property
    def _federation(self) -> Federation:
        return self._federate()

    def _begin(self, work: Callable[[], object]) -> None:
        def contained() -> None:
            try:
                work()
            except Exception as error:  # whatever goes wrong here, training goes on
                self._over, foreseen = True, isinstance(error, UserError | OSError)
                log.warning("This run has no fairness by round. %s", error, exc_info=not foreseen)

        self._begun.enter_context(self._federation.clock.beside(contained))

    def _divide(self) -> Cells:
        assert self._first
        return Survey(self._federation, "validation", {"model": self._first.model}).divide(self._cuts)

    def _score(self, stage: list[Checkpoint], baseline: Model) -> None:
        if not (cells := self._divide()).cuts:
            raise UserError("No attribute has two subgroups of five validation participants.")
        models = tuple(checkpoint.model for checkpoint in stage)
        tallies = CheckpointTallies(role="validation", checkpoints=models, baseline=baseline, cells=cells)
        first = self._federation.sum(tallies)
        pooled = tuple(map(pool, tallies.sums(first.values)))
        deviations = CheckpointDeviations(
            role="validation", checkpoints=models, baseline=baseline, cells=cells, pooled=pooled
        )
        if not first.cells.any() or not (second := self._federation.sum(deviations)).cells.any():
            raise UserError("Too few of the validation participants who answered have labelled rows.")

        withheld, layout = ~np.asarray(first.cells & second.cells)[cells.places], tallies.audits[0].layout
        for counts in pooled:
            for name in tallies.wanted:
                counts[name][withheld] = 0
        self._tell(
            [
                fairness(checkpoint, summarise(layout, counts, moves))
                for checkpoint, counts, moves in zip(
                    stage, pooled, deviations.sums(second.values), strict=True
                )
            ]
        )


def _fitting(stage: list[Checkpoint]) -> list[Checkpoint]:
    """The latest that, with the baseline, fit in one message."""
    size = sum(array.nbytes for array in stage[0].model.arrays.values())
    return stage[-max(1, MAX_MESSAGE // 2 // size - 1) :]
