"""The server's half of an audit: from the two sums to verdicts."""

from dataclasses import replace
from functools import partial

import numpy as np

from wearfair.fairness import counts
from wearfair.fairness.counts import Sums
from wearfair.fairness.estimates import estimate
from wearfair.fairness.intervals import Figures, least, split, widest
from wearfair.fairness.layout import CONTROLS, EVERYONE, Compared, Grouping, Layout
from wearfair.fairness.result import (
    BHE,
    Audit,
    CalibrationBin,
    ClassScores,
    ControlScore,
    Disparities,
    Estimate,
    LearningStage,
    OnlyClass,
    Screening,
    Subgroup,
    Summary,
    Verdict,
    WorstTenth,
)
from wearfair.fairness.scores import Floats, Ints
from wearfair.fairness.screening import Screened
from wearfair.fairness.thresholds import positive_class
from wearfair.fairness.verdicts import judge
from wearfair.roles import MIN_PARTICIPANTS

MIN_POSITIVES = 30
WIDEST_NOISY_MARGIN = 0.25
"""Under privacy noise, a figure whose interval reaches further than this on either side is withheld."""

_TOO_NOISY = Estimate(too_noisy=True)
_WEIGHTED = "In every figure, counts of rows included, one participant weighs no more rows than {:g}."


def summarise(
    layout: Layout,
    pooled: Sums,
    second: Sums,
    *,
    positive: str | None = None,
    noise: tuple[float, float] = (0, 0),
    screened: Screened | None = None,
) -> Audit:
    """The audit of what `counts.pool` made of the first sum, and the second sum.

    `noise` is the standard deviation of any noise in each entry of the first sum, and of the second.
    Of two classes, `positive` defaults to the one called 1, true or yes, or else to the rarer.
    """
    return _Findings(layout, pooled, second, positive, noise, screened).audit()


class _Findings:
    def __init__(
        self,
        layout: Layout,
        pooled: Sums,
        second: Sums,
        positive: str | None,
        noise: tuple[float, float],
        screened: Screened | None,
    ) -> None:
        self.layout, self.pooled, self.noisy = layout, pooled, any(noise)
        self.noise, self.one_class = noise[0], counts.one_class(layout, pooled)
        self.figures = estimate(layout, pooled, second, noise)
        self.tables = {name: figures.table() for name, figures in self.figures.items()}
        self.sizes = counts.sizes(pooled)
        self.people = pooled["participants"].round()
        self.positive = positive_class(layout.classes, self.sizes["positives"][0], positive)
        self.screened = screened
        spans = [(EVERYONE, range(1)), *layout.spans]
        crossed = np.array([grouping.kind == "crossed" for grouping, span in spans for _ in span])
        curve = np.array([grouping.kind == "labels" for grouping, span in spans for _ in span])
        changes = self.figures["change"]
        changes = replace(
            changes, value=np.where(curve[:, None], np.nan, changes.value)
        )  # it has no verdicts
        self.judged = [
            judge(changes[:, other], crossed, self.one_class) for other in range(len(layout.models) - 1)
        ]
        baseline = self._compared("baseline")
        self.verdicts = None if baseline is None else self.judged[baseline]
        self.subgroups = [
            self._subgroup(grouping, level, at)
            for grouping, span in spans
            for level, at in zip(grouping.levels, span, strict=True)
        ]

    def audit(self) -> Audit:
        everyone = self.subgroups[0]
        groupings = [grouping for grouping in self.layout.groupings if grouping.in_bhe]
        overall, *by_attribute = (
            self._summary(scope, np.flatnonzero(covered))
            for scope, covered in enumerate(self.layout.scopes(self.people))
        )
        predicted = np.flatnonzero(self.sizes["predicted"][0, 0])
        constant = len(predicted) == 1 and np.count_nonzero(self.sizes["positives"][0]) > 1
        listed = [
            subgroup
            for grouping, span in self.layout.spans
            if grouping.kind not in ("history", "labels")
            for subgroup in [*self.subgroups[span.start : span.stop], *_absorbed(grouping)]
        ]
        notes = [_WEIGHTED.format(self.layout.most_rows)] if self.layout.most_rows else []
        return Audit(
            **dict(overall),
            participants=everyone.participants,
            rows=everyone.rows or 0,
            classes=list(self.layout.classes),
            positive=None if self.positive is None else self.layout.classes[self.positive],
            f1=everyone.f1,
            baseline_f1=everyone.baseline_f1,
            pretrained_f1=everyone.pretrained_f1,
            **dict(self._screening(0, self.positive)),
            specificity=self.screened.specificity if self.screened else None,
            by_person=everyone.by_person,
            everyone=everyone,
            subgroups=[subgroup for subgroup in listed if subgroup.kind != "crossed"],
            crossed=[subgroup for subgroup in listed if subgroup.kind == "crossed"],
            first_rows=next((s for s in self.subgroups if s.kind == "history" and s.participants), None),
            attributes={each.name: summary for each, summary in zip(groupings, by_attribute, strict=True)},
            worst_tenth=self._worst_tenth(),
            better_off=self._share(0),
            worse_off=self._share(1),
            controls={name: self._control(name) for name in CONTROLS if name in self.layout.models},
            by_known_labels=[
                LearningStage(labels=stage.level, **dict(stage))
                for stage in self.subgroups
                if stage.kind == "labels" and not stage.too_small and not stage.only_class
            ],
            tests=self.verdicts.tests if self.verdicts else 0,
            only_prediction=self.layout.classes[predicted[0]] if constant and not self.noisy else None,
            noisy=self.noisy,
            notes=[*notes, *(self.screened.notes if self.screened else ())],
        )

    def _worst_tenth(self) -> WorstTenth:
        size = min(counts.tenth(self.people[0]), int(self.people[0]))
        figures = {
            "f1": self._get("tenth", 0),
            "baseline_f1": self._get("tenth", self._model("baseline")),
            "change": self._get("tenth_change", self._compared("baseline")),
        }
        # The intervals take the tenth's place as known, but noise adds up along the histogram that gives it.
        if self.noise * counts.OWN_F1_BINS**0.5 > size or _TOO_NOISY in figures.values():
            figures = dict.fromkeys(figures, _TOO_NOISY)
        return WorstTenth(participants=size, **figures)

    def _share(self, direction: int) -> Estimate:
        share = self._get("direction", direction)
        return share.model_copy(
            update={name: min(max(end, 0), 1) for name, end in share if isinstance(end, float)}
        )

    def _control(self, name: Compared) -> ControlScore:
        change = self._get("change", 0, self._compared(name))
        return ControlScore(
            f1=self._get("f1", 0, self._model(name)), change=change, beaten=(change.low or 0) > 0
        )

    def _screening(self, at: int, label: int | None) -> Screening:
        if self.screened and self.noisy:
            return Screening(**dict.fromkeys(Screening.model_fields, _TOO_NOISY))
        return self.screened.of(at, label) if self.screened else Screening()

    def _model(self, model: Compared) -> int | None:
        return self.layout.models.index(model) if model in self.layout.models else None

    def _compared(self, model: Compared) -> int | None:
        """Its place in figures that compare the audited model with each of the others."""
        return self.layout.models.index(model) - 1 if model in self.layout.models else None

    def _get(self, name: str, *index: int | None) -> Estimate:
        if name not in self.tables or None in index:
            return Estimate()
        return self._legible(Estimate.of(*self.tables[name][index].tolist()))

    def _legible(self, figure: Estimate) -> Estimate:
        if not self.noisy:
            return figure
        if figure.value is None or figure.low is None or figure.high is None:
            return _TOO_NOISY
        margin = max(figure.value - figure.low, figure.high - figure.value)
        return figure if margin <= WIDEST_NOISY_MARGIN else _TOO_NOISY

    def _verdict(self, at: int) -> tuple[Verdict | None, Estimate]:
        """With the change behind it. Harm that shows through the noise is never withheld."""
        unknown: Verdict = "too noisy to tell" if self.noisy else "too small to tell"
        if not self.verdicts:
            return unknown if self._get("f1", at, 0).low is None else None, Estimate()
        verdict, change = self.verdicts.each[at], self._get("change", at, self._compared("baseline"))
        if verdict == "harmed":
            return verdict, Estimate.of(*self.tables["change"][at, self._compared("baseline")].tolist())
        return unknown if change.low is None else verdict, change

    def _only_class(self, at: int) -> OnlyClass | None:
        if not self.one_class[at] or self.noisy:
            return None
        label = int(self.sizes["positives"][at].argmax())
        return OnlyClass(
            name=self.layout.classes[label],
            recall=self._get("recall", at, 0, label),
            baseline_recall=self._get("recall", at, self._model("baseline"), label),
        )

    def _subgroup(self, grouping: Grouping, level: str, at: int) -> Subgroup:
        too_small = bool(self.people[at] < MIN_PARTICIPANTS)
        classes = [
            ClassScores(
                **dict(self._screening(at, label)),
                positives=round(positives),
                too_small=too_small or round(positives) < MIN_POSITIVES,
                precision=self._get("precision", at, 0, label),
                recall=self._get("recall", at, 0, label),
            )
            for label, positives in enumerate(self.sizes["positives"][at].tolist())
        ]
        if self.positive is None:
            precision, recall = self._get("macro_precision", at), self._get("macro_recall", at)
            recall_too_small = any(scores.too_small for scores in classes if scores.positives)
        else:
            chosen = classes[self.positive]
            precision, recall, recall_too_small = chosen.precision, chosen.recall, chosen.too_small
        sets = self.pooled["sets"][at] if "sets" in self.pooled else np.zeros(3)
        verdict, change = self._verdict(at)
        people = self.screened.by_person if self.screened else None
        return Subgroup(
            attribute=grouping.name,
            level=level,
            kind=grouping.kind,
            participants=int(self.people[at]),
            participants_margin=1.96 * self.noise,
            only_class=self._only_class(at),
            rows=round(self.sizes["rows"][at]),
            too_small=too_small,
            verdict=verdict,
            f1=self._get("f1", at, 0),
            baseline_f1=self._get("f1", at, self._model("baseline")),
            change=change,
            pretrained_f1=self._get("f1", at, self._model("pretrained")),
            pretrained_change=self._get("change", at, self._compared("pretrained")),
            precision=precision,
            recall=recall,
            recall_too_small=recall_too_small,
            **dict(self._screening(at, self.positive)),
            by_person=people.of(at, self.positive) if people and at in people.tables else None,
            classes=dict(zip(self.layout.classes, classes, strict=True)),
            calibration_error=self._get("calibration_error", at),
            reliability=_reliability(self.pooled["calibration"][at]) if "calibration" in self.pooled else [],
            coverage=self._get("coverage", at),
            set_size=sets[2] / sets[0] if sets[0] else None,
        )

    def _summary(self, scope: int, subgroups: Ints) -> Summary:
        subgroups = subgroups[~np.isnan(self.figures["f1"].value[subgroups]).any(-1)]
        mixed = subgroups[~self.one_class[subgroups]]
        return Summary(
            bhe=self._bhe(scope, mixed, self._compared("baseline")),
            bhe_pretrained=self._bhe(scope, mixed, self._compared("pretrained")),
            disparities=self._disparities(subgroups, 0),
            baseline_disparities=self._disparities(subgroups, self._model("baseline")),
        )

    def _bhe(self, scope: int, subgroups: Ints, other: int | None) -> BHE:
        if other is None or not len(subgroups):
            return BHE()
        return BHE(
            benefit=self._get("bhe", scope, other, 0),
            harm_avoidance=self._legible(
                least(self.figures["change"][subgroups, other], self.judged[other].tail)
            ),
            equity=self._get("bhe", scope, other, 1) if len(subgroups) > 1 else Estimate(),
        )

    def _disparities(self, subgroups: Ints, model: int | None) -> Disparities:
        if model is None or not len(subgroups):
            return Disparities()
        labels = slice(None) if self.positive is None else slice(self.positive, self.positive + 1)

        def rates(name: str, rests_on: str) -> Figures:
            found = self.figures[name][subgroups, model, labels]
            enough = self.sizes[rests_on][subgroups, labels].round() >= MIN_POSITIVES
            return replace(found, value=np.where(enough, found.value, np.nan))

        starts = [span.start for _, span in self.layout.spans]
        apart = partial(widest, attribute=np.searchsorted(starts, subgroups, side="right"))
        mixed = ~self.one_class[subgroups]
        f1 = self.figures["f1"][subgroups, model]
        f1 = replace(f1, value=np.where(mixed, f1.value, np.nan))
        gap = self._legible(apart(f1[:, None]))
        # Under noise some subgroup always comes last, so it is named only where a gap is shown.
        named = gap.low if self.noisy else mixed.any()
        recall, false_alarm = rates("recall", "positives"), rates("false_alarm", "negatives")
        opportunity = apart(recall)
        both = Figures(
            np.hstack([recall.value, false_alarm.value]),
            np.hstack([recall.variance, false_alarm.variance]),
            np.hstack([recall.freedom, false_alarm.freedom]),
            rate=True,
        )
        return Disparities(
            worst_group=self.subgroups[subgroups[np.nanargmin(f1.value)]].name if named else None,
            worst_f1=self._legible(least(f1[mixed], split(int(mixed.sum())))),
            gap=gap,
            relative_disparity=gap if gap.too_noisy else apart(f1[:, None], relative=True),
            demographic_parity=self._legible(apart(self.figures["selection"][subgroups, model, labels])),
            equal_opportunity=self._legible(opportunity),
            equalised_odds=self._legible(Estimate() if opportunity.value is None else apart(both)),
        )


def _absorbed(grouping: Grouping) -> list[Subgroup]:
    return [
        Subgroup(
            attribute=grouping.name,
            level=level,
            kind=grouping.kind,
            participants=people,
            too_small=True,
            verdict="too small to tell",
        )
        for level, people in filter(None, [grouping.absorbed])
    ]


def _reliability(bins: Floats) -> list[CalibrationBin]:
    return [
        CalibrationBin(rows=rows, confidence=min(confidence / rows, 1), accuracy=min(correct / rows, 1))
        for rows, confidence, correct in bins.T.tolist()
        if rows > 0
    ]
