"""An audit in plain words, and the spelling of its figures. Every view takes both from here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from wearfair.fairness.alarms import Alarm
from wearfair.fairness.layout import Control
from wearfair.fairness.result import Audit, Estimate, Subgroup
from wearfair.study.monitoring_rounds import MonitoringRound

UNDEFINED = "n/a"
POSITION_MARGIN = 0.05
"""How far above chance the position of a row must score to be worth a warning."""

CONTROL_NAMES: dict[Control, str] = {
    "last_label": "the wearer's last known label",
    "commonest_label": "the wearer's own commonest label",
    "personal_offset": "the baseline with a personal offset",
    "position": "the row's position alone",
}

Tone = Literal["good", "neutral", "bad"]


@dataclass(frozen=True)
class Conclusion:
    tone: Tone
    headline: str
    findings: list[str]


def points(value: float | None, signed: bool = False) -> str:
    """A figure on the 0 to 1 scale, in points out of 100."""
    if value is None:
        return UNDEFINED
    return (
        "0.0" if round(100 * value, 1) == 0 else f"{100 * value:{'+' if signed else ''}.1f}".replace("-", "−")
    )


def span(estimate: Estimate, signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{points(estimate.low, signed)} to {points(estimate.high, signed)}"


def with_span(estimate: Estimate, signed: bool = False) -> str:
    return points(estimate.value, signed) + _aside(estimate, signed)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def conclude(audit: Audit) -> Conclusion:
    parts = (
        _uselessness,
        _overall,
        _position,
        _controls,
        _harm,
        _clusters,
        _crossed_harm,
        _evenness,
        _worst_tenth,
        _direction,
        _thin_evidence,
    )
    tone, headline = _headline(audit)
    if unbeaten := _unbeaten(audit):
        tone = (
            "bad"
            if tone == "bad" or any((audit.controls[name].change.high or 0) < 0 for name in unbeaten)
            else "neutral"
        )
        names = _some([CONTROL_NAMES[name] for name in unbeaten], joint="or")
        headline += f" The model is not shown to beat {names}."
    return Conclusion(tone, headline, [finding for part in parts for finding in part(audit)])


def gravest(audit: Audit) -> list[str]:
    """The two findings that most need saying beside a table of F1."""
    return [*_position(audit), *_uselessness(audit), *_harm(audit), *_clusters(audit), *_evenness(audit)][:2]


def _headline(audit: Audit) -> tuple[Tone, str]:
    judged = [subgroup for subgroup in audit.subgroups if not subgroup.too_small]
    if audit.only_prediction is not None:
        return "bad", f"The model predicts one class, “{audit.only_prediction}”, for everyone."
    if audit.f1.low is None:
        return "neutral", "There are too few participants to tell whether the model is fair."
    if audit.baseline_f1.value is None:
        if len(judged) < 2:
            return "neutral", "There are no subgroups to compare, and no baseline."
        if audit.disparities.gap.low:
            return "bad", "The model serves some subgroups clearly worse than others."
        return "neutral", "No gap in F1 between subgroups is shown, though one may exist."
    if harmed := [subgroup for subgroup in audit.harmed if subgroup.kind != "everyone"]:
        return "bad", f"Against the baseline, the model harms {counted(len(harmed), 'subgroup')}."
    change = audit.everyone.change
    if (change.high or 0) < 0:
        return "bad", "The model is worse than the baseline overall."
    if not judged:
        overall = "better than the baseline" if (change.low or 0) > 0 else "not clearly unlike the baseline"
        return "neutral", f"The model is {overall} overall, but no subgroup could be judged."
    if 2 * len(judged) < len(audit.subgroups):
        return "neutral", "Most subgroups are too small to tell. None of the rest is shown to be harmed."
    better = sum(subgroup.verdict == "better" for subgroup in judged)
    if better == len(judged):
        which = "" if len(judged) == len(audit.subgroups) else " large enough to judge"
        return "good", f"Every subgroup{which} is better served than by the baseline."
    if better:
        verb = "is" if better == 1 else "are"
        return (
            "good",
            f"No subgroup is shown to be harmed, and {better} of {len(judged)} {verb} better served.",
        )
    if (change.low or 0) > 0:
        return "good", "The model is better overall, and no subgroup is shown to be harmed."
    return "neutral", "No subgroup is shown to be harmed, or to be better served."


def _uselessness(audit: Audit) -> Iterator[str]:
    never = [
        name
        for name, scores in audit.everyone.classes.items()
        if scores.positives and scores.precision.value is None
    ]
    if audit.only_prediction is not None:
        yield "It tells nobody anything, so its small gaps between subgroups are no sign of fairness."
    elif never:
        yield f"The model never predicts {_some([f'“{name}”' for name in never])}."


def _overall(audit: Audit) -> Iterator[str]:
    score = f"Over {counted(audit.participants, 'participant')}, F1 is {points(audit.f1.value)} out of 100"
    change = audit.everyone.change
    if change.value is None:
        yield f"{score}{_aside(audit.f1)}. With no baseline's predictions, harm and benefit can't be judged."
    else:
        yield (
            f"{score}, against the baseline's {points(audit.baseline_f1.value)}: a change of "
            f"{points(change.value, True)} points{_aside(change, True)}."
        )


def _unbeaten(audit: Audit) -> list[Control]:
    return [
        name
        for name, control in audit.controls.items()
        if not control.beaten and control.change.low is not None
    ]


def _position(audit: Audit) -> Iterator[str]:
    """By chance, F1 is at most one over the number of classes."""
    classes = sum(bool(scores.positives) for scores in audit.everyone.classes.values())
    if (control := audit.controls.get("position")) and (control.f1.low or 0) > 1 / max(
        classes, 1
    ) + POSITION_MARGIN:
        yield (
            f"A row's position alone gives its label away, with an F1 of {points(control.f1.value)}. "
            "Labels come in much the same order for everyone, so these figures may not hold in daily life."
        )


def _controls(audit: Audit) -> Iterator[str]:
    if scored := [name for name, control in audit.controls.items() if control.f1.value is not None]:
        best = max(scored, key=lambda name: audit.controls[name].f1.value or 0)
        control, which = audit.controls[best], "The strongest control" if len(scored) > 1 else "The control"
        yield (
            f"{which}, {CONTROL_NAMES[best]}, scores {points(control.f1.value)}. Against it the change is "
            f"{with_span(control.change, True)}."
        )


def _direction(audit: Audit) -> Iterator[str]:
    better, worse = audit.better_off, audit.worse_off
    if better.low is not None and not audit.noisy:
        yield (
            f"By their own F1, {better.value:.0%} of participants are better off than under the baseline, "
            f"and {worse.value:.0%} worse off."
        )


def _harm(audit: Audit) -> Iterator[str]:
    if harmed := sorted(
        audit.harmed, key=lambda subgroup: (subgroup.kind == "crossed", subgroup.change.value)
    ):
        yield f"Harmed: {_some([f'{_named(s)} by {points(-(s.change.value or 0))} points' for s in harmed])}."
    judged = [subgroup for subgroup in audit.subgroups if not subgroup.too_small] or [audit.everyone]
    if not audit.tests:
        return
    exposed = min(judged, key=_lowest)
    if _lowest(exposed) < 0:
        unjudged = (
            " In subgroups too small to tell, it could be more." if len(judged) < len(audit.subgroups) else ""
        )
        yield f"The data can't rule out a loss of {_exposure(exposed)}.{unjudged}"
    else:
        whom = "overall" if exposed.kind == "everyone" else "for each subgroup large enough to judge"
        yield f"The data rule out any loss {whom}{', one attribute at a time' if audit.crossed else ''}."


def _clusters(audit: Audit) -> Iterator[str]:
    if fallen := [_named(subgroup) for subgroup in audit.listed if subgroup.verdict == "no clear cost"]:
        yield (
            f"F1 is below the baseline's within {_some(fallen)}, at no clear cost to overall F1. That is not "
            "counted as harm, since F1 within a cluster leans against the model that drew it."
        )


def _crossed_harm(audit: Audit) -> Iterator[str]:
    crossed = [subgroup for subgroup in audit.crossed if subgroup.change.low is not None]
    if crossed and _lowest(narrow := min(crossed, key=_lowest)) < min(audit.bhe.harm_avoidance.low or 0, 0):
        yield f"Where two attributes meet, a loss could be {_exposure(narrow)}."


def _evenness(audit: Audit) -> Iterator[str]:
    spread = audit.disparities
    if (audit.bhe.equity.high or 0) < 0:
        yield "Subgroups are served less evenly than by the baseline."
    if spread.gap.value is not None and audit.only_prediction is None:
        yield (
            f"The worst-served subgroup is “{spread.worst_group}”, with an F1 of "
            f"{points(spread.worst_f1.value)}. That is {points(spread.gap.value)} points below the best"
            f"{_aside(spread.gap)}."
        )


def _worst_tenth(audit: Audit) -> Iterator[str]:
    tenth = audit.worst_tenth
    if tenth.f1.value is not None:
        theirs = tenth.baseline_f1.value
        against = "" if theirs is None else f", against {points(theirs)} for the baseline's worst-served"
        people = f"The {tenth.participants:,} worst-served participants"
        yield f"{people} have a mean F1 of {points(tenth.f1.value)}{against}."


def _thin_evidence(audit: Audit) -> Iterator[str]:
    if small := [_named(subgroup) for subgroup in audit.subgroups if subgroup.verdict == "too small to tell"]:
        yield f"Too small to tell: {_some(small)}."


def _exposure(subgroup: Subgroup) -> str:
    return f"up to {points(-_lowest(subgroup))} points, for {_named(subgroup)}"


def _lowest(subgroup: Subgroup) -> float:
    return -1 if subgroup.change.low is None else subgroup.change.low


def _named(subgroup: Subgroup) -> str:
    return subgroup.name if subgroup.kind in ("everyone", "history") else f"“{subgroup.name}”"


def _aside(estimate: Estimate, signed: bool = False) -> str:
    return f" ({span(estimate, signed)})" if span(estimate) else ""


def _some(names: Sequence[str], most: int = 4, joint: str = "and") -> str:
    shown = [*names[:most], *([f"{len(names) - most} more"] if len(names) > most else [])]
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def explain_alarm(check: MonitoringRound, alarm: Alarm) -> str:
    standing = check.subgroups[alarm.subgroup]
    whom = alarm.subgroup if alarm.subgroup == "everyone" else f"“{alarm.subgroup}”"
    whom += f" ({counted(standing.participants, 'participant')})"
    if alarm.kind == "f1_fell":
        return f"F1 has fallen for {whom}. On their new rows it is {points(standing.f1)}."
    if alarm.ahead:
        return (
            f"The gap has widened: on new rows, F1 is {points(standing.f1)} for {whom} and "
            f"{points(check.subgroups[alarm.ahead].f1)} for “{alarm.ahead}”."
        )
    ways = " ".join(f"{way.capitalize()}: {', '.join(names)}." for way, names in alarm.inputs.items())
    return f"Inputs have drifted for {whom}. {ways}"
