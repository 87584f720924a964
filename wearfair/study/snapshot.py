"""How a study or a simulation stands at this moment, from its files alone. The page and metrics show this."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypeVar, cast

from pydantic import BaseModel

from wearfair.errors import UserError
from wearfair.events import BASELINE, Decision, Event, Fairness, Round, read_events
from wearfair.fairness.alarms import Alarm, Standing
from wearfair.fairness.gate import GateResult
from wearfair.fairness.result import Audit
from wearfair.files import read_document, stamp
from wearfair.roles import Role
from wearfair.settings import Settings
from wearfair.study.folder import FAIRNESS, Study
from wearfair.study.monitoring_rounds import MonitoringRound, read_rounds, retraining_asked, standing_alarms
from wearfair.study.nodes import NodeState, Sightings, node_states
from wearfair.study.problems import NodeProblems, explain
from wearfair.study.releases import History, Releases, RunModel
from wearfair.study.status import Status
from wearfair.sums.ledger import Entries

T = TypeVar("T", bound=BaseModel)

DROWNED = Standing(participants=None, f1=None, shift=None, noisy=True)


@dataclass(frozen=True)
class Assessment:
    """An audit of a run's model: the gate's, on validation participants, or the final one."""

    run: int
    against: RunModel
    role: Role
    time: datetime
    audit: Audit


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    subject: str
    state: str
    """A study's `Status.state`. A simulation is "training", "silent" or "finished"."""
    strategy: str
    events: Sequence[Event]
    """Of the latest run. A simulation is run 1."""
    events_time: datetime | None
    assessments: Sequence[Assessment]
    reports: Mapping[int, Path]
    """Each run's `report.html`."""
    epsilon: float | None
    synthetic: bool = False
    run: int = 1
    folds: int = 1
    checkpoints: Sequence[Fairness] = ()
    """Of the latest run."""
    checkpoints_time: datetime | None = None

    status: Status | None = None
    """This and the rest are a study's."""
    epsilon_spent: float | None = None
    history: History = field(default_factory=History)
    checks: Sequence[MonitoringRound] = ()
    every_hours: float = 0
    window_hours: float = 0
    nodes: Sequence[NodeState] = ()
    retraining: bool = False
    """Whether the next run has been asked for, and has not begun."""
    problems: Sequence[str] = ()
    """What the operator should see to, although the study goes on."""

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def final_audits(self) -> dict[int, Assessment]:
        return {one.run: one for one in self.assessments if one.role == "held_out"}

    @property
    def audit(self) -> Audit | None:
        """The latest final one, which during retraining is an earlier run's."""
        return next((one.audit for one in reversed(self.final_audits.values())), None)

    @cached_property
    def alarms(self) -> list[tuple[MonitoringRound, Alarm]]:
        return standing_alarms(self.checks)

    @property
    def healthy(self) -> bool:
        return self.state not in ("stopped", "failed", "silent")

    @property
    def training(self) -> bool:
        return self.state in ("training", "waiting") and not self.history.decision(self.run)

    @property
    def measured(self) -> MonitoringRound | None:
        """The latest evaluation round that had new rows to measure."""
        return next((check for check in reversed(self.checks) if check.subgroups), None)

    @property
    def progress(self) -> dict[int | None, Round]:
        """The latest round of each fold, with the model that is kept last."""
        latest = {event.fold: event for event in self.events if isinstance(event, Round)}
        return dict(sorted(latest.items(), key=lambda pair: (pair[0] is None, pair[0])))

    def decisions(self, fold: int | None) -> dict[tuple[str, int | None], list[Decision]]:
        """By "baseline" or "model", and by cluster."""
        found: dict[tuple[str, int | None], list[Decision]] = {}
        for event in self.events:
            if isinstance(event, Decision) and event.fold == fold:
                found.setdefault(
                    ("baseline" if event.strategy == BASELINE else "model", event.cluster), []
                ).append(event)
        return found


def of_study(study: Study) -> Snapshot:
    """A file that is only shown is left out if it is damaged, and named among the problems."""
    status = study.status()
    problems = [status.settings_problem] if status.settings_problem and status.running else []

    @contextmanager
    def optional(file: Path) -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError):
            problems.append(f"{file} is damaged, so what it holds is not shown.")

    def shown(file: Path, kind: type[T]) -> T | None:
        with optional(file):
            return current_document(file, kind)
        return None

    history, events, run = Releases(study).history(), list[Event](), study.latest_run
    with optional(study.events):
        events = current_events(study.events)
    checkpoints, scored = list[Fairness](), study.run_folder(run) / FAIRNESS
    with optional(scored):
        checkpoints = scored_checkpoints(current_events(scored))
    reports = {
        int(file.parent.name): file
        for file in sorted(study.path.glob("runs/[0-9][0-9][0-9][0-9]/report.html"))
    }
    assessments = []
    for number in range(1, run + 1):
        folder, decision = study.run_folder(number), history.decision(number)
        if decision and (gate := shown(folder / "gate.json", GateResult)):
            assessments.append(Assessment(number, decision.against, "validation", decision.time, gate.audit))
        if number in reports and (audit := shown(folder / "report.json", Audit)):
            assessments.append(final_audit(number, folder, audit))
    checks = read_rounds(study, lambda file: shown(file, MonitoringRound))
    sightings = shown(study.nodes_file, Sightings) or Sightings()
    faults = shown(study.problems_file, NodeProblems) or NodeProblems()
    nodes = node_states(study, status, history, sightings, faults.nodes)
    problems += [explain(node.name, problem) for node in nodes for problem in node.problems]

    ledger, settings = current_document(study.ledger_file, Entries), None
    with suppress(UserError):  # the server says what is wrong with it
        settings = current_document(study.run_folder(run) / "settings.toml", Settings)
        settings = settings or current_document(study.training_file, Settings)
    budget = ledger.budget if ledger else settings.privacy.budget if settings else None
    return Snapshot(
        folder=study.path,
        subject=f"A study at {study.settings.address}, run {run}",
        state=status.state if status.running or status.state == "failed" else "stopped",
        strategy=settings.strategy if settings else status.strategy,
        events=events,
        events_time=written(study.events) if events else None,
        assessments=assessments,
        reports=reports,
        epsilon=budget.epsilon if budget else None,
        run=run,
        checkpoints=checkpoints,
        checkpoints_time=written(scored) if checkpoints else None,
        status=status,
        epsilon_spent=ledger.epsilon_spent if ledger else 0 if budget else None,
        history=history,
        checks=[*map(_without_unweighed_noise, checks)] if budget else checks,
        every_hours=study.settings.monitoring.every_hours,
        window_hours=study.settings.window_hours,
        nodes=nodes,
        retraining=retraining_asked(study, run),
        problems=problems,
    )


def final_audit(run: int, folder: Path, audit: Audit) -> Assessment:
    return Assessment(
        run, RunModel(run=run, part="baseline"), "held_out", written(folder / "report.json"), audit
    )


def scored_checkpoints(events: Sequence[Event]) -> list[Fairness]:
    """Of the model that is kept or, until it has any, of the first fold. By stage, and then round."""
    points = [event for event in events if isinstance(event, Fairness)]
    stages: dict[str, dict[int, Fairness]] = {}
    for point in [point for point in points if point.fold is None] or points:
        if any(earlier.kept for earlier in stages.setdefault(point.stage, {}).values()):
            stages[point.stage] = {}  # that network only helped to make this one
        stages[point.stage][point.round] = point
    return [stage[number] for stage in stages.values() for number in sorted(stage)]


def written(file: Path) -> datetime:
    return datetime.fromtimestamp(file.stat().st_mtime, UTC)


def _without_unweighed_noise(check: MonitoringRound) -> MonitoringRound:
    """Version 0.1.0 saved noisy figures with nothing to say how noisy."""
    subgroups = {name: standing if standing.noisy else DROWNED for name, standing in check.subgroups.items()}
    return check.model_copy(update={"subgroups": subgroups})


def current_events(path: Path) -> list[Event]:
    return _events_as_of(path, stamp(path)) if path.exists() else []


def current_document(path: Path, kind: type[T]) -> T | None:
    if not path.exists():
        return None
    version = stamp(path)
    if path not in _documents or _documents[path][0] != version:
        _documents[path] = version, read_document(path, kind)
    return cast(T, _documents[path][1])


@lru_cache(2)
def _events_as_of(path: Path, version: object) -> list[Event]:
    return read_events(path)


_documents: dict[Path, tuple[object, BaseModel]] = {}
