"""The short view of an audit."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wearfair.fairness.result import Audit, Estimate, Subgroup
from wearfair.report.wording import (
    CONTROL_NAMES,
    UNDEFINED,
    conclude,
    counted,
    figure,
    gravest,
    head_count,
    points,
    with_span,
)

MOST_SUBGROUPS = 40

_STYLES = {
    "better": "green",
    "harmed": "bold red",
    "possibly harmed": "yellow",
    "good": "green",
    "bad": "red",
}


def print_audit(audit: Audit, console: Console) -> None:
    """F1 by subgroup, BHE and the verdict."""
    compared = audit.compared
    table = plain_table("Subgroup")
    table.columns[0].overflow = "fold"
    for heading in ["People", "F1", "Baseline", "Change"] if compared else ["People", "F1"]:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Verdict" if compared else "", no_wrap=True)
    shown = [audit.everyone, *audit.subgroups[:MOST_SUBGROUPS], *filter(None, [audit.first_rows])]
    for subgroup in shown:
        table.add_row(*_cells(subgroup, compared), style="bold" if subgroup.kind == "everyone" else None)
    console.print(table)
    if more := len(audit.subgroups[MOST_SUBGROUPS:]):
        console.print(f"The report has {counted(more, 'more subgroup')}.")
    if audit.bhe.benefit.value is not None:
        console.line()
        console.print(_bhe_table(audit))
    if audit.controls:
        console.line()
        console.print(_controls_table(audit))
    conclusion = conclude(audit)
    console.line()
    console.print(text(conclusion.headline, f"bold {_STYLES.get(conclusion.tone, '')}"))
    for finding in gravest(audit):
        console.print(text(finding))
    allowance = f" Subgroups' verdicts allow for {audit.tests} comparisons." if audit.tests > 1 else ""
    console.print(text(f"Ranges are 95% intervals over people.{allowance}", "dim"))
    if audit.synthetic:
        console.print("The cohort is synthetic: these figures show that the method runs, not how good it is.")
    for note in audit.notes:
        console.print(text(f"Note: {note}", "dim"))


def text(words: str, style: str = "") -> Text:
    """Users' words as they are: neither markup nor a terminal's control codes."""
    return Text("".join(letter if letter.isprintable() else " " for letter in words), style)


def _cells(subgroup: Subgroup, compared: bool) -> list[Text | str]:
    verdict = subgroup.verdict or ""
    scores = [with_span(subgroup.score)]
    if compared:
        scores = [
            points(subgroup.score.value),
            points(subgroup.baseline_score.value),
            _margin(subgroup.change),
        ]
    return [
        text(subgroup.name + " (recall)" * bool(subgroup.only_class)),
        head_count(subgroup),
        *("" if cell.strip() == UNDEFINED else cell for cell in scores),
        text(verdict, _STYLES.get(verdict, "") if subgroup.judged else "dim"),
    ]


def _margin(change: Estimate) -> str:
    if change.value is None or change.low is None or change.high is None:
        return points(change.value, signed=True) + " " * 7
    margin = max(change.value - change.low, change.high - change.value)
    return f"{points(change.value, signed=True)} ± {points(margin):>4}"


def _bhe_table(audit: Audit) -> Table:
    table = plain_table("BHE against", "Benefit ΔB", "Harm avoidance ΔH", "Equity ΔE")
    for name, bhe in [("baseline", audit.bhe), ("pretrained", audit.bhe_pretrained)]:
        if bhe.benefit.value is not None:
            table.add_row(name, *(with_span(estimate, signed=True) for _, estimate in bhe))
    return table


def _controls_table(audit: Audit) -> Table:
    table = plain_table("Control", "F1", "The model's lead")
    for name, control in audit.controls.items():
        table.add_row(CONTROL_NAMES[name], figure(control.f1), with_span(control.change, signed=True))
    return table


def plain_table(*headings: str) -> Table:
    return Table(*headings, box=None, pad_edge=False, header_style="underline")
