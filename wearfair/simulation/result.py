"""What a simulation returns."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from wearfair.data.check import Finding
from wearfair.events import Event
from wearfair.fairness.glance import audit_glance, shown
from wearfair.fairness.result import Audit
from wearfair.glance import Glance, Glanced
from wearfair.model.model import Model
from wearfair.report.card import StudyFigures
from wearfair.report.wording import conclude
from wearfair.settings import Settings
from wearfair.simulation.validation import Validation

NOT_FOR_TUNING = (
    "With several folds, one fold's validation participants are held out in another, so choosing settings "
    "by this score would flatter the report."
)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Glanced):
    model: Model
    """Trained on everyone; or, with one fold, that fold's. Of several seeds, the first's."""
    baseline: Model
    predictions: pl.DataFrame
    """Of held-out rows, each from the model of the fold that held it out. Of several seeds, the first's."""
    audit: Audit
    events: list[Event]
    settings: Settings
    notes: list[str]
    study: StudyFigures | None = None
    """With an availability."""
    findings: Sequence[Finding] = ()
    """What `wearfair check` says of the rows."""
    validations: Sequence[Validation] = ()
    """One for each fold of each seed. A privacy budget allows none."""
    by_seed: pl.DataFrame | None = None
    """With several seeds, each one's main figures."""
    seed_predictions: pl.DataFrame | None = None
    """With several seeds, the predictions of them all."""
    description: str = ""
    folder: Path | None = None

    @property
    def validation(self) -> Validation | None:
        """The first fold's. It is safe to choose settings by only where there is one fold."""
        if self.settings.folds > 1:
            warnings.warn(f"{NOT_FOR_TUNING} Use wearfair.validate, or folds=1.", stacklevel=2)
        return next(iter(self.validations), None)

    def _glance(self) -> Glance:
        audit, folds = audit_glance(self.audit), self.settings.folds
        f1s = [] if self.by_seed is None else self.by_seed["f1"].to_list()
        facts = {
            "Data": self.description,
            "Verdict": conclude(self.audit).headline,
            **audit.facts,
            "Seeds": f"{len(f1s)}, with F1 from {min(f1s):.3f} to {max(f1s):.3f}" if f1s else None,
            "Validation F1": shown(self.validations[0].f1) if self.validations and folds == 1 else None,
            "May be too good": " ".join(str(finding) for finding in self.findings if finding.topic == "leak"),
            "Report": str(self.folder / "report.html") if self.folder else None,
        }
        title = f"Run of {self.settings.strategy}, over {f'{folds} folds' if folds > 1 else 'one split'}"
        return replace(audit, title=title, facts=facts)
