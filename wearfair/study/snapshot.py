"""How a study or a simulation stands at this moment, from its files alone. The page and metrics show this."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

from wearfair.errors import UserError
from wearfair.events import BASELINE, Decision, Event, Round, read_events
from wearfair.fairness.result import Audit
from wearfair.files import read_document, stamp
from wearfair.settings import Settings
from wearfair.study.folder import Study
from wearfair.study.monitoring_rounds import MonitoringRound, round_files
from wearfair.study.problems import explain_node_problems
from wearfair.study.releases import History, Releases
from wearfair.study.status import Status
from wearfair.sums.ledger import Entries

T = TypeVar("T")


@dataclass(frozen=True)
class Snapshot:
    name: str
    subject: str
    state: str
    """A study's `Status.state`. A simulation is "training", "silent" or "finished"."""
    events: Sequence[Event]
    audit: Audit | None
    report: Path | None
    """The folder of `audit`'s report, which during retraining is an earlier run's."""
    epsilon: float | None
    synthetic: bool = False

    status: Status | None = None
    """This and the rest are a study's."""
    epsilon_spent: float | None = None
    history: History = field(default_factory=History)
    checks: Sequence[MonitoringRound] = ()
    every_hours: float = 0
    problems: Sequence[str] = ()
    """What the operator should see to, although the study goes on."""

    @property
    def healthy(self) -> bool:
        return self.state not in ("stopped", "failed", "silent")

    @property
    def measured(self) -> MonitoringRound | None:
        """The latest evaluation round that had new rows to measure. Its alarms are the ones that stand."""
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

    report = max((file.parent for file in study.path.glob("runs/*/report.html")), default=None)
    events, audit, checks = list[Event](), None, list[MonitoringRound]()
    with optional(study.events):
        events = current_events(study.events)
    if report:
        with optional(report / "report.json"):
            audit = current_document(report / "report.json", Audit)
    for file in round_files(study):
        with optional(file):
            checks += filter(None, [current_document(file, MonitoringRound)])
    with optional(study.problems_file):
        problems += explain_node_problems(study)

    ledger = current_document(study.ledger_file, Entries)
    budget = ledger.budget if ledger else None
    with suppress(UserError):  # the server says what is wrong with it
        if not ledger and (settings := current_document(study.training_file, Settings)):
            budget = settings.privacy.budget
    return Snapshot(
        name=study.path.resolve().name,
        subject=f"A study at {study.settings.address}, run {study.latest_run}",
        state=status.state if status.running or status.state == "failed" else "stopped",
        events=events,
        audit=audit,
        report=report,
        epsilon=budget.epsilon if budget else None,
        status=status,
        epsilon_spent=ledger.epsilon_spent if ledger else 0 if budget else None,
        history=Releases(study).history(),
        checks=checks,
        every_hours=study.settings.monitoring.every_hours,
        problems=problems,
    )


def current_events(path: Path) -> list[Event]:
    return _events_as_of(path, stamp(path)) if path.exists() else []


def current_document(path: Path, kind: type[T]) -> T | None:
    return cast(T, _document_as_of(path, stamp(path), cast(Any, kind))) if path.exists() else None


@lru_cache(1)
def _events_as_of(path: Path, version: object) -> list[Event]:
    return read_events(path)


@lru_cache(128)
def _document_as_of(path: Path, version: object, kind: Any) -> object:
    return read_document(path, kind)
