"""The report as one page that needs no script and no network."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wearfair.fairness.conformal import COVERAGE
from wearfair.fairness.result import Audit, Estimate, Subgroup
from wearfair.report import charts, wording
from wearfair.report.card import RunCard
from wearfair.report.charts import Chart
from wearfair.report.training import Training, by_stage, training

MOST_RELIABILITY_CHARTS = 8
"""Unless more attributes than that have a harmed subgroup."""


@dataclass(frozen=True)
class Scale:
    """The axis of a column of intervals."""

    low: float
    high: float
    step: float

    @classmethod
    def around(cls, estimates: Iterable[Estimate], *include: float) -> "Scale":
        ends = [end for e in estimates for end in (e.low, e.value, e.high) if end is not None] + [*include]
        low, high = min(ends, default=0), max(ends, default=1)
        step = next((step for step in (0.01, 0.02, 0.05, 0.1, 0.2) if high - low <= 4 * step), 0.5)
        low, high = math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step
        return cls(low if high > low else low - step, high, step)

    @property
    def ticks(self) -> list[float]:
        return [self.low + self.step * at for at in range(round((self.high - self.low) / self.step) + 1)]

    @property
    def labelled(self) -> list[float]:
        """The ticks that there is room to name: every other one of many, counting from zero."""
        return [tick for tick in self.ticks if len(self.ticks) <= 4 or round(tick / self.step) % 2 == 0]

    def at(self, value: float) -> float:
        """As a percentage of the axis."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 1)


def render(template: str, **values: Any) -> str:
    return _pages().get_template(template).render(**values)


@cache
def _pages() -> Environment:
    pages = Environment(
        loader=PackageLoader("wearfair.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(
        points=wording.points,
        percent=wording.percent,
        span=wording.span,
        with_span=wording.with_span,
        counted=wording.counted,
        head_count=wording.head_count,
        people=wording.people,
        colour=charts.colour,
    )
    pages.globals.update(Scale=Scale, version=version("wearfair"))
    return pages


def report_page(audit: Audit, run: RunCard) -> str:
    trained = training(run)
    return render(
        "report.html",
        audit=audit,
        run=run,
        conclusion=wording.conclude(audit),
        compared=audit.compared,
        model=wording.FLARE_IS if run.strategy == "flare" else f"Trained by the strategy “{run.strategy}”.",
        baseline=wording.BASELINE_IS,
        main=[audit.everyone, *audit.subgroups, *filter(None, [audit.first_rows])],
        target=COVERAGE,
        prevalence=audit.positive and audit.everyone.classes[audit.positive].positives / max(audit.rows, 1),
        lowest_recall=_lowest_recall(audit),
        reliability=_reliability(audit),
        control_names=wording.CONTROL_NAMES,
        learning_curve=charts.learning_curve(audit.by_known_labels) if audit.by_known_labels else None,
        training=trained,
        curves=_curves(trained) if trained else [],
        cluster_map=charts.cluster_map(trained.clusters) if trained and trained.clusters else None,
    )


def _lowest_recall(audit: Audit) -> dict[str, Subgroup]:
    """For each class, the subgroup in which it is most often missed."""
    lowest = {}
    for name in audit.classes:
        scored = [
            each for each in audit.subgroups if each.classes and each.classes[name].recall.value is not None
        ]
        if judged := [subgroup for subgroup in scored if not subgroup.classes[name].too_small]:
            recalls = [subgroup.classes[name].recall.value or 0 for subgroup in judged]
            lowest[name] = judged[recalls.index(min(recalls))]
    return lowest


def _reliability(audit: Audit) -> tuple[list[Chart], list[str]]:
    """Everyone's curve and those of the attributes that most need seeing, and the names of the rest."""

    def need(subgroup: Subgroup) -> tuple[bool, float]:
        return subgroup.verdict == "harmed", subgroup.calibration_error.value or 0

    if not audit.everyone.reliability:
        return [], []
    judged = [subgroup for subgroup in audit.subgroups if not subgroup.too_small]
    grouped = [(name, list(levels)) for name, levels in groupby(judged, lambda subgroup: subgroup.attribute)]
    grouped.sort(key=lambda pair: max(map(need, pair[1])), reverse=True)
    harmed = {subgroup.attribute for subgroup in judged if subgroup.verdict == "harmed"}
    most, room = max(MOST_RELIABILITY_CHARTS - 1, len(harmed)), len(charts.PALETTE)
    shown = [("Everyone", [audit.everyone])]
    for name, levels in grouped[:most]:
        starts = range(0, len(levels), room)
        for part, start in enumerate(starts, 1):
            shown.append(
                (
                    f"{name}, {part} of {len(starts)}" if len(starts) > 1 else name,
                    levels[start : start + room],
                )
            )
    bins = [part for _, levels in shown for subgroup in levels for part in charts.shown_bins(subgroup)]
    lowest = min(min(part.confidence, part.accuracy) for part in bins)
    drawn = [charts.reliability(name, levels, min(lowest * 100 // 20 * 20, 80)) for name, levels in shown]
    return drawn, [name for name, _ in grouped[most:]]


def _curves(trained: Training) -> list[Chart]:
    drawn = [charts.losses(trained.rounds)]
    drawn += [charts.validation(title, made) for title, made in by_stage(trained.decisions).items()]
    return [chart for chart in drawn if chart]
