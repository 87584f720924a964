"""`wearfair prepare`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from wearfair.cli import app
from wearfair.errors import UserError


def _option(panel: str, metavar: str, text: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


@app.command()
def prepare(
    context: typer.Context,
    recordings: Annotated[list[Path], typer.Argument(help="Files, folders or zip archives of recordings.")],
    out: Annotated[Path, typer.Option(help="The samples table to write: .csv, .csv.gz, .tsv or .parquet.")],
    kind: Annotated[
        str | None,
        typer.Option(
            help="sensors, e4, daily, actigraphy, glucose, speech or table. Default: told from the files."
        ),
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(help="A saved recipe. Options given here override it.")
    ] = None,
    save_recipe: Annotated[
        Path | None, typer.Option(help="Save the options as a recipe, for phones.")
    ] = None,
    window: Annotated[
        str | None, _option("Windows", "SPAN", "Length, such as 2.56s or 7d. Default: 30s.")
    ] = None,
    step: Annotated[
        str | None, _option("Windows", "SPAN", "From one row to the next. Default: a window.")
    ] = None,
    raw: Annotated[
        bool,
        typer.Option("--raw", help="Keep each window's samples, not its summary.", rich_help_panel="Windows"),
    ] = False,
    horizon: Annotated[
        str | None, _option("Windows", "SPAN", "How far ahead glucose is labelled. Default: 2h.")
    ] = None,
    labels: Annotated[
        Path | None, _option("Labels", "FILE", "A table of labelled intervals, dates, clips or people.")
    ] = None,
    label: Annotated[str | None, _option("Labels", "COLUMN", "The column with the label or score.")] = None,
    thresholds: Annotated[
        str | None, _option("Labels", "A,B", "Cut the score here. Each starts a class.")
    ] = None,
    classes: Annotated[
        str | None, _option("Labels", "A,B,C", "Name the classes from low to high; - is none.")
    ] = None,
    ignore_label: Annotated[
        list[str] | None, _option("Labels", "VALUES", "Values that mean no label.")
    ] = None,
    pattern: Annotated[
        str | None, _option("Files", "PATTERN", "What paths say, as in '{label}_*/sub_{participant}.csv'.")
    ] = None,
    participant_column: Annotated[
        list[str] | None, _option("Files", "COLUMNS", "The column, or columns, that tell people apart.")
    ] = None,
    attribute: Annotated[
        list[str] | None, _option("Files", "COLUMNS", "Columns that describe people.")
    ] = None,
    attributes_out: Annotated[
        Path | None,
        _option("Files", "FILE", "Where attributes go. Default: beside --out, as NAME-attributes.csv."),
    ] = None,
    drop: Annotated[
        list[str] | None, _option("Files", "COLUMNS", "Columns to leave out; * is anything.")
    ] = None,
    keep: Annotated[list[str] | None, _option("Files", "COLUMNS", "Columns to keep after all.")] = None,
    columns: Annotated[
        list[str] | None, _option("Files", "NAMES", "Name the columns of files that have no header.")
    ] = None,
    glucose_column: Annotated[str | None, _option("Files", "COLUMN", "The column with the glucose.")] = None,
    missing: Annotated[list[str] | None, _option("Files", "NUMBERS", "Numbers that mean no reading.")] = None,
    time_column: Annotated[str | None, _option("Time", "COLUMN", "The column with the times.")] = None,
    time_unit: Annotated[
        str | None, _option("Time", "UNIT", "s, ms, us or ns, for times that are numbers.")
    ] = None,
    rate: Annotated[
        float | None, _option("Time", "HZ", "Readings a second, for rows without times and for --raw.")
    ] = None,
    date_order: Annotated[str | None, _option("Time", "ORDER", "day-first or month-first.")] = None,
    timezone: Annotated[
        str | None, _option("Time", "ZONE", "The zone of times that are written without one.")
    ] = None,
) -> None:
    """Turn raw recordings into a samples table of window features."""
    from wearfair.data.prepare import Recipe
    from wearfair.data.prepare import prepare as run
    from wearfair.data.recordings.files import stem
    from wearfair.data.tables import write_table

    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    if not raw:  # a flag that is not given leaves the recipe's alone
        del given["raw"]
    settings = Recipe.load(recipe) if recipe else Recipe()
    settings = settings.but(**{name: given[name] for name in given.keys() & Recipe.model_fields.keys()})

    attributes_out = attributes_out or out.with_name(f"{stem(out)}-attributes.csv")
    _refuse_overwriting(
        [out, attributes_out, *filter(None, [save_recipe])], [*recordings, *filter(None, [labels])]
    )
    prepared = run(recordings, settings, labels=labels)
    samples = prepared.samples
    write_table(samples, out)
    for note in prepared.notes:
        typer.echo(f"Note: {note}")
    typer.echo(f"Wrote {out}, from the kind {prepared.recipe.kind!r}: {prepared.size}.")
    typer.echo(f"Labels: {prepared.label_counts}.")
    if prepared.one_label_each:
        typer.echo(
            "Each person has one label, so train with no --label-delay: it would give the answer away."
        )
    elif prepared.label_delay:
        typer.echo(f"To learn each wearer from these labels, train with --label-delay {prepared.label_delay}")
    elif samples["label"].count():
        typer.echo(
            "No label delay is suggested: these recordings don't say when a wearer would know a label."
        )
    if prepared.attributes is not None:
        write_table(prepared.attributes, attributes_out)
        typer.echo(f"Wrote {attributes_out}: {', '.join(prepared.attributes.columns[1:])}.")
    if save_recipe:
        prepared.recipe.save(save_recipe)
        typer.echo(f"Wrote {save_recipe}.")


def _refuse_overwriting(outputs: list[Path], inputs: list[Path]) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UserError("The samples, the attributes and the recipe each need a file of their own.")
    for output in outputs:
        for source in inputs:
            if output.resolve().is_relative_to(source.resolve()):
                raise UserError(
                    f"{output} would replace or join the recordings in {source}. Write it elsewhere."
                )
