import time
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from wearfair.cli import LabelDelay, app


@app.command()
def simulate(
    data: Annotated[
        Path | None,
        Option(help="Samples: participant, label, time, features.", show_default="a synthetic cohort"),
    ] = None,
    attributes: Annotated[
        Path | None, Option(help="Participants' attributes. Only the report reads them.")
    ] = None,
    num_clients: Annotated[
        int | None, Option(help="How many participants to take.", show_default="all, or 85")
    ] = None,
    strategy: Annotated[str | None, Option(help="The method to train with.", show_default="flare")] = None,
    folds: Annotated[
        int | None, Option(help="Person-disjoint folds. 1 is a single split.", show_default="5")
    ] = None,
    seed: Annotated[int | None, Option(help="The same seed repeats a run.", show_default="0")] = None,
    config: Annotated[Path | None, Option(help="Settings as TOML. Options override it.")] = None,
    label_delay: LabelDelay = None,
    availability: Annotated[
        Literal["always", "nightly", "same-night"] | None,
        Option(help="Run one split as a study of phones that come and go, on a virtual clock."),
    ] = None,
    secure: Annotated[
        bool, Option("--secure", help="Run secure aggregation, one node a participant.")
    ] = False,
    epsilon: Annotated[
        float | None, Option(help="Differential privacy for each participant, over one split.")
    ] = None,
    engine: Annotated[Literal["local", "ray"], Option(help="Where the nodes run.")] = "local",
    device: Annotated[Literal["cpu", "cuda"], Option(help="What the nodes compute on.")] = "cpu",
    participant_column: Annotated[str, Option(help="The column that says whose row it is.")] = "participant",
    label_column: Annotated[str, Option(help="The column to predict.")] = "label",
    time_column: Annotated[str, Option(help="The column that orders a participant's rows.")] = "time",
    out: Annotated[Path | None, Option(help="The run's folder.", show_default="runs/DATE-TIME")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run in that folder.")] = False,
) -> None:
    """Train a model in a simulated federation, and audit it on held-out participants."""
    from rich.console import Console

    from wearfair.cli.progress import showing_progress
    from wearfair.data.samples import Columns
    from wearfair.report import print_audit
    from wearfair.report.terminal import text
    from wearfair.settings import Settings
    from wearfair.simulation.cohort import load_cohort
    from wearfair.simulation.engine import Engine
    from wearfair.simulation.folder import Provenance, RunFolder
    from wearfair.simulation.private import promise
    from wearfair.simulation.run import Simulation
    from wearfair.simulation.workers import unwinding_on_sigterm

    console = Console(markup=False, highlight=False, emoji=False)
    folder = RunFolder.create(out or Path("runs", time.strftime("%Y%m%d-%H%M%S")), overwrite)
    settings = Settings.of(config).but(
        strategy=strategy,
        folds=folds,
        seed=seed,
        label_delay=label_delay,
        availability={"pattern": availability},
        privacy={"secure": secure or None, "epsilon": epsilon},
    )
    columns = Columns(participant_column, label_column, time_column)
    cohort = load_cohort(
        data,
        attributes,
        participants=num_clients,
        seed=settings.seed,
        columns=columns,
        label_delay=settings.label_delay,
    )
    simulation = Simulation(cohort, settings, Engine(engine, device))

    console.print(str(cohort), style="bold")
    if simulation.warning:
        console.print(simulation.warning, style="yellow")
    console.print("After an install, the first clustering waits a minute or more for UMAP.", style="dim")
    for finding in simulation.findings:
        console.print(text(str(finding), "yellow" if finding.topic == "leak" else "dim"))
    with unwinding_on_sigterm():
        run = simulation.run(
            folder,
            Provenance.of(data, cohort),
            lambda events: showing_progress(events, simulation.settings.folds, console),
        )

    console.print()
    print_audit(run.audit, console)
    for note in run.notes:
        console.print(f"Note: {note}")
    if budget := settings.privacy.budget:
        console.print(f"{promise(budget)} predictions.csv is unprotected.")
    for leak in (finding for finding in run.findings if finding.topic == "leak"):
        console.print(text(f"These figures may be too good. {leak}", "bold yellow"))
    console.print(f"\nReport: {folder.path / 'report.html'}\nModel:  {folder.model}", soft_wrap=True)
