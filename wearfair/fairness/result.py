"""The result of an audit. The terminal, JSON and HTML are three views of it."""

import math
from typing import Literal

from pydantic import BaseModel

from wearfair.fairness.layout import Control, Kind

Verdict = Literal["better", "harmed", "no clear change", "no clear cost", "too small to tell"]


class Estimate(BaseModel, frozen=True):
    """A figure on the 0 to 1 scale with its 95% interval. Whatever is undefined is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, value: float, low: float = math.nan, high: float = math.nan) -> "Estimate":
        if math.isnan(value):
            return cls()
        return cls(value=value, low=None if math.isnan(low) else low, high=None if math.isnan(high) else high)


class BHE(BaseModel):
    """Over subgroups of at least five participants. Above zero is good for all three."""

    benefit: Estimate = Estimate()
    """ΔB: the mean change in F1."""
    harm_avoidance: Estimate = Estimate()
    """ΔH: the least change in F1. Its lower bound is the most harm that the data cannot rule out."""
    equity: Estimate = Estimate()
    """ΔE: how far the standard deviation of F1 between subgroups fell."""


class ClassScores(BaseModel):
    positives: int
    too_small: bool
    """Whether recall rests on too few positives, or too few people, to tell anything."""
    precision: Estimate
    recall: Estimate


class CalibrationBin(BaseModel):
    rows: float
    confidence: float
    accuracy: float


class Subgroup(BaseModel):
    attribute: str
    level: str
    kind: Kind
    participants: int
    rows: int
    too_small: bool
    """Fewer than five participants: listed without intervals, and left out of every summary."""
    verdict: Verdict | None
    """Against the baseline. None for a subgroup of fair size where there is no baseline."""
    f1: Estimate
    baseline_f1: Estimate
    change: Estimate
    """F1 less the baseline's, paired by participant."""
    pretrained_f1: Estimate
    pretrained_change: Estimate
    precision: Estimate
    """Of the positive class if there is one, else averaged over classes, as is recall."""
    recall: Estimate
    recall_too_small: bool
    classes: dict[str, ClassScores]
    calibration_error: Estimate
    reliability: list[CalibrationBin]
    coverage: Estimate
    set_size: float | None

    @property
    def name(self) -> str:
        return (
            self.level
            if self.kind in ("everyone", "crossed", "history")
            else f"{self.attribute}: {self.level}"
        )


class Disparities(BaseModel):
    """How unevenly one model serves some subgroups."""

    worst_group: str | None = None
    worst_f1: Estimate = Estimate()
    gap: Estimate = Estimate()
    """The best F1 less the worst."""
    relative_disparity: Estimate = Estimate()
    """The best F1 over the worst. 1 is even."""
    demographic_parity: Estimate = Estimate()
    equal_opportunity: Estimate = Estimate()
    equalised_odds: Estimate = Estimate()


class Summary(BaseModel):
    bhe: BHE
    """Against the baseline."""
    bhe_pretrained: BHE
    """Against the run's own pretrained model: what clustering added."""
    disparities: Disparities
    baseline_disparities: Disparities


class WorstTenth(BaseModel):
    """The mean of participants' own F1 over those whom each model serves worst."""

    participants: int = 0
    f1: Estimate = Estimate()
    baseline_f1: Estimate = Estimate()
    change: Estimate = Estimate()


class ControlScore(BaseModel):
    f1: Estimate
    change: Estimate
    """The model's F1 less the control's, paired by participant."""
    beaten: bool
    """Whether that is shown to be above zero."""


class LearningStage(BaseModel):
    """The rows at whose time a number of their wearer's labels were known."""

    labels: str
    participants: int
    rows: int
    f1: Estimate
    baseline_f1: Estimate
    change: Estimate


class Audit(Summary):
    participants: int
    rows: int
    classes: list[str]
    positive: str | None
    f1: Estimate
    baseline_f1: Estimate
    pretrained_f1: Estimate
    everyone: Subgroup
    subgroups: list[Subgroup]
    """The levels of attributes and contexts, or the latent clusters where there are no attributes."""
    crossed: list[Subgroup]
    first_rows: Subgroup | None
    """Participants' earliest rows, before the model knows their personal baseline."""
    attributes: dict[str, Summary]
    worst_tenth: WorstTenth
    better_off: Estimate = Estimate()
    worse_off: Estimate = Estimate()
    """The shares of participants whose own F1 is above, and below, what the baseline gives them."""
    controls: dict[Control, ControlScore] = {}
    by_known_labels: list[LearningStage] = []
    tests: int
    """The number of verdicts, which share a 5% chance of a false "harmed"."""
    only_prediction: str | None
    """The class predicted for every row, if the model is that useless."""
    noisy: bool
    """Whether the counts carry differential-privacy noise, which the intervals then include."""
    notes: list[str] = []

    @property
    def listed(self) -> list[Subgroup]:
        """Every set of rows that has a verdict."""
        return [
            self.everyone,
            *self.subgroups,
            *self.crossed,
            *([self.first_rows] if self.first_rows else []),
        ]

    @property
    def harmed(self) -> list[Subgroup]:
        return [subgroup for subgroup in self.listed if subgroup.verdict == "harmed"]
