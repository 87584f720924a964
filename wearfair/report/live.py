"""The operator's page: a snapshot as sections of HTML, which a small script keeps fetching."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wearfair.events import Note, Round
from wearfair.report.training import by_stage
from wearfair.report.wording import Conclusion, conclude, counted, explain_alarm
from wearfair.roles import spoken
from wearfair.study.monitoring_rounds import MonitoringRound
from wearfair.study.snapshot import Snapshot

if TYPE_CHECKING:
    from wearfair.report.charts import Chart

DRAWING = threading.Lock()
"""Matplotlib's style is global, and the page is drawn in one thread while another may write the report."""
MOST_TRENDS = 12


class LivePage:
    def __init__(self) -> None:
        self._drawn: dict[str, tuple[object, Any]] = {}

    def render(self, snapshot: Snapshot, template: str) -> str:
        from wearfair.report.page import render  # a server whose page no one opens never loads matplotlib

        with DRAWING:
            fold = _shown_fold(snapshot)
            return render(
                template,
                now=snapshot,
                explain_alarm=explain_alarm,
                standing=standing(snapshot),
                conclusion=snapshot.audit and conclude(snapshot.audit),
                fold=fold,
                curves=self._curves(snapshot, fold),
                trends=self._trends(snapshot.checks),
                notes=list(dict.fromkeys(event.text for event in snapshot.events if isinstance(event, Note))),
                spoken=spoken,
            )

    def _curves(self, snapshot: Snapshot, fold: int | None) -> list["Chart"]:
        from wearfair.report import charts

        rounds = [event for event in snapshot.events if isinstance(event, Round) and event.fold == fold]
        made = [decision for series in snapshot.decisions(fold).values() for decision in series]
        drawn = [self._once("Training loss", rounds, lambda _, rounds: charts.losses(rounds))]
        drawn += [self._once(title, these, charts.validation) for title, these in by_stage(made).items()]
        return [chart for chart in drawn if chart]

    def _trends(self, checks: Sequence[MonitoringRound]) -> list["Chart"]:
        scored = [c for c in checks if c.subgroups and c.subgroups["everyone"].f1 is not None]
        attributes = dict.fromkeys(name.split(": ")[0] for check in scored for name in check.subgroups)
        titles = [name for name in attributes if name != "everyone"][:MOST_TRENDS] or list(attributes)
        return [self._once(f"F1 by {title}", scored, _trend) for title in titles] if len(scored) > 1 else []

    def _once(self, title: str, shown: Any, draw: Callable[[str, Any], "Chart | None"]) -> Any:
        if title not in self._drawn or self._drawn[title][0] != shown:
            self._drawn[title] = shown, draw(title, shown)
        return self._drawn[title][1]


def standing(now: Snapshot) -> Conclusion:
    """What an operator most needs to know."""
    status, measured = now.status, now.measured
    alarms = [explain_alarm(measured, alarm) for alarm in measured.alarms] if measured else []
    problem = [status.problem] if status and status.problem else []
    if now.state in ("stopped", "failed"):
        return Conclusion(
            "bad",
            "The server has failed." if now.state == "failed" else "The server is not running.",
            [*problem, *alarms],
        )
    if now.state == "waiting" and status:
        shortage = [f"{status.shortage[0].upper()}{status.shortage[1:]}."] if status.shortage else []
        return Conclusion(
            "bad" if problem or alarms else "neutral",
            "Waiting for participants.",
            [*shortage, *problem, *alarms],
        )
    if now.state == "finished" and now.audit:
        return Conclusion(
            conclude(now.audit).tone, "The simulation has finished.", [conclude(now.audit).headline]
        )
    if now.state == "silent":
        return Conclusion(
            "bad",
            "The simulation has gone silent.",
            ["It has written nothing for minutes, and may have been stopped."],
        )
    if now.state == "training":
        latest = next((event for event in reversed(now.events) if isinstance(event, Round)), None)
        doing = (
            f"{latest.strategy}, {latest.stage}, round {latest.round} of {latest.rounds}"
            if latest
            else "scaling the inputs"
        )
        return Conclusion(
            "neutral", f"Training: {doing}.", [*filter(None, [status.question if status else None]), *alarms]
        )
    return _after_training(now, alarms)


def _after_training(now: Snapshot, alarms: list[str]) -> Conclusion:
    assert now.status
    if not now.history.decision(now.status.run):
        return Conclusion(
            "neutral",
            "Checking the new model before its release.",
            [*filter(None, [now.status.question]), *alarms],
        )
    latest, last = now.history.entries[-1], now.checks[-1] if now.checks else None
    kept_back = [str(latest)] if latest.action == "keep_back" else []
    if now.measured and alarms:
        headline = f"{counted(len(alarms), 'alarm')} in evaluation round {now.measured.round}."
        return Conclusion("bad", headline, [*alarms, *kept_back])
    if not now.every_hours or (last and last.last):
        return Conclusion(
            "neutral", "Monitoring is off.", [*(last.notes if last and last.last else []), *kept_back]
        )
    if not now.measured:
        return Conclusion("neutral", "Monitoring: no new rows have been measured yet.", kept_back)
    headline = f"No alarm in evaluation round {now.measured.round}."
    return Conclusion(
        "neutral" if kept_back else "good", headline, [*(last.notes if last else []), *kept_back]
    )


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
