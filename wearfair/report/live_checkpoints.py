"""Fairness by round on the operator's page: its charts, or why there are none."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from wearfair.events import BASELINE, Fairness, Figure
from wearfair.fairness.result import Estimate
from wearfair.study.snapshot import Snapshot

if TYPE_CHECKING:
    from wearfair.report.charts import Chart


def estimate(figure: Figure) -> Estimate:
    return Estimate(**dict(figure))


def why_no_checkpoints(now: Snapshot) -> str:
    if now.epsilon:
        return (
            "Under differential privacy, checkpoints are not scored by subgroup. It would spend budget that "
            "the release gate needs, on figures that the noise would drown."
        )
    if now.strategy == BASELINE:
        return "This run trains only the baseline, so there is no checkpoint to compare with it."
    needs = "an attribute with two subgroups of five validation participants"
    if not now.training:
        return f"No checkpoint was scored by subgroup. That takes {needs}."
    when = (
        "A few checkpoints are scored together, once the first network and the baseline are trained."
        if now.status
        else "Checkpoints are scored once the baseline is trained."
    )
    return f"Nothing yet. {when} It takes {needs}."


def worst_chart(title: str, points: Sequence[Fairness]) -> "Chart":
    from wearfair.report.charts import GREY, colour

    series = {"model": ("worst_f1", colour(0)), "baseline": ("baseline_worst_f1", GREY)}
    return _chart(title, "Validation F1", points, series, zero=False)


def bhe_chart(title: str, points: Sequence[Fairness]) -> "Chart":
    from wearfair.report.charts import colour

    names = ("benefit", "harm avoidance", "equity")
    series = {name: (name.replace(" ", "_"), colour(number)) for number, name in enumerate(names)}
    return _chart(title, "Points of F1", points, series, zero=True)


def _chart(
    title: str, unit: str, points: Sequence[Fairness], series: Mapping[str, tuple[str, str]], *, zero: bool
) -> "Chart":
    """Checkpoints stand evenly, stage after stage, and each series a little aside so that its bars show."""
    from wearfair.report.charts import GREY, drawing

    stages = {stage: [*places] for stage, places in groupby(range(len(points)), lambda at: points[at].stage)}
    with drawing(title, 3.6, 2.3, f"Round of {', then '.join(stages)} (* kept)", unit) as (chart, axes):
        if zero:
            axes.axhline(0, color=GREY, linewidth=0.8)
        for number, (name, (field, shade)) in enumerate(series.items()):
            chart.legend[name], aside = shade, 0.14 * (number - (len(series) - 1) / 2)
            for places in stages.values():
                figures: list[Figure] = [getattr(points[at], field) for at in places]
                value, low, high = (
                    100 * np.array([(one.value, one.low, one.high) for one in figures], float).T
                )
                axes.plot(np.add(places, aside), value, "o-", color=shade, markersize=3)
                axes.vlines(np.add(places, aside), low, high, color=shade, linewidth=1, alpha=0.55)
        axes.set_xticks(range(len(points)), [f"{point.round}{'*' * point.kept}" for point in points])
        axes.set_xlim(-0.5, len(points) - 0.5)
        axes.locator_params("y", nbins=5)
    return chart
