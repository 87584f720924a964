"""The operator's page: a snapshot as sections of HTML, which a small script keeps fetching."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wearfair.events import Fairness, Note, Round
from wearfair.report.live_alarms import explain_alarm, spell_f1
from wearfair.report.live_checkpoints import bhe_chart, estimate, why_no_checkpoints, worst_chart
from wearfair.report.live_fleet import last_seen, neediest, remarks
from wearfair.report.live_notice import command, moment
from wearfair.report.live_standing import overview
from wearfair.report.training import by_stage
from wearfair.report.wording import TOO_NOISY, conclude
from wearfair.roles import tally
from wearfair.study.monitoring_rounds import MonitoringRound
from wearfair.study.snapshot import Snapshot

if TYPE_CHECKING:
    from wearfair.report.charts import Chart

DRAWING = threading.Lock()
"""Matplotlib's style is global, and the page is drawn in one thread while another may write the report."""
MOST_TRENDS, MOST_NODES = 12, 100
_WORDING = (
    command,
    conclude,
    estimate,
    explain_alarm,
    last_seen,
    moment,
    remarks,
    spell_f1,
    tally,
    why_no_checkpoints,
)


class LivePage:
    def __init__(self, query: str) -> None:
        """`query` goes on each link, and holds the token if there is one."""
        self._query = query
        self._drawn: dict[str, tuple[object, Any]] = {}

    def render(self, snapshot: Snapshot, template: str) -> str:
        from wearfair.report.page import render  # a server whose page no one opens never loads matplotlib

        with DRAWING:
            fold = _shown_fold(snapshot)
            return render(
                template,
                now=snapshot,
                query=self._query,
                overview=overview(snapshot),
                nodes=neediest(snapshot.nodes, snapshot.history.in_use, MOST_NODES),
                fold=fold,
                curves=self._curves(snapshot, fold),
                checkpoint_charts=self._checkpoints(snapshot.checkpoints),
                trends=self._trends(snapshot.checks),
                notes=list(dict.fromkeys(event.text for event in snapshot.events if isinstance(event, Note))),
                too_noisy=TOO_NOISY,
                **{function.__name__: function for function in _WORDING},
            )

    def _curves(self, snapshot: Snapshot, fold: int | None) -> list["Chart"]:
        from wearfair.report import charts

        rounds = [event for event in snapshot.events if isinstance(event, Round) and event.fold == fold]
        made = [decision for series in snapshot.decisions(fold).values() for decision in series]
        drawn = [self._once("Training loss", rounds, lambda _, rounds: charts.losses(rounds))]
        drawn += [self._once(title, these, charts.validation) for title, these in by_stage(made).items()]
        return [chart for chart in drawn if chart]

    def _checkpoints(self, points: Sequence[Fairness]) -> list["Chart"]:
        drawers = {"The worst-served subgroup's F1": worst_chart, "BHE against the baseline": bhe_chart}
        return [self._once(title, points, draw) for title, draw in drawers.items() if points]

    def _trends(self, checks: Sequence[MonitoringRound]) -> list["Chart"]:
        scored = [c for c in checks if c.everyone and c.everyone.f1 is not None]
        attributes = dict.fromkeys(name.split(": ")[0] for check in scored for name in check.subgroups)
        titles = [name for name in attributes if name != "everyone"][:MOST_TRENDS] or list(attributes)
        return [self._once(f"F1 by {title}", scored, _trend) for title in titles] if len(scored) > 1 else []

    def _once(self, title: str, shown: Any, draw: Callable[[str, Any], "Chart | None"]) -> Any:
        if title not in self._drawn or self._drawn[title][0] != shown:
            self._drawn[title] = shown, draw(title, shown)
        return self._drawn[title][1]


def _shown_fold(snapshot: Snapshot) -> int | None:
    """The last that has begun."""
    return next(reversed(snapshot.progress), None)


def _trend(title: str, checks: Sequence[MonitoringRound]) -> "Chart":
    from wearfair.report import charts

    prefix = f"{title.removeprefix('F1 by ')}: "
    levels = dict.fromkeys(name for check in checks for name in check.subgroups if name.startswith(prefix))
    shades = {"everyone": charts.GREY} | dict(zip(levels, charts.PALETTE, strict=False))
    with charts.drawing(title if levels else "F1", 3.1, 2.0, "Evaluation round", "F1 on new rows") as (
        chart,
        axes,
    ):
        for name, shade in shades.items():
            scores = [check.subgroups[name].f1 if name in check.subgroups else None for check in checks]
            points = [math.nan if f1 is None else 100 * f1 for f1 in scores]
            axes.plot([check.round for check in checks], points, "o-", color=shade, markersize=2.5)
            chart.legend[name.removeprefix(prefix)] = shade
        axes.locator_params(nbins=5, integer=True)
    return chart
