"""Charts as inline SVG. No user's words go in: titles and legends are the page's, which escapes them."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from wearfair.events import BASELINE, Clusters, Decision, Round
from wearfair.fairness.result import CalibrationBin, LearningStage, Subgroup

PALETTE = ("#1f5fa8", "#d9731a", "#2a8c6a", "#a8479a", "#b8960c", "#3fa7c9", "#8a5a3c", "#c23b4b")
"""Told apart with the commoner kinds of colour blindness."""
GREY = "#7b8491"
LEAST_SHARE = 0.005
"""A bin of a reliability curve with less of the rows than this is only noise."""

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "wearfair",
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab1bb",
    "axes.labelcolor": "#566070",
    "xtick.color": "#aab1bb",
    "ytick.color": "#aab1bb",
    "xtick.labelcolor": "#566070",
    "ytick.labelcolor": "#566070",
    "lines.linewidth": 1.3,
}


@dataclass
class Chart:
    title: str
    svg: Markup = field(default_factory=Markup)
    legend: dict[str, str] = field(default_factory=dict)
    """Each name with its colour."""


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)]


@contextmanager
def drawing(
    title: str, width: float, height: float, x: str = "", y: str = ""
) -> Iterator[tuple[Chart, Axes]]:
    """Axes to draw on, whose chart holds the picture once the block ends. Sizes are in inches."""
    chart = Chart(title)
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((width, height))
        # Fixed margins, because a layout engine draws everything twice.
        left, bottom = (0.55 if y else 0.05) / width, (0.42 if x else 0.05) / height
        axes = figure.add_axes(
            (left, bottom, 1 - left - 0.14 / width, 1 - bottom - 0.08 / height), xlabel=x, ylabel=y
        )
        yield chart, axes
        text = io.StringIO()
        figure.savefig(
            text,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]),
        )
    chart.svg = Markup("<svg" + text.getvalue().split("<svg", 1)[1])


def shown_bins(subgroup: Subgroup) -> list[CalibrationBin]:
    total = sum(part.rows for part in subgroup.reliability)
    return [part for part in subgroup.reliability if part.rows >= LEAST_SHARE * total]


def reliability(title: str, subgroups: Sequence[Subgroup], start: float) -> Chart:
    with drawing(title, 2.3, 2.2, "Confidence, %", "Right, %") as (chart, axes):
        axes.plot([0, 100], [0, 100], color="#aab1bb", linewidth=0.8, dashes=(3, 3))
        for number, subgroup in enumerate(subgroups):
            shown = shown_bins(subgroup)
            x, y = [100 * part.confidence for part in shown], [100 * part.accuracy for part in shown]
            axes.plot(x, y, "o-", color=colour(number), markersize=3, clip_on=False)
            chart.legend[subgroup.level] = colour(number)
        axes.set(
            xlim=(start, 100),
            ylim=(start, 100),
            xticks=[start, (start + 100) / 2, 100],
            yticks=[start, (start + 100) / 2, 100],
        )
    return chart


def losses(rounds: Sequence[Round]) -> Chart | None:
    series: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
    for step in rounds:
        if step.loss is not None:
            series[step.strategy, step.stage].append((step.round, step.loss))
    if not series:
        return None
    with drawing("Training loss", 3.1, 2.4, "Round", "Loss") as (chart, axes):
        for (strategy, stage), curve in series.items():
            shade = GREY if strategy == BASELINE else colour(len(set(chart.legend.values()) - {GREY}))
            chart.legend["baseline" if strategy == BASELINE else stage] = shade
            axes.plot(*zip(*curve, strict=True), color=shade)
        _few_ticks(axes)
    return chart


def validation(title: str, decisions: Sequence[Decision]) -> Chart:
    """A line for the best model so far, and a mark for each candidate: filled if it was accepted."""
    series: dict[tuple[str, str], list[Decision]] = defaultdict(list)
    for decision in decisions:
        if decision.cluster is not None:
            series[f"cluster {decision.cluster}", colour(decision.cluster)].append(decision)
        else:
            series[("baseline", GREY) if decision.strategy == BASELINE else ("model", colour(0))].append(
                decision
            )
    with drawing(title, 3.1, 2.4, "Round", "Validation F1") as (chart, axes):
        for (name, shade), steps in sorted(series.items()):
            chart.legend[name] = shade
            at = np.array([step.round for step in steps])
            before, after = 100 * np.array([(step.f1_before, step.f1_after) for step in steps], float).T
            accepted = np.array([step.accepted for step in steps])
            axes.step(at, np.where(accepted, after, before), where="post", color=shade)
            faces = np.where(accepted, shade, "white")
            for candidate, marker, size in [("checkpoint", "o", 11), ("average", "D", 20)]:
                these = np.array([step.candidate == candidate for step in steps])
                axes.scatter(
                    at[these],
                    after[these],
                    size,
                    faces[these].tolist() or None,
                    marker=marker,
                    edgecolors=shade,
                    linewidths=0.7,
                    zorder=3,
                )
        _few_ticks(axes)
        low, high = axes.get_ylim()
        axes.set_ylim(np.floor(low), np.ceil(high))
    return chart


def cluster_map(clusters: Clusters) -> Chart:
    with drawing("Prototypes on the UMAP plane", 3.6, 3.1) as (chart, axes):
        x, y = np.array(clusters.points).T
        area = 8 + 120 * np.maximum(clusters.rows, 0) / max(*clusters.rows, 1)
        shades = [colour(number) for number in clusters.cluster]
        axes.scatter(x, y, area, shades, alpha=0.75, edgecolors="white", linewidths=0.5)
        axes.set_axis_off()
        axes.margins(0.08)
        chart.legend = {f"cluster {number}": colour(number) for number in sorted(set(clusters.cluster))}
    return chart


def _few_ticks(axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))


def learning_curve(stages: Sequence[LearningStage]) -> Chart:
    with drawing("F1 by the number of labels known", 3.1, 2.2, "At least this many labels", "F1") as (
        chart,
        axes,
    ):
        for name, shade, scores in [
            ("Baseline", GREY, [stage.baseline_f1.value for stage in stages]),
            ("Model", colour(0), [stage.f1.value for stage in stages]),
        ]:
            axes.plot(100 * np.array(scores, float), "o-", color=shade, markersize=3)
            chart.legend[name] = shade
        axes.set_xticks(range(len(stages)), [stage.labels.split()[0] for stage in stages])
    return chart
