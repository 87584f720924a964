"""Scheduled evaluation rounds on participants' new rows, and what their alarms set off."""

import logging
import shutil
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

import numpy as np

from wearfair.errors import UserError
from wearfair.fairness.alarms import EVERYONE, Key, Readings, Sum
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.cells import Cells, Cut
from wearfair.model.model import Model
from wearfair.report.live_alarms import explain_alarm
from wearfair.roles import ROLES, Role, spoken
from wearfair.study.folder import Study
from wearfair.study.monitoring_rounds import (
    MonitoringRound,
    ask_for_retraining,
    monitoring_folder,
    read_rounds,
    retraining_asked,
    save_round,
)
from wearfair.study.releases import Releases
from wearfair.sums.cells import FAINT
from wearfair.sums.federation import Federation, NoSum
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import BudgetSpent
from wearfair.tasks.bookmarks import Period
from wearfair.tasks.monitoring import Arrivals, Shifts

log = logging.getLogger("wearfair")

Federate = Callable[[Journal], Federation]

REMEMBERED = 4
"""An alarm is new if none of this many rounds before it raised the same."""


def monitor(study: Study, run: int, federation: Federate) -> None:
    """Hold evaluation rounds when they are due, until retraining is asked for."""
    checks, seconds = read_rounds(study), 3600 * study.settings.monitoring.every_hours
    roster = federation(Journal()).roster
    while not retraining_asked(study, run):
        latest = checks[-1] if checks else None
        due = not latest or latest.run != run or (datetime.now(UTC) - latest.time).total_seconds() >= seconds
        if seconds and due and not (latest and latest.last):
            hold_round(study, run, federation, checks)
            checks = read_rounds(study)
        else:
            roster.look()  # or those who are away when the next round opens would be taken for gone
            roster.clock.sleep(0.25)


def hold_round(
    study: Study, run: int, federation: Federate, earlier: Sequence[MonitoringRound]
) -> MonitoringRound:
    number = earlier[-1].round + 1 if earlier else 0
    check = MonitoringRound(round=number, run=run, trained=number, counted=dict.fromkeys(ROLES, number))
    if earlier and earlier[-1].run == run:
        check.trained, check.counted = earlier[-1].trained, dict(earlier[-1].counted)
    sums = _gather(study, federation, check)
    settings = study.settings.monitoring
    if EVERYONE in sums:
        readings = Readings(sums, study.schema.features)
        check.subgroups = readings.standings()
        check.alarms = readings.alarms(settings.false_alarms, settings.least_shift, _usual(earlier))
    save_round(study, check)
    shutil.rmtree(monitoring_folder(study) / "journals")

    study.record("monitor", round=number, model=check.model, alarms=len(check.alarms), notes=check.notes)
    for note in check.notes:
        log.info("Evaluation round %d: %s", number, note)
    for alarm in check.alarms:
        study.record("alarm", round=number, kind=alarm.kind, text=explain_alarm(check, alarm))
        log.warning("Alarm: %s", explain_alarm(check, alarm))
    # Retraining doesn't undo a drift, so an alarm that stays on must not start run after run.
    measured = [past for past in earlier if past.subgroups][-REMEMBERED:]
    known = {(alarm.kind, alarm.subgroup) for past in measured for alarm in past.alarms}
    new = [alarm for alarm in check.alarms if (alarm.kind, alarm.subgroup) not in known]
    if new and settings.retrain:
        try:
            log.info("Run %d begins.", ask_for_retraining(study, explain_alarm(check, new[0])))
        except UserError as error:
            log.warning("%s", error)
    return check


def _gather(study: Study, federation: Federate, check: MonitoringRound) -> dict[Key, Sum]:
    """Each subgroup's sum over the three roles. `check` gains what was counted, and what was not."""
    in_use = Releases(study).history().in_use
    assert in_use
    model, check.model = Model.load(in_use.folder(study)), str(in_use)
    sums: dict[Key, Sum] = {}
    silent, idle = [], []

    def ask(role: Role) -> None:
        journal = Journal(monitoring_folder(study) / "journals" / f"{check.round}-{in_use.slug}-{role}")
        period = Period(check.round, check.counted[role], check.trained)
        planned = study.settings.monitoring.planned_rounds
        try:
            found = survey(federation(journal), role, model, study.schema.declared, period, planned)
        except NoSum as error:
            silent.append(error)
            check.notes.append(f"Too few {spoken(role)} participants answered.")
            return
        except BudgetSpent as error:
            check.notes += [] if check.last else [f"Monitoring has stopped. {error}"]
            check.last = True
            return
        if found:
            check.counted[role] = check.round
        elif check.round != check.trained:
            idle.append(spoken(role))
        sums.update({key: sums[key] + part if key in sums else part for key, part in found.items()})

    federation(Journal()).together(*(partial(ask, role) for role in ROLES))
    if len(silent) == len(ROLES):
        raise silent[0]
    if idle:
        roles = "" if len(idle) == len(ROLES) else f"{' or '.join(idle)} "
        check.notes.append(
            f"Too few {roles}participants have new rows. Any that they have wait for the next round."
        )
    return sums


def survey(
    federation: Federation,
    role: Role,
    model: Model,
    attributes: Sequence[Attribute],
    period: Period,
    planned: int,
) -> dict[Key, Sum]:
    """The summed shifts of each subgroup of `role` that has enough participants with new rows."""
    cells = Cells(tuple(map(Cut, attributes)))
    arrivals = federation.sum(Arrivals(role=role, cells=cells, period=period, planned=planned))
    minimum = federation.rules.minimum + round(2 * arrivals.noise)
    if (
        not arrivals.cells.any()
        or (arrivals.noise and arrivals.values[0, 0] < minimum)
        or period.round == period.since
    ):
        return {}

    cells, noisy = cells.merged(arrivals.values, minimum, FAINT), federation.ledger.budget is not None
    shifts = Shifts(role=role, cells=cells, period=period, planned=planned, model=model, noisy=noisy)
    total = federation.sum(shifts)
    keys = [
        EVERYONE,
        *(Key(grouping.name, level) for grouping in cells.groupings for level in grouping.levels),
    ]
    asked = np.broadcast_to(total.cells, shifts.shape[:-1])
    return {
        key: Sum(total.values[:, *place], np.square(total.noise) * asked[:, *place])
        for key, *place in zip(keys, *cells.places, strict=True)
        if asked[:, *place].any()
    }


def _usual(checks: Sequence[MonitoringRound]) -> dict[str, float]:
    """Each subgroup's median F1."""
    found = defaultdict(list)
    for check in checks:
        for name, standing in check.subgroups.items():
            if standing.f1 is not None:
                found[name].append(standing.f1)
    return {name: statistics.median(f1s) for name, f1s in found.items()}
