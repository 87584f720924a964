"""What a report says about the run behind the predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from wearfair.data.check import Finding
from wearfair.events import Event


@dataclass(frozen=True, kw_only=True)
class StudyFigures:
    """What a simulated study of phones took."""

    days_to_release: float
    days_to_audit: float
    have_model: float
    """The share of those who stay that have the model two days after its release."""
    median_megabytes: float
    most_megabytes: float
    """Up and down together, for one phone."""
    fewest_rounds: int
    median_rounds: float
    most_rounds: int
    """Of training, in which one training participant was heard."""

    def __str__(self) -> str:
        return (
            f"As a study of phones, it released a model after {self.days_to_release:.1f} days and had its "
            "audit after "
            f"{self.days_to_audit:.1f}. Two days after the release, {self.have_model:.0%} of those who "
            "stayed had the model. "
            f"A phone moved {self.median_megabytes:.1f} MB at the median, and at most "
            f"{self.most_megabytes:.1f}. "
            f"Training participants were heard in {self.fewest_rounds} to {self.most_rounds} rounds, "
            f"{self.median_rounds:.0f} at the median."
        )


@dataclass(frozen=True, kw_only=True)
class RunCard:
    data: str
    """Where the rows came from, in a phrase."""
    synthetic: bool = False
    digest: str = ""
    """Of the rows, as in `run.json`."""
    made: str = field(default_factory=lambda: date.today().isoformat())
    strategy: str = ""
    """That trained the model, against FedAvg. Empty for predictions from elsewhere."""
    threshold: str = ""
    """Where the model has one of its own, and what it reached."""
    findings: Sequence[Finding] = ()
    """What `wearfair check` says of the rows."""
    simulated: bool = False
    """Whether `explain` and `compare` can add to the report."""
    evaluation: str = ""
    """Who was scored, as in "5 person-disjoint folds"."""
    features: Sequence[str] = ()
    """In the order of the clusters' profiles."""
    settings: str = ""
    """As TOML."""
    privacy: str = ""
    notes: Sequence[str] = ()
    study: StudyFigures | None = None
    events: Sequence[Event] = ()
    """Those of the strategy "fedavg" are the baseline's."""
