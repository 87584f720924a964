"""What monitoring has found: a file for each evaluation round, in the study's `monitoring` folder."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from wearfair.errors import UserError
from wearfair.fairness.alarms import Alarm, Standing
from wearfair.files import read_document, write_atomically
from wearfair.roles import Role
from wearfair.settings import Settings
from wearfair.study.folder import Study

RECENT = 100
"""The rounds that the page shows, and over which a subgroup's usual F1 is taken."""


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


def monitoring_folder(study: Study) -> Path:
    return study.path / "monitoring"


def round_files(study: Study) -> list[Path]:
    """Those of the latest rounds, oldest first."""
    return sorted(monitoring_folder(study).glob("[0-9]*.json"))[-RECENT:]


def read_rounds(study: Study) -> list[MonitoringRound]:
    return [read_document(file, MonitoringRound) for file in round_files(study)]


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
