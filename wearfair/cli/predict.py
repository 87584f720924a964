from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wearfair.cli import Encoder, app

_AS_TRAINED = "as in training"


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A model's folder, or the run, study or kit that holds it.")],
    samples: Annotated[
        Path, Argument(help="Rows with the model's features. Labels are copied, or count after its delay.")
    ],
    out: Annotated[Path, Option(help="The CSV, TSV or Parquet file to write.")],
    history: Annotated[Path | None, Option(help="The same participants' earlier rows.")] = None,
    participant_column: Annotated[str | None, Option(show_default=_AS_TRAINED)] = None,
    label_column: Annotated[str | None, Option(show_default=_AS_TRAINED)] = None,
    time_column: Annotated[str | None, Option(show_default=_AS_TRAINED)] = None,
    encoder: Encoder = None,
) -> None:
    """Predict each row's class, from that row and the participant's earlier ones."""
    from wearfair.data.samples import Columns
    from wearfair.data.writing import write_table
    from wearfair.errors import UserError
    from wearfair.model.model import Model

    if out.resolve() in (samples.resolve(), history and history.resolve()):
        raise UserError(f"Writing to {out} would replace the input. Name another file.")
    if out.name == "predictions.csv" and out.exists() and out.with_name("run.json").exists():
        raise UserError(f"{out} holds a simulation's held-out predictions. Name another file.")
    loaded = Model.load(model, encoder=encoder)
    usual = loaded.manifest.columns
    columns = Columns(
        participant_column or usual.participant, label_column or usual.label, time_column or usual.time
    )
    notes: list[str] = []
    predictions = loaded.predict(samples, history=history, columns=columns, notes=notes)
    write_table(predictions, out)
    if loaded.uses_history and (alone := (predictions["history_rows"] == 0).sum()):
        advice = f"{history} has none for them" if history else "Give any with --history"
        notes.append(
            "Participants who start with no earlier rows, and so get worse predictions: "
            f"{alone:,} of "
            f"{predictions['participant'].n_unique():,}. {advice}."
        )
    for note in notes:
        print(f"Note: {note}")
    source = ", from a model of synthetic data" if loaded.manifest.synthetic else ""
    print(f"Wrote {len(predictions):,} prediction{'s' * (len(predictions) != 1)} to {out}{source}.")
