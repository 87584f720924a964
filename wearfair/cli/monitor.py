"""`wearfair monitor`."""

import threading
from pathlib import Path
from typing import Annotated

import typer

from wearfair.cli import app
from wearfair.cli.server import stop_on_signals

USUAL_PORT = 8470


@app.command()
def monitor(
    run: Annotated[
        Path, typer.Argument(help="The folder of a simulation, running or finished, or of a study.")
    ],
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, show_default=f"{USUAL_PORT}, or any free one")
    ] = None,
) -> None:
    """Follow a run on a live page, served on this machine alone."""
    with stop_on_signals():
        from wearfair.server.page import bind_near, page_app, serve
        from wearfair.server.page_access import Token, study_access
        from wearfair.server.serving import bind
        from wearfair.simulation.snapshot import watch
        from wearfair.study.folder import Study

        look = watch(run)
        access = study_access(Study(run)) if (run / "study.toml").is_file() else Token()
        bound = bind("127.0.0.1", port) if port else bind_near("127.0.0.1", USUAL_PORT)
        with serve(page_app(look, access), bound) as root:
            print(f"Showing {run} at {root}{access.query} until you press Ctrl-C.", flush=True)
            threading.Event().wait()
