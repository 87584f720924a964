"""`wearfair client`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from wearfair.cli import Encoder, app
from wearfair.cli.server import log_to_terminal, stop_on_signals


@app.command(rich_help_panel="Deploy")
def client(
    kit: Annotated[Path, typer.Argument(help="The folder that `wearfair enroll` made.")],
    data: Annotated[Path, typer.Option(help="Your samples. New rows are picked up as they come.")],
    attributes: Annotated[
        Path | None, typer.Option(help="Your attributes. They stay on this device.")
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(help="The study's recipe from `prepare`, if --data is raw recordings.")
    ] = None,
    only_while: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="Take part only while this command succeeds. May be repeated."),
    ] = None,
    check_every: Annotated[
        float, typer.Option(min=0.1, help="Seconds between checks of the conditions.")
    ] = 30,
    encoder: Encoder = None,
) -> None:
    """Take part in a study from this device, until stopped."""
    for pool in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS"):  # the work is small, and each thread costs memory
        os.environ.setdefault(pool, "1")
    log_to_terminal()
    with stop_on_signals():
        import asyncio

        from wearfair.client.daemon import take_part
        from wearfair.client.data_files import Files
        from wearfair.model.encoders import register_encoder

        register_encoder(encoder)
        files = Files(kit, data, attributes, recipe)
        asyncio.run(take_part(files, conditions=only_while or (), every=check_every))
