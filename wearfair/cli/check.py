"""`wearfair check`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wearfair.cli import app
from wearfair.errors import UserError

if TYPE_CHECKING:
    from wearfair.data.check import Checked


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="A samples table, or a folder with one for each participant.")],
    attributes: Annotated[Path | None, typer.Option(help="An attributes table to check against it.")] = None,
    participant_column: Annotated[
        str, typer.Option(help="The column that says whose a row is.")
    ] = "participant",
    label_column: Annotated[str, typer.Option(help="The column with the class.")] = "label",
    time_column: Annotated[str, typer.Option(help="The column that orders a participant's rows.")] = "time",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how a table is read: classes, gaps, and columns that look like a leak or an attribute."""
    import json
    from dataclasses import asdict

    from wearfair.data.check import check as run
    from wearfair.data.samples import Columns

    checked = run(file, attributes=attributes, columns=Columns(participant_column, label_column, time_column))
    if as_json:
        typer.echo(json.dumps(asdict(checked), indent=2))
    else:
        _show(checked)
    if checked.problem:
        raise UserError(checked.problem)


def _show(checked: "Checked") -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)

    def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
        shown = Table(*header, box=None, pad_edge=False)
        for column in shown.columns:
            column.overflow = "fold"
        for row in rows:
            shown.add_row(*("".join(filter(str.isprintable, cell)) for cell in row))
        console.print(shown)
        console.print()

    if checked.problem:
        typer.echo(f"{checked.rows:,} rows, which can't be trained on as they are.\n")
    else:
        least, median, most = checked.rows_each
        typer.echo(
            f"{checked.rows:,} rows from {checked.participants:,} participants "
            f"({least:,} to {most:,} each, median {median:,})."
        )
        typer.echo(
            "Times from {} to {}.\n".format(*checked.times)
            if checked.times
            else "No times: rows keep their order.\n"
        )
        labelled = sum(each.rows for each in checked.classes)
        table(
            ("Class", "Rows", "Share", "Participants"),
            [
                (c.name, f"{c.rows:,}", f"{c.rows / labelled:.1%}", f"{c.participants:,}")
                for c in checked.classes
            ],
        )
    table(
        ("Column", "Read as", "Empty", "Values"),
        [(column.name, column.role, f"{column.missing:.1%}", column.values) for column in checked.columns],
    )
    for note in checked.notes:
        typer.echo(f"Note: {note}")
    for finding in checked.findings:
        typer.echo(finding)
    if not checked.problem and not any(
        finding.topic in ("leak", "attribute") for finding in checked.findings
    ):
        typer.echo("No column looks like a leak or an attribute.")
