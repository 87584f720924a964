"""A comparison at a glance."""

from typing import TYPE_CHECKING

from wearfair.fairness.glance import shown
from wearfair.glance import Glance

if TYPE_CHECKING:
    from wearfair.simulation.compare import Comparison


def comparison_glance(comparison: "Comparison") -> Glance:
    from wearfair.report.comparison import entries  # matplotlib takes half a second to import

    rows = [
        [
            entry.name,
            entry.row["training"],
            shown(entry.estimate("f1")),
            shown(entry.estimate("change"), "+") if entry.verdict else "",
            entry.verdict or "the baseline",
        ]
        for entry in entries(comparison.table)
    ]
    facts = {
        "Data": comparison.description,
        "Seeds": str(comparison.table["seeds"][0]),
        "Highest F1": f"{rows[0][0]}, {rows[0][2]}",
        "May be too good": " ".join(str(each) for each in comparison.findings if each.topic == "leak"),
    }
    header = ["Strategy", "Training", "F1 (95% interval)", "Change", "Verdict"]
    return Glance(f"Comparison of {len(rows)} strategies", facts, header, rows)
