"""`wearfair explain`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wearfair.cli import Encoder, app
from wearfair.errors import UserError

if TYPE_CHECKING:
    from wearfair.data.samples import Samples
    from wearfair.data.tables import Source
    from wearfair.model.model import Manifest
    from wearfair.simulation.folder import RunFolder


@app.command()
def explain(
    run: Annotated[Path, typer.Argument(help="The folder that `wearfair simulate` wrote.")],
    data: Annotated[
        Path | None,
        typer.Option(help="Labelled samples to explain the models on.", show_default="the run's own"),
    ] = None,
    encoder: Encoder = None,
) -> None:
    """Describe a simulation's models by the features they rely on, readable rules and their loss."""
    from rich.console import Console

    from wearfair.model.model import Model
    from wearfair.report.explanation import explain
    from wearfair.report.explanation_views import print_explanation, write_explanation
    from wearfair.simulation.folder import RunFolder

    folder = RunFolder(run)
    provenance = folder.provenance()
    model = Model.load(folder.model, encoder=encoder)
    samples = _read(data, model.manifest) if data else _own_rows(folder, model.manifest)
    explanation = explain(model, Model.load(folder.baseline), samples)
    write_explanation(explanation, run, data.name if data else provenance.description)
    print_explanation(explanation, Console(highlight=False))
    typer.echo(f"\nExplanation: {run / 'explain.html'}")


def _own_rows(folder: "RunFolder", manifest: "Manifest") -> "Samples":
    from wearfair.simulation.folder import digest
    from wearfair.simulation.synthetic import synthetic_cohort

    provenance = folder.provenance()
    if provenance.synthetic:
        table, _ = synthetic_cohort(
            len(provenance.roles), folder.settings().seed, kinds=provenance.format_version > 1
        )
        samples = _read(table, manifest)
    elif provenance.data is None or not provenance.data.exists():
        source = f"{provenance.data}, which is gone" if provenance.data else "a data frame"
        raise UserError(f"This run was made from {source}. Name a file of its samples with --data.")
    else:
        samples = _read(provenance.data, manifest)
    chosen = samples.select(provenance.roles)
    if provenance.digest not in (digest(chosen), digest(samples)):
        raise UserError(
            f"The rows of {provenance.data or 'the synthetic cohort'} have changed since this run. "
            "Simulate again, or name the samples to use with --data."
        )
    return chosen


def _read(data: "Source", manifest: "Manifest") -> "Samples":
    from wearfair.data.samples import read_samples

    read = read_samples(data, columns=manifest.columns, features=manifest.features, classes=manifest.classes)
    return read.without(manifest.missing)
