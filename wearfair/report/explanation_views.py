"""An explanation in the terminal, as `explain.json`, as `explain.html` and as a table."""

from datetime import date
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from wearfair.data.writing import write_table
from wearfair.files import write_atomically
from wearfair.model.landscape import NUDGE, STEPS, Landscape
from wearfair.report.charts import Chart, drawing
from wearfair.report.explanation import Explanation
from wearfair.report.importance import Reliance
from wearfair.report.links import link
from wearfair.report.page import render
from wearfair.report.terminal import plain_table, text
from wearfair.report.wording import counted, points, with_span

CONTOURS = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)
"""Rises in loss, the same for every model."""
MOST_FEATURES_PRINTED, MOST_FEATURES_SHOWN = 10, 30
SHADES = ("#f4f8fc", "#dce9f6", "#bcd6ed", "#93bce0", "#659dcf", "#3d7cba", "#1f5fa8", "#123c6e")


def write_explanation(explanation: Explanation, folder: Path, data: str) -> None:
    page = render(
        "explain.html",
        explanation=explanation,
        data=data,
        caveat=_caveat(explanation),
        made=date.today(),
        relied=_relied(explanation)[:MOST_FEATURES_SHOWN],
        nudge=NUDGE,
        contours=CONTOURS,
        shades=SHADES,
        surfaces=[_surface(name, landscape) for name, landscape in explanation.landscapes.items()],
    )
    write_atomically(folder / "explain.json", explanation.model_dump_json(indent=1))
    write_table(explanation.importance_table(), folder / "explain_importance.csv")
    write_atomically(folder / "explain.html", page)
    link(folder / "report.html", "explanation", folder / "explain.html", _caveat(explanation))


def _relied(explanation: Explanation) -> list[tuple[Reliance, Reliance]]:
    """Each feature under the final model and under the baseline, in the first's order."""
    if not explanation.importance:
        return []
    theirs = {each.feature: each for each in explanation.importance["baseline"].features}
    return [(each, theirs[each.feature]) for each in explanation.importance["final model"].features]


def _caveat(explanation: Explanation) -> str:
    if (rules := explanation.rules["final model"]) and rules.sketchy:
        return (
            f"The rules are only a sketch: they agree with the final model on {rules.fidelity:.0%} of rows, "
            f"and guessing would on {rules.guessing:.0%}."
        )
    return ""


def print_explanation(explanation: Explanation, console: Console) -> None:
    if relied := _relied(explanation):
        falls = _table("Fall in AUROC on shuffling", "Final model", "Baseline")
        falls.columns[0].overflow = "fold"
        for pair in relied[:MOST_FEATURES_PRINTED]:
            falls.add_row(text(pair[0].feature), *(with_span(each.fall) for each in pair))
        console.print(falls)
        if more := len(relied[MOST_FEATURES_PRINTED:]):
            console.print(f"explain_importance.csv has {counted(more, 'more feature')}.")
        console.line()
    rules = _table("Rules of", "Rules", "Fidelity, %", "Guessing, %", "Conflicts, %", "Reversals")
    for name, found in explanation.rules.items():
        if found:
            shares = map(points, [found.fidelity, found.guessing, found.conflicts])
            rules.add_row(name, str(len(found.rules)), *shares, str(len(found.reversals)))
        else:
            rules.add_row(name, "too few rows")
    curvature = _table("Loss of", "Loss", "Top eigenvalue", "Trace", "Fisher", "Rise")
    for name, shape in explanation.landscapes.items():
        figures = [shape.loss, shape.top_eigenvalue, shape.trace, shape.fisher, shape.rise]
        curvature.add_row(name, *(f"{figure:.3f}" for figure in figures))
    console.print(rules, "", curvature)
    if caveat := _caveat(explanation):
        console.print(f"\n{caveat}")
    if explanation.synthetic:
        console.print("\nThe models were trained on synthetic data, and say nothing about real people.")


def _table(subject: str, *figures: str) -> Table:
    table = plain_table(subject)
    for heading in figures:
        table.add_column(heading, justify="right")
    return table


def _surface(name: str, landscape: Landscape) -> Chart:
    with drawing(name.capitalize(), 3, 2.9, "One random direction", "Another") as (chart, axes):
        rise = np.array(landscape.surface) - landscape.loss
        axes.contourf(STEPS, STEPS, rise, CONTOURS, colors=SHADES, extend="both")
        axes.plot(0, 0, "+", color="#1c2430")
        axes.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    return chart
