"""How a simulation stands at this moment, for the same page that shows a study."""

from collections.abc import Callable
from pathlib import Path

from wearfair.errors import UserError
from wearfair.fairness.result import Audit
from wearfair.files import is_locked
from wearfair.settings import Settings
from wearfair.simulation.folder import RunFolder
from wearfair.study.folder import Study
from wearfair.study.snapshot import (
    Snapshot,
    current_document,
    current_events,
    final_audit,
    of_study,
    scored_checkpoints,
    written,
)


def watch(folder: Path) -> Callable[[], Snapshot]:
    """For the folder of a study or of a simulation."""
    if (folder / "study.toml").is_file():
        study = Study(folder)
        return lambda: of_study(study)
    if not (folder / "run.json").is_file():
        raise UserError(
            f"{folder} is neither a simulation nor a study. Name the folder given to --out or to init."
        )
    return lambda: of_simulation(folder)


def of_simulation(path: Path) -> Snapshot:
    named = RunFolder(path)
    folder = named.newest
    path = folder.path
    provenance, settings = (
        folder.provenance(),
        current_document(path / "settings.toml", Settings) or Settings.of(None),
    )
    running = is_locked(named.lock)  # read first, or a run that ends just now would seem to have died
    audit = current_document(path / "report.json", Audit) if (path / "report.html").exists() else None
    events = current_events(folder.events)
    events_time = written(folder.events) if events else None
    return Snapshot(
        folder=named.path,
        subject=f"A simulation of {settings.strategy} · {provenance.description}",
        state="finished" if audit else "training" if running else "silent",
        strategy=settings.strategy,
        events=events,
        events_time=events_time,
        assessments=[final_audit(1, path, audit)] if audit else [],
        reports={1: path / "report.html"} if audit else {},
        epsilon=settings.privacy.epsilon,
        synthetic=provenance.synthetic,
        folds=settings.folds,
        checkpoints=scored_checkpoints(events),
        checkpoints_time=events_time,
    )
