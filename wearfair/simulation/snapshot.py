"""How a simulation stands at this moment, for the same page that shows a study."""

import time
from collections.abc import Callable
from pathlib import Path

from wearfair.errors import UserError
from wearfair.fairness.result import Audit
from wearfair.settings import Settings
from wearfair.simulation.folder import RunFolder
from wearfair.study.folder import Study
from wearfair.study.snapshot import Snapshot, current_document, current_events, of_study

SILENCE = 120.0
"""A simulation that has written nothing for this many seconds may have been stopped."""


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
    name, folder = path.resolve().name, RunFolder(path).newest
    path = folder.path
    provenance, settings = (
        folder.provenance(),
        current_document(path / "settings.toml", Settings) or Settings.of(None),
    )
    audit = current_document(path / "report.json", Audit) if (path / "report.html").exists() else None
    written = (folder.events if folder.events.exists() else path / "run.json").stat().st_mtime
    return Snapshot(
        name=name,
        subject=f"A simulation of {settings.strategy} · {provenance.description}",
        state="finished" if audit else "silent" if time.time() - written > SILENCE else "training",
        events=current_events(folder.events),
        audit=audit,
        report=path if audit else None,
        epsilon=settings.privacy.epsilon,
        synthetic=provenance.synthetic,
    )
