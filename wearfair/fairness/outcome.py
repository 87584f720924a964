"""The one verdict of an audit. It is read off the rows' verdicts, so no view of it can contradict them."""

from dataclasses import dataclass
from typing import Literal

from wearfair.fairness.layout import Control
from wearfair.fairness.result import Audit, Subgroup, Verdict

Answer = Literal[
    "one class for everyone",
    "too few people",
    "too noisy",
    "nothing to compare",
    "uneven",
    "no gap shown",
    "worse overall",
    "harms subgroups",
    "may harm subgroups",
    "no subgroup judged",
    "few subgroups judged",
    "better for every subgroup",
    "no harm shown",
]
Tone = Literal["good", "neutral", "bad"]

_BAD: tuple[Answer, ...] = ("one class for everyone", "uneven", "worse overall", "harms subgroups")


@dataclass(frozen=True)
class Outcome:
    answer: Answer
    tone: Tone
    overall: Verdict | None
    judged: list[Subgroup]
    unjudged: list[Subgroup]
    better: list[Subgroup]
    """These three are of `Audit.subgroups`. The rest take in crossed subgroups and first rows too."""
    harmed: list[Subgroup]
    possibly_harmed: list[Subgroup]
    exposed: list[Subgroup]
    """Those for which a loss can't be ruled out, everyone included, with the greatest possible loss first."""
    unbeaten: list[Control]

    @classmethod
    def of(cls, audit: Audit) -> "Outcome":
        def called(verdict: Verdict) -> list[Subgroup]:
            found = [subgroup for subgroup in audit.listed[1:] if subgroup.verdict == verdict]
            return sorted(found, key=lambda subgroup: (subgroup.kind == "crossed", subgroup.change.value))

        judged = [subgroup for subgroup in audit.subgroups if subgroup.judged]
        better = [subgroup for subgroup in judged if subgroup.verdict == "better"]
        harmed, doubtful = called("harmed"), called("possibly harmed")
        answer = _answer(audit, judged, better, harmed, doubtful)
        unbeaten = {
            name: control.change.high
            for name, control in audit.controls.items()
            if not control.beaten and control.change.high is not None
        }
        gains = answer in ("better for every subgroup", "no harm shown") and (
            better or audit.everyone.verdict == "better"
        )
        bad = answer in _BAD or min(unbeaten.values(), default=0) < 0
        exposed = [subgroup for subgroup in audit.listed if (subgroup.change.low or 0) < 0]
        return cls(
            answer=answer,
            tone="bad" if bad else "good" if gains and not unbeaten else "neutral",
            overall=audit.everyone.verdict,
            judged=judged,
            unjudged=[subgroup for subgroup in audit.subgroups if not subgroup.judged],
            better=better,
            harmed=harmed,
            possibly_harmed=doubtful,
            exposed=sorted(exposed, key=lambda subgroup: subgroup.change.low or 0),
            unbeaten=list(unbeaten),
        )


def _answer(
    audit: Audit,
    judged: list[Subgroup],
    better: list[Subgroup],
    harmed: list[Subgroup],
    doubtful: list[Subgroup],
) -> Answer:
    """The gravest that holds."""
    alone = not audit.compared
    answers: dict[Answer, object] = {
        "one class for everyone": audit.only_prediction is not None,
        "worse overall": audit.everyone.verdict == "harmed",
        "harms subgroups": harmed,
        "too noisy" if audit.noisy else "too few people": not audit.everyone.judged,
        "nothing to compare": alone and len(judged) < 2,
        "uneven": alone and audit.disparities.gap.low,
        "no gap shown": alone,
        # Among so many crossed subgroups, chance alone makes a few doubtful.
        "may harm subgroups": any(subgroup.kind != "crossed" for subgroup in doubtful),
        "no subgroup judged": not judged,
        "few subgroups judged": 2 * len(judged) < len(audit.subgroups),
        "better for every subgroup": len(better) == len(judged) and not doubtful,
    }
    return next((answer for answer, holds in answers.items() if holds), "no harm shown")
