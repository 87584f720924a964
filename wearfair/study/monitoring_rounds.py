"""What monitoring has found: a file for each evaluation round, in the study's `monitoring` folder."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from wearfair.errors import UserError
from wearfair.fairness.alarms import EVERYONE, Alarm, Kind, Standing
from wearfair.files import read_document, write_atomically
from wearfair.roles import Role
from wearfair.settings import Settings
from wearfair.study.folder import Study

RECENT = 100
"""The measured rounds that the page shows, and over which a subgroup's usual F1 is taken."""


class MonitoringRound(BaseModel):
    """One evaluation round. The first after each run only marks where the new rows will begin."""

    format: Literal[1] = 1
    round: int
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    run: int
    model: str = ""
    trained: int
    """The first round after the run."""
    counted: dict[Role, int]
    """For each role, the last round that counted its new rows."""
    subgroups: dict[str, Standing] = {}
    """Empty if too few participants had new rows."""
    alarms: list[Alarm] = []
    notes: list[str] = []
    last: bool = False
    """The privacy budget allows no more."""

    @property
    def everyone(self) -> Standing | None:
        return self.subgroups.get(str(EVERYONE))


def standing_alarms(checks: Sequence[MonitoringRound]) -> list[tuple[MonitoringRound, Alarm]]:
    """An alarm stands until its figure is measured again. New rows without labels end none about F1."""
    standing: list[tuple[MonitoringRound, Alarm]] = []
    for check in checks:
        if not (everyone := check.everyone):
            continue
        measured: set[Kind] = {alarm.kind for alarm in check.alarms}
        if everyone.participants is not None:
            measured.add("inputs_drifted")
        if everyone.shift is not None:
            measured |= {"f1_fell", "gap_widened"}
        standing = [(earlier, alarm) for earlier, alarm in standing if alarm.kind not in measured]
        standing += [(check, alarm) for alarm in check.alarms]
    return standing


def monitoring_folder(study: Study) -> Path:
    return study.path / "monitoring"


def read_rounds(
    study: Study,
    read: Callable[[Path], MonitoringRound | None] = lambda file: read_document(file, MonitoringRound),
) -> list[MonitoringRound]:
    """The latest, oldest first. Those that measured no F1 push out no earlier one, nor so its alarms."""
    checks, measured = [], 0
    for file in sorted(monitoring_folder(study).glob("[0-9]*.json"), reverse=True):
        if check := read(file):
            checks.append(check)
            measured += bool(check.everyone and check.everyone.shift is not None)
        if measured == RECENT:
            break
    return checks[::-1]


def save_round(study: Study, check: MonitoringRound) -> None:
    monitoring_folder(study).mkdir(exist_ok=True)
    write_atomically(monitoring_folder(study) / f"{check.round:06}.json", check.model_dump_json(indent=1))


def retraining_asked(study: Study, run: int) -> bool:
    return (study.run_folder(run) / "retrain").exists()


def ask_for_retraining(study: Study, reason: str) -> int:
    """Have the server begin the next run, whose number this returns."""
    run = study.latest_run
    if not (study.run_folder(run) / "model").exists():
        raise UserError(f"Run {run} has not finished training yet.")
    if Settings.of(study.training_file).privacy.budget:
        raise UserError("The privacy budget covers one run, so this study cannot train again.")
    write_atomically(study.run_folder(run) / "retrain", f"{reason}\n")
    study.record("retrain", run=run + 1, reason=reason)
    return run + 1
