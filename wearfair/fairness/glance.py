"""An audit at a glance, on the 0 to 1 scale of its Python attributes."""

from typing import TYPE_CHECKING

from wearfair.glance import Glance

if TYPE_CHECKING:
    from wearfair.fairness.result import Audit, Estimate


def audit_glance(audit: "Audit") -> Glance:
    scored = (
        "Audit with noise for privacy" if audit.noisy else f"Audit of {audit.participants:,} participants"
    )
    compared = audit.compared
    return Glance(
        scored + " (synthetic)" * audit.synthetic,
        {
            "F1": shown(audit.f1),
            "Baseline's F1": shown(audit.baseline_f1),
            "Change": shown(audit.everyone.change, "+"),
            "Harmed": ", ".join(subgroup.name for subgroup in audit.harmed),
        },
        ["Subgroup", "F1 (95% interval)", *["Change"] * compared, "Verdict" * compared],
        [
            [
                each.name + " (recall)" * bool(each.only_class),
                shown(each.score),
                *[shown(each.change, "+")] * compared,
                each.verdict or "",
            ]
            for each in audit.subgroups
        ],
    )


def shown(estimate: "Estimate", sign: str = "") -> str:
    """Empty for a figure that is undefined."""
    if estimate.value is None:
        return "too noisy to tell" * estimate.too_noisy
    if estimate.low is None or estimate.high is None:
        return f"{estimate.value:{sign}.3f}"
    return f"{estimate.value:{sign}.3f} ({estimate.low:{sign}.3f} to {estimate.high:{sign}.3f})"
