from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from wearfair.cli import Encoder, LabelDelay, app

if TYPE_CHECKING:
    import polars as pl
    from rich.table import Table


@app.command()
def compare(
    data: Annotated[
        Path | None,
        Option(help="Samples: participant, label, time, features.", show_default="a synthetic cohort"),
    ] = None,
    attributes: Annotated[Path | None, Option(help="Participants' attributes, which BHE needs.")] = None,
    strategies: Annotated[
        list[str] | None,
        Option(
            help="Names with commas between, or all. NAME+inputs runs a method on Flare's inputs.",
            show_default="flare,flare-paper,boosting; with a label delay also fine-tuning,ditto,fedrep,ifca",
        ),
    ] = None,
    encoder: Encoder = None,
    seeds: Annotated[int, Option(help="How many times to repeat it all, on new folds.")] = 3,
    folds: Annotated[int | None, Option(help="Person-disjoint folds.", show_default="5")] = None,
    num_clients: Annotated[
        int | None, Option(help="How many participants to take.", show_default="all, or 85")
    ] = None,
    config: Annotated[Path | None, Option(help="Settings as TOML, for every strategy.")] = None,
    label_delay: LabelDelay = None,
    participant_column: Annotated[str, Option(help="The column that says whose row it is.")] = "participant",
    label_column: Annotated[str, Option(help="The column to predict.")] = "label",
    time_column: Annotated[str, Option(help="The column that orders a participant's rows.")] = "time",
    out: Annotated[Path, Option(help="The folder to write to, and to resume from.")] = Path("runs/compare"),
) -> None:
    """Score strategies on the same folds against FedAvg. Run it again to resume, or to add strategies."""
    from rich.console import Console

    from wearfair.data.samples import Columns
    from wearfair.report.terminal import text
    from wearfair.simulation import compare as comparing
    from wearfair.simulation.related import COMPARISON
    from wearfair.simulation.workers import as_a_command

    console = Console(markup=False, highlight=False, emoji=False)
    with as_a_command(), console.status("Reading") as status:

        def show(left: int) -> None:
            words = f"Folds left to train: {left}" if left else "Scoring"
            (status.update if console.is_terminal else console.print)(words)

        result = comparing.compare(
            data,
            attributes=attributes,
            strategies=strategies or None,
            encoder=encoder,
            seeds=seeds,
            folds=folds,
            num_clients=num_clients,
            config=config,
            label_delay=label_delay,
            columns=Columns(participant_column, label_column, time_column),
            out=out,
            progress=show,
        )
    console.print(result.description, style="bold")
    console.print(_table(result.table))
    console.print(
        "Points of macro F1, as means over seeds; changes are from FedAvg. Harmed is the most subgroups "
        "judged so in any seed. * Pools rows. ** Pools rows and attributes.",
        style="dim",
    )
    for note in result.notes:
        console.print(f"Note: {note}")
    for finding in result.findings:
        console.print(text(str(finding), "bold yellow" if finding.topic == "leak" else "dim"))
    console.print(
        f"\nPage:  {out / COMPARISON}\nTable: {out / comparing.TABLE}\nPlot:  {out / comparing.PLOT}",
        soft_wrap=True,
    )


def _table(rows: "pl.DataFrame") -> "Table":
    from rich.table import Column, Table

    from wearfair.report.wording import points
    from wearfair.simulation.compare import TRAINING

    headings = ("F1", "ΔB", "ΔH", "ΔE", "Harmed", "Worst tenth", "CPU s")
    table = Table(
        "Strategy", *(Column(heading, justify="right") for heading in headings), box=None, pad_edge=False
    )
    for row in rows.iter_rows(named=True):
        table.add_row(
            row["strategy"] + "*" * list(TRAINING.values()).index(row["training"]),
            points(row["f1"]),
            *(points(row[name], signed=True) for name in ("benefit", "harm_avoidance", "equity")),
            str(row["harmed"]),
            points(row["worst_tenth"]),
            f"{row['seconds']:.1f}",
        )
    return table
