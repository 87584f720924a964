"""An audit in plain words, and the spelling of its figures. Every view takes both from here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wearfair.fairness.layout import Control
from wearfair.fairness.outcome import Answer, Outcome, Tone
from wearfair.fairness.result import Audit, Estimate, Subgroup

UNDEFINED = "n/a"
TOO_NOISY = "too noisy to tell"
POSITION_MARGIN = 0.05
"""How far above chance the position of a row must score to be worth a warning."""

BASELINE_IS = (
    "FedAvg: one model for everyone, trained by federated averaging on the same participants. It knows "
    "nothing of a wearer's earlier rows or labels."
)
FLARE_IS = (
    "Flare: neural networks trained by federated learning and adapted to clusters that they find for "
    "themselves. A prediction may use its wearer's earlier rows, and any labels known by then, "
    "but never anyone's attributes."
)

CONTROL_NAMES: dict[Control, str] = {
    "last_label": "the wearer's last known label",
    "commonest_label": "the wearer's own commonest label",
    "personal_offset": "the baseline with a personal offset",
    "position": "the row's position alone",
}


@dataclass(frozen=True)
class Conclusion:
    """An `Outcome` in words."""

    tone: Tone
    headline: str
    findings: list[str]
    answer: Answer | None = None


def points(value: float | None, signed: bool = False) -> str:
    """A figure on the 0 to 1 scale, in points out of 100."""
    if value is None:
        return UNDEFINED
    return (
        "0.0" if round(100 * value, 1) == 0 else f"{100 * value:{'+' if signed else ''}.1f}".replace("-", "−")
    )


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def span(estimate: Estimate, signed: bool = False) -> str:
    if estimate.low is None or estimate.high is None:
        return ""
    return f"{points(estimate.low, signed)} to {points(estimate.high, signed)}"


def figure(estimate: Estimate, signed: bool = False) -> str:
    return TOO_NOISY if estimate.too_noisy else points(estimate.value, signed)


def with_span(estimate: Estimate, signed: bool = False) -> str:
    return figure(estimate, signed) + _aside(estimate, signed)


def head_count(subgroup: Subgroup) -> str:
    """A count with noise in it is rough, and is withheld where the noise may be over a quarter of it."""
    if margin := subgroup.participants_margin:
        return f"about {subgroup.participants:,}" if 4 * margin <= subgroup.participants else "unknown"
    if subgroup.too_small and subgroup.kind != "everyone":
        return "too few"  # under five, or from a study's sums now and then five or six
    return f"{subgroup.participants:,}"


def people(subgroup: Subgroup) -> str:
    count = head_count(subgroup)
    return {"unknown": "a number of participants too noisy to tell", "1": "1 participant"}.get(
        count, f"{count} participants"
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def conclude(audit: Audit) -> Conclusion:
    outcome = Outcome.of(audit)
    headline = _headline(outcome, audit)
    if outcome.unbeaten:
        names = _some([CONTROL_NAMES[name] for name in outcome.unbeaten], joint="or")
        headline += f" The model is not shown to beat {names}."
    findings = [
        *_uselessness(audit),
        *_overall(audit),
        *_position(audit),
        *_controls(audit),
        *_harm(outcome, audit),
        *_one_class(audit),
        *_evenness(audit),
        *_worst_tenth(audit),
        *_direction(audit),
        *_thin_evidence(outcome),
    ]
    return Conclusion(outcome.tone, headline, findings, outcome.answer)


def gravest(audit: Audit) -> list[str]:
    """The findings that most need saying beside a table of F1."""
    harm = _harm(Outcome.of(audit), audit)
    grave = [*_position(audit), *_uselessness(audit), *harm, *_evenness(audit)]
    return [*grave[:3], *_one_class(audit)]


def _headline(outcome: Outcome, audit: Audit) -> str:
    overall = "better than" if outcome.overall == "better" else "not clearly better or worse than"
    overall = f"The model is {overall} the baseline overall"
    harmed, better = counted(len(outcome.harmed), "subgroup"), len(outcome.better)
    which = " large enough to judge" if outcome.unjudged else ""
    gains = f"{better} of {'the ' * bool(which)}{len(outcome.judged)}{which} {'is' if better == 1 else 'are'}"
    headlines: dict[Answer, str] = {
        "one class for everyone": f"The model predicts one class, “{audit.only_prediction}”, for everyone.",
        "too few people": "There are too few participants to tell whether the model is fair.",
        "too noisy": "With the noise added for privacy, it is too noisy to tell whether the model is fair.",
        "nothing to compare": "There are no subgroups to compare, and no baseline.",
        "uneven": "The model serves some subgroups clearly worse than others.",
        "no gap shown": "No gap in F1 between subgroups is shown, though one may exist.",
        "worse overall": "The model is worse than the baseline overall"
        + (f", and harms {harmed}." if outcome.harmed else "."),
        "harms subgroups": f"Against the baseline, the model harms {harmed}."
        + " It is better overall." * (outcome.overall == "better"),
        "may harm subgroups": f"{overall}, and may harm {counted(len(outcome.possibly_harmed), 'subgroup')}.",
        "no subgroup judged": f"{overall}. No subgroup could be judged.",
        "few subgroups judged": f"{overall}. Most subgroups are too {'noisy' if audit.noisy else 'small'} "
        "to tell, and none of the rest is shown to be harmed.",
        "better for every subgroup": f"{overall}. Every subgroup{which} is better served.",
        "no harm shown": f"{overall}. "
        + (
            f"No subgroup is shown to be harmed, and {gains} better served."
            if better
            else f"No subgroup{which} is shown to be harmed."
        ),
    }
    return headlines[outcome.answer]


def _uselessness(audit: Audit) -> Iterator[str]:
    never = [
        name
        for name, scores in audit.everyone.classes.items()
        if scores.positives and scores.precision.value is None
    ]
    if audit.only_prediction is not None:
        yield "It tells nobody anything, so its small gaps between subgroups are no sign of fairness."
    elif never and not audit.noisy:
        yield f"The model never predicts {_some([f'“{name}”' for name in never])}."


def _overall(audit: Audit) -> Iterator[str]:
    over = "Over everyone" if audit.noisy else f"Over {people(audit.everyone)}"
    score = f"{over}, F1 is {figure(audit.f1)}{'' if audit.f1.too_noisy else ' out of 100'}"
    change = audit.everyone.change
    if not audit.compared:
        yield f"{score}{_aside(audit.f1)}. With no baseline's predictions, harm and benefit can't be judged."
    elif None in (audit.f1.value, audit.baseline_f1.value, change.value):
        yield f"{score}{_aside(audit.f1)}. Its change from the baseline is {with_span(change, True)}."
    else:
        yield (
            f"{score}, against the baseline's {points(audit.baseline_f1.value)}: a change of "
            f"{points(change.value, True)} points{_aside(change, True)}."
        )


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


def _harm(outcome: Outcome, audit: Audit) -> Iterator[str]:
    if outcome.harmed:
        yield f"Harmed: {_losses(outcome.harmed)}."
    if outcome.possibly_harmed:
        yield (
            f"Possibly harmed: {_losses(outcome.possibly_harmed)}. Among {audit.tests} comparisons, chance "
            "alone can give as much."
        )
    if not (audit.compared and audit.everyone.judged):
        return
    plain = [subgroup for subgroup in outcome.exposed if subgroup.kind != "crossed"]
    if plain:
        unjudged = " In subgroups that can't be judged, it could be more." * bool(outcome.unjudged)
        yield f"The data can't rule out a loss of {_exposure(plain[0])}.{unjudged}"
    elif not outcome.harmed and not outcome.possibly_harmed:
        which = " that can be judged" if audit.noisy else " large enough to judge"
        whom = f"for each subgroup{which}" if outcome.judged else "overall"
        yield f"The data rule out any loss {whom}{', one attribute at a time' if audit.crossed else ''}."
    if outcome.exposed and outcome.exposed[0].kind == "crossed":
        yield f"Where two attributes meet, a loss could be {_exposure(outcome.exposed[0])}."


def _one_class(audit: Audit) -> Iterator[str]:
    if names := [_named(subgroup) for subgroup in audit.subgroups if subgroup.only_class]:
        yield (
            f"Judged by recall and left out of ΔB, ΔH and ΔE, for holding one class only: {_some(names)}. "
            "Any model that says that class more often gains there, so a gain is not called better."
        )


def _evenness(audit: Audit) -> Iterator[str]:
    gap, worst = audit.disparities.gap, audit.worst_served
    if (audit.bhe.equity.high or 0) < 0:
        yield "Subgroups are served less evenly than by the baseline."
    if worst and worst.rows == audit.rows and not audit.noisy:
        return  # no attribute divides the rows
    if worst and worst.f1.value is not None and gap.value is not None and audit.only_prediction is None:
        among = "" if all(each.judged for each in audit.subgroups) else "Of those large enough to judge, "
        yield (
            f"{among}{'the' if among else 'The'} worst-served subgroup is {_named(worst)}: {people(worst)}, "
            f"with an F1 of {with_span(worst.f1)}. That is {points(gap.value)} points below the best"
            f"{_aside(gap)}."
        )


def _worst_tenth(audit: Audit) -> Iterator[str]:
    tenth = audit.worst_tenth
    if tenth.f1.too_noisy:
        yield f"How the worst-served participants fare is {TOO_NOISY}."
    elif tenth.f1.value is not None:
        theirs = tenth.baseline_f1
        against = f", against {with_span(theirs)} for the baseline's worst-served" * audit.compared
        whom = "worst-served tenth of" if audit.noisy else f"{tenth.participants:,} worst-served"
        yield f"The {whom} participants have a mean F1 of {with_span(tenth.f1)}{against}."


def _thin_evidence(outcome: Outcome) -> Iterator[str]:
    if outcome.unjudged:
        yield f"{str(outcome.unjudged[0].verdict).capitalize()}: {_some([*map(_named, outcome.unjudged)])}."


def _losses(subgroups: Sequence[Subgroup]) -> str:
    return _some([f"{_named(each)} by {_loss(each, each.change.value)}" for each in subgroups])


def _exposure(subgroup: Subgroup) -> str:
    return f"up to {_loss(subgroup, subgroup.change.low)}, for {_named(subgroup)}"


def _loss(subgroup: Subgroup, change: float | None) -> str:
    return f"{points(-(change or 0))} points{' of recall' if subgroup.only_class else ''}"


def _named(subgroup: Subgroup) -> str:
    return subgroup.name if subgroup.kind in ("everyone", "history") else f"“{subgroup.name}”"


def _aside(estimate: Estimate, signed: bool = False) -> str:
    return f" ({span(estimate, signed)})" if span(estimate) else ""


def _some(names: Sequence[str], most: int = 4, joint: str = "and") -> str:
    shown = [*names[:most], *([f"{len(names) - most} more"] if len(names) > most else [])]
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
