"""`wearfair audit`"""

from pathlib import Path
from typing import Annotated

import typer

from wearfair.cli import app
from wearfair.errors import UserError


@app.command()
def audit(
    predictions: Annotated[
        Path,
        typer.Argument(
            help="A table of participant, label and prediction, and any baseline_prediction and p_<class>."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder for report.html, report.json and the tables.")],
    attributes: Annotated[
        Path | None, typer.Option(help="A table of participant and a column for each attribute.")
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="A condition that changes within a person, such as motion. Repeatable."
        ),
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The class that precision, recall, AUROC and parity are about."),
    ] = None,
    specificity: Annotated[
        float, typer.Option(help="The specificity at which to give sensitivity, from 0 to 1.")
    ] = 0.9,
    calibration: Annotated[
        Path | None,
        typer.Option(help="Other participants' label and p_<class>, which calibrate 90% prediction sets."),
    ] = None,
    edges: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B", help="Where to cut a numeric attribute, instead of at its median. Repeatable."
        ),
    ] = None,
    crossed: Annotated[bool, typer.Option(help="Score each pair of attributes crossed as well.")] = True,
    exact_levels: Annotated[
        bool,
        typer.Option(
            "--exact-levels",
            help="Never join or leave out a subgroup to hide one of under five people, whose figures can "
            "then be found by subtraction.",
        ),
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a report that is in the folder.")
    ] = False,
) -> None:
    """Audit any model's predictions for fairness, with intervals that count people."""
    if out.is_file():
        raise UserError(f"{out} is a file. Name a folder for the report.")
    if not overwrite and any((out / name).exists() for name in ("report.json", "report.html")):
        raise UserError(f"{out} already holds a report. Name another folder, or add --overwrite.")
    cuts = dict(map(_edges, edges or []))

    from rich.console import Console

    from wearfair.fairness.audit import audit
    from wearfair.report import RunCard, print_audit, write_report

    result = audit(
        predictions,
        attributes=attributes,
        context=context or (),
        positive=positive,
        calibration=calibration,
        edges=cuts,
        crossed=crossed,
        exact_levels=exact_levels,
        specificity=specificity,
    )
    write_report(result, out, run=RunCard(data=predictions.name))
    print_audit(result, Console(highlight=False))
    typer.echo(f"\nReport: {out / 'report.html'}")


def _edges(option: str) -> tuple[str, list[float]]:
    name, _, numbers = option.rpartition("=")
    try:
        return name, [float(number) for number in numbers.split(",")]
    except ValueError:
        raise UserError(f"--edges {option!r} is not a name and numbers. Write it like age=30,50.") from None
