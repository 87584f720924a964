"""One split, run as a study of phones would run it: masks, waits, the release gate and the audit."""

import math
from collections import Counter
from contextlib import closing, suppress
from typing import NamedTuple

from wearfair.errors import UserError
from wearfair.events import Fairness, Listener
from wearfair.fairness.result import Audit
from wearfair.model.threads import one_thread
from wearfair.report.card import StudyFigures
from wearfair.roles import MIN_PARTICIPANTS, ROLES
from wearfair.server.app import Trained, train
from wearfair.server.checkpoint_survey import CheckpointSurvey
from wearfair.server.evaluation import Unscored, compare, evaluate
from wearfair.server.gathering import gather
from wearfair.settings import Settings
from wearfair.simulation.availability import DAY, HOUR, PhoneGrid
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.folds import Fold
from wearfair.simulation.shards import Shard
from wearfair.strategies.job import Job
from wearfair.study.folder import ENROLLED_SHARE, SAMPLE
from wearfair.sums.asking import Question
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.ledger import Ledger
from wearfair.sums.roster import Roster
from wearfair.sums.task import Protection

LONGEST_GATHERING = 30 * DAY


class PhoneStudy(NamedTuple):
    trained: Trained
    audit: Audit | None
    """From sums, if enough held-out participants answered."""
    figures: StudyFigures


def run_study(cohort: Cohort, fold: Fold, settings: Settings, listener: Listener) -> PhoneStudy:
    shard = Shard(cohort.samples, fold.roles, 1, "cpu", MIN_PARTICIPANTS, settings.seed, cohort.attributes)
    grid = shard.grid_of(PhoneGrid)
    grid.come_and_go(settings.availability, settings.seed)
    clock, heard = grid.clock, Counter[int]()
    roster = Roster(grid, clock, window=settings.availability.window_hours * HOUR)

    def count_rounds(question: Question) -> None:
        if question.state == "sum" and question.task.protection is Protection.UPDATE:
            heard.update(question.sum.counted.keys())

    def give_up(*_: object) -> None:
        if clock.now() > LONGEST_GATHERING:
            raise UserError(
                f"The study never starts: it needs {MIN_PARTICIPANTS} participants of each role to visit."
            )

    rules = Rules(sample=SAMPLE, masked=True, seed=settings.seed)
    federation = Federation(
        grid, rules, ledger=Ledger(budget=settings.privacy.budget), roster=roster, watch=count_rounds
    )
    declared = cohort.declared(settings)

    def release() -> float:
        with suppress(Unscored):  # a study then releases the baseline
            compare(federation, trained.model, trained.baseline, declared)
        return clock.now()

    def audit() -> tuple[Audit | None, float]:
        with suppress(Unscored):
            return evaluate(
                federation, trained.model, trained.baseline, declared, settings.reported_specificity
            ), clock.now()
        return None, clock.now()

    def tell(points: list[Fairness]) -> None:
        for point in points:
            listener(point)

    with one_thread(), closing(CheckpointSurvey(lambda: federation, declared, tell)) as survey:
        wanted = {role: math.ceil(ENROLLED_SHARE * len(fold.members(role))) for role in ROLES}
        gather(roster, lambda: wanted, lambda: grid.nodes, tell=give_up)
        trained = train(Job(federation, cohort.manifest, settings, listener, observer=survey))
        released, (result, audited) = federation.together(release, audit)
    training = [
        node for node, name in zip(grid.nodes, fold.roles, strict=True) if fold.roles[name] == "training"
    ]
    size = sum(array.nbytes for array in trained.model.arrays.values())
    return PhoneStudy(
        trained, result, grid.figures(released, audited, size, [heard[node] for node in training])
    )
