"""`wearfair init`, `enroll` and `revoke`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from wearfair.cli import LabelDelay, app
from wearfair.cli.server import StudyFolder
from wearfair.errors import UserError


@app.command(rich_help_panel="Deploy")
def init(
    study: Annotated[Path, typer.Argument(help="A new folder for the study.")],
    host: Annotated[str, typer.Option(help="The name or IP address that phones will dial.")],
    port: Annotated[int, typer.Option(help="The port that they will dial.")],
    schema: Annotated[
        Path | None, typer.Option(help="Features, classes and attributes, as TOML or JSON.")
    ] = None,
    like: Annotated[Path | None, typer.Option(help="Samples from which to draft the schema.")] = None,
    attributes: Annotated[Path | None, typer.Option(help="Attributes from which to draft it, too.")] = None,
    participant_column: Annotated[str, typer.Option(help="With --like: whose row it is.")] = "participant",
    label_column: Annotated[str, typer.Option(help="With --like: the column to predict.")] = "label",
    time_column: Annotated[str, typer.Option(help="With --like: what orders a person's rows.")] = "time",
    label_delay: LabelDelay = None,
    enrolment: Annotated[
        int | None,
        typer.Option(help="Participants to wait for.", show_default="four fifths of those enrolled"),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Training settings, as for `simulate`.")] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="Differential privacy's budget for the whole study.")
    ] = None,
) -> None:
    """Make a study: its settings, schema and certificates."""
    if (schema is None) == (like is None):
        raise UserError("Give either --schema FILE or --like SAMPLES.")
    if attributes and schema:
        raise UserError("--attributes goes with --like. With --schema, declare the attributes in that file.")
    from wearfair.data.delay import chosen
    from wearfair.data.samples import Columns
    from wearfair.files import read_document
    from wearfair.settings import Settings
    from wearfair.strategies import strategy_named
    from wearfair.study.folder import Study
    from wearfair.study.schema import Schema, draft_schema

    columns = Columns(participant_column, label_column, time_column)
    if schema and columns != Columns():
        raise UserError(
            "Column options go with --like. With --schema, name them under [columns] in that file."
        )
    training = Settings.of(config).but(label_delay=label_delay, privacy={"epsilon": epsilon})
    delay = chosen(training.label_delay)
    tables = (
        draft_schema(like, attributes, columns, delay) if like else read_document(Path(str(schema)), Schema)
    )
    # A study's delay stands in its schema alone.
    tables = tables.model_copy(update={"label_delay": chosen(training.label_delay, tables.label_delay)})
    training = training.model_copy(update={"label_delay": None})
    strategy_named(training.strategy)
    Study.create(
        study,
        tables,
        training,
        host=host,
        port=port,
        enrolment=enrolment,
    )
    typer.echo(
        f"Made {study}: {len(tables.features)} features, {len(tables.classes)} classes, "
        f"{len(tables.attributes)} attributes.\nCheck {study / 'schema.toml'} and {study / 'study.toml'}, "
        f"then: wearfair enroll {study} NAME --out KIT"
    )


@app.command(rich_help_panel="Deploy")
def enroll(
    study: StudyFolder,
    name: Annotated[str, typer.Argument(help="What the operator calls this phone or clinic.")],
    out: Annotated[Path, typer.Option(help="A new folder for the kit.")],
    participants: Annotated[int, typer.Option(help="How many participants the node will hold.")] = 1,
    role: Annotated[
        Literal["training", "validation", "held_out"] | None,
        typer.Option(help="The role of all of them.", show_default="whichever is short"),
    ] = None,
) -> None:
    """Make the kit with which a phone or clinic joins. A running server admits it at once."""
    from collections import Counter

    from wearfair.roles import tally
    from wearfair.study.folder import Study

    kit = (opened := Study(study)).enroll(name, out, participants=participants, role=role)
    typer.echo(
        f"Enrolled {name}: {tally(Counter(kit.card.roles))}.\n{out} holds a private key, so hand it over "
        f"privately. Then, on the device: wearfair client {out} --data SAMPLES{opened.encoder_option()}"
    )


@app.command(rich_help_panel="Deploy")
def revoke(
    study: StudyFolder, name: Annotated[str, typer.Argument(help="The name given to `enroll`.")]
) -> None:
    """Withdraw a kit. A running server cuts it off at once."""
    from wearfair.study.folder import Study

    Study(study).revoke(name)
    typer.echo(f"Revoked {name}.")
