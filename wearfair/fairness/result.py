"""The result of an audit. The terminal, JSON and HTML are three views of it."""

import math
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer, model_validator

from wearfair.fairness.glance import audit_glance
from wearfair.fairness.layout import Control, Kind
from wearfair.glance import Glance, Glanced

if TYPE_CHECKING:
    import polars as pl

Verdict = Literal[
    "better",
    "possibly better",
    "higher recall",
    "no clear change",
    "no clear cost",  # only in reports of 0.1.0
    "possibly harmed",
    "harmed",
    "too small to tell",
    "too noisy to tell",
]


class Estimate(BaseModel, frozen=True):
    """A figure on the 0 to 1 scale with its 95% interval. Whatever is undefined is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    too_noisy: bool = False
    """Whether it is withheld because the noise added for privacy swamps it. JSON has the key only then."""

    @model_serializer(mode="wrap")
    def _dumped(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if self.too_noisy or key != "too_noisy"}

    @classmethod
    def of(cls, value: float, low: float = math.nan, high: float = math.nan) -> "Estimate":
        if math.isnan(value):
            return cls()
        return cls(value=value, low=None if math.isnan(low) else low, high=None if math.isnan(high) else high)


class BHE(BaseModel):
    """Over subgroups of five participants or more that hold several classes. Above zero is good."""

    benefit: Estimate = Estimate()
    """ΔB: the mean change in F1."""
    harm_avoidance: Estimate = Estimate()
    """ΔH: the least change in F1. Its lower bound is the most harm that the data cannot rule out."""
    equity: Estimate = Estimate()
    """ΔE: how far the standard deviation of F1 between subgroups fell."""


class Screening(BaseModel):
    """How well probabilities rank: the positive class's, or else each class's against the rest, averaged."""

    auroc: Estimate = Estimate()
    average_precision: Estimate = Estimate()
    sensitivity_at_specificity: Estimate = Estimate()
    """The most that any threshold reaches on these rows while keeping the audit's `specificity`."""


class ClassScores(Screening):
    """Its screening figures are against the rest."""

    positives: int
    too_small: bool
    """Whether recall rests on too few positives, or too few people, to tell anything."""
    precision: Estimate
    recall: Estimate


class CalibrationBin(BaseModel):
    rows: float
    confidence: float
    accuracy: float


class OnlyClass(BaseModel):
    """The one class that a subgroup holds. Its F1 can't count false alarms, so it is judged by recall."""

    name: str
    recall: Estimate
    baseline_recall: Estimate


class Subgroup(BaseModel):
    attribute: str
    level: str
    kind: Kind
    participants: int
    participants_margin: float = 0
    """How far the noise added for privacy may have moved that count, at 95%."""
    too_small: bool
    """Fewer than five participants: listed without any of the figures below."""
    verdict: Verdict | None
    """Against the baseline. None for a subgroup of fair size where there is no baseline."""
    rows: int | None = None
    only_class: OnlyClass | None = None
    f1: Estimate = Estimate()
    baseline_f1: Estimate = Estimate()
    change: Estimate = Estimate()
    """`score` less the baseline's, paired by participant."""
    pretrained_f1: Estimate = Estimate()
    pretrained_change: Estimate = Estimate()
    precision: Estimate = Estimate()
    """Of the positive class if there is one, else averaged over classes, as is recall."""
    recall: Estimate = Estimate()
    recall_too_small: bool = True
    auroc: Estimate = Estimate()
    average_precision: Estimate = Estimate()
    sensitivity_at_specificity: Estimate = Estimate()
    by_person: Screening | None = None
    """Where each person has one label: those three again, of people by their mean probability."""
    classes: dict[str, ClassScores] = {}
    calibration_error: Estimate = Estimate()
    reliability: list[CalibrationBin] = []
    coverage: Estimate = Estimate()
    set_size: float | None = None

    @model_validator(mode="after")
    def _without_anyones_own_figures(self) -> Self:
        """Here, so that it holds for an audit that is read from a file too."""
        if self.too_small and self.kind != "everyone":
            fields = list(type(self).model_fields)
            for name in fields[fields.index("rows") :]:
                setattr(self, name, type(self).model_fields[name].get_default())
        return self

    @property
    def score(self) -> Estimate:
        """What it is judged by."""
        return self.only_class.recall if self.only_class else self.f1

    @property
    def baseline_score(self) -> Estimate:
        return self.only_class.baseline_recall if self.only_class else self.baseline_f1

    @property
    def judged(self) -> bool:
        return self.verdict not in ("too small to tell", "too noisy to tell")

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


class Audit(Glanced, Summary):
    participants: int
    rows: int
    classes: list[str]
    positive: str | None
    f1: Estimate
    baseline_f1: Estimate
    pretrained_f1: Estimate
    auroc: Estimate = Estimate()
    average_precision: Estimate = Estimate()
    sensitivity_at_specificity: Estimate = Estimate()
    specificity: float | None = None
    """None where there are no screening figures."""
    by_person: Screening | None = None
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
    """The number of subgroups' verdicts, which share a 5% chance of a false "harmed"."""
    only_prediction: str | None
    """The class predicted for every row, if the model is that useless."""
    noisy: bool
    """Whether the counts carry differential-privacy noise, which the intervals then include."""
    synthetic: bool = False
    """Whether the participants are those of the generated cohort."""
    notes: list[str] = []

    def _glance(self) -> Glance:
        return audit_glance(self)

    @property
    def compared(self) -> bool:
        """Whether there is a baseline."""
        return self.baseline_f1 != Estimate()

    @property
    def worst_served(self) -> Subgroup | None:
        return next((each for each in self.subgroups if each.name == self.disparities.worst_group), None)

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

    def tables(self) -> dict[str, "pl.DataFrame"]:
        """`subgroups`, `classes` and `summaries`, as polars frames with one row for each estimate."""
        from wearfair.fairness.tables import tables  # which imports this module

        return tables(self)
