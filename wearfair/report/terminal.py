"""The short view of an audit."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wearfair.fairness.result import Audit, Estimate, Screening, Subgroup
from wearfair.report.wording import (
    CONTROL_NAMES,
    TOO_NOISY,
    UNDEFINED,
    conclude,
    counted,
    figure,
    gravest,
    head_count,
    percent,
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
    """F1 and screening figures by subgroup, BHE and the verdict."""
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
    _print_screening(audit, shown, console)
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


def _print_screening(audit: Audit, subgroups: list[Subgroup], console: Console) -> None:
    if audit.auroc.too_noisy:
        console.print(f"\nAUROC, average precision and sensitivity are {TOO_NOISY}.")
    if audit.specificity is None or audit.auroc.value is None:
        return
    subject = "each class against the rest" if audit.positive is None else f"“{audit.positive}”"
    console.line()
    console.print(
        text(f"Screening for {subject}, with sensitivity at {percent(audit.specificity)} specificity:")
    )
    views: dict[str, list[Subgroup | Screening | None]] = {"Subgroup": [*subgroups]}
    if audit.by_person:
        views["Each person once"] = [subgroup.by_person for subgroup in subgroups]
    for heading, scored in views.items():
        table = plain_table(heading)
        table.columns[0].overflow = "fold"
        for name in ("AUROC", "Average precision", "Sensitivity"):
            table.add_column(name, justify="right", no_wrap=True)
        for subgroup, scores in zip(subgroups, scored, strict=True):
            if scores and scores.auroc.value is not None:
                figures = scores.auroc, scores.average_precision, scores.sensitivity_at_specificity
                table.add_row(
                    text(subgroup.name),
                    *map(_bounded, figures),
                    style="bold" if subgroup.kind == "everyone" else None,
                )
        console.print(table)
    console.print("Sensitivity here is at each subgroup's best threshold, not at the model's.", style="dim")


def _bounded(estimate: Estimate) -> str:
    """Tighter than `with_span`, so that three fit beside a name in 80 columns."""
    ends = "" if estimate.low is None else f"({points(estimate.low)}–{points(estimate.high)})"
    return f"{points(estimate.value)} {ends:>11}"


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
