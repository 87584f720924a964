import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from wearfair.cli import Encoder, LabelDelay, app
from wearfair.errors import UserError

if TYPE_CHECKING:
    from wearfair.simulation.result import Run
    from wearfair.simulation.validation import Validation

USUAL_TRAININGS = 6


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
    encoder: Encoder = None,
    folds: Annotated[
        int | None, Option(help="Person-disjoint folds. 1 is a single split.", show_default="5")
    ] = None,
    seed: Annotated[int | None, Option(help="The same seed repeats a run.", show_default="0")] = None,
    seeds: Annotated[int, Option(help="How many seeds to average in one report, from --seed up.")] = 1,
    validate_only: Annotated[
        bool, Option("--validate-only", help="Print a score to tune by, without the held-out participants.")
    ] = False,
    config: Annotated[Path | None, Option(help="Settings as TOML. Options override it.")] = None,
    label_delay: LabelDelay = None,
    specificity: Annotated[
        float | None, Option(help="Set the threshold to pass this share of negative rows, such as 0.9.")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(help="Or set it to flag this share of positive rows.")
    ] = None,
    positive: Annotated[
        str | None, Option(help="The class to flag.", show_default="yes, 1, or the rarer")
    ] = None,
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
    from wearfair.simulation.workers import as_a_command

    if validate_only and (out or seeds != 1 or folds not in (None, 1)):
        raise UserError(
            "--validate-only trains once and writes nothing. Leave out --folds, --seeds and --out."
        )
    out = out or Path("runs", time.strftime("%Y%m%d-%H%M%S"))
    alone = folds == 1 or validate_only or availability or epsilon or (engine, device) != ("local", "cpu")
    with as_a_command(1 if alone else USUAL_TRAININGS):
        from wearfair.data.samples import Columns
        from wearfair.settings import Settings
        from wearfair.simulation.run import simulate
        from wearfair.simulation.validation import validate

        options: dict[str, Any] = {
            "attributes": attributes,
            "num_clients": num_clients,
            "encoder": encoder,
            "config": Settings.of(config).but(
                strategy=strategy,
                folds=folds,
                seed=seed,
                label_delay=label_delay,
                specificity=specificity,
                sensitivity=sensitivity,
                positive=positive,
                availability={"pattern": availability},
                privacy={"secure": secure or None, "epsilon": epsilon},
            ),
            "engine": engine,
            "device": device,
            "columns": Columns(participant_column, label_column, time_column),
        }
        if validate_only:
            print(_scored(validate(data, **options)))
            return
        run = simulate(data, **options, seeds=seeds, out=out, overwrite=overwrite, progress=True)
    _show(run, out)


def _show(run: "Run", out: Path) -> None:
    from rich.console import Console

    from wearfair.report import print_audit
    from wearfair.report.terminal import text
    from wearfair.report.threshold import threshold_told
    from wearfair.simulation.private import promise
    from wearfair.simulation.result import NOT_FOR_TUNING

    console = Console(markup=False, highlight=False, emoji=False)
    console.print()
    print_audit(run.audit, console)
    for note in run.notes:
        console.print(f"Note: {note}")
    if run.validations and run.settings.folds > 1:
        console.print(f"{_scored(run.validations[0])} {NOT_FOR_TUNING} Use --validate-only.", style="dim")
    elif run.validations:
        console.print(_scored(run.validations[0]))
    if budget := run.settings.privacy.budget:
        console.print(f"{promise(budget)} predictions.csv is unprotected.")
    for leak in (finding for finding in run.findings if finding.topic == "leak"):
        console.print(text(f"These figures may be too good. {leak}", "bold yellow"))
    if threshold := threshold_told(run.model, run.settings, run.audit):
        console.line()
        console.print(text(threshold, "bold"))
    console.print(f"\nReport: {out / 'report.html'}\nModel:  {out / 'model'}", soft_wrap=True)


def _scored(validation: "Validation") -> str:
    from wearfair.report.wording import counted, with_span

    whom = counted(validation.participants, "participant")
    return f"Validation F1, on {whom} of fold {validation.fold}: {with_span(validation.f1)}."
