"""`wearfair server`."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from wearfair.cli import Encoder, app

StudyFolder = Annotated[Path, typer.Argument(help="The folder that `wearfair init` made.")]


@app.command(rich_help_panel="Deploy")
def server(
    study: StudyFolder,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS:PORT", help="Listen here and not on the study's port, as behind nginx."
        ),
    ] = None,
    control_port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=65535,
            help="Let `flwr run` start the study, through Flower's control API on this loopback port. "
            "Anyone on this machine can then run code as you.",
        ),
    ] = None,
    encoder: Encoder = None,
) -> None:
    """Run a study: wait for enrolment, train, release and monitor. Run it again to resume."""
    log_to_terminal()
    with stop_on_signals():
        from wearfair.model.encoders import register_encoder
        from wearfair.server.conduct import run_server
        from wearfair.study.folder import Study

        register_encoder(encoder)
        run_server(Study(study), listen=listen, control_port=control_port)


def log_to_terminal() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("wearfair").addHandler(handler)
    logging.getLogger("wearfair").setLevel(logging.INFO)


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """Ctrl-C and a service manager's SIGTERM both end the program in good order."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
