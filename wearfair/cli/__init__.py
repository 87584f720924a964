"""Thin commands. Each imports what it needs when it runs, so that `--help` answers at once."""

from typing import Annotated

import typer

app = typer.Typer(
    help="Federated learning for wearable health data, fair to people whose demographics it never sees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

LabelDelay = Annotated[
    str | None,
    typer.Option(
        metavar="SPAN",
        help="How long after its row a label is known: 2h, 1d, or a number where times are numbers. "
        "The model then learns each wearer from their earlier labels.",
        show_default="none; one day for the synthetic cohort",
    ),
]
Encoder = Annotated[
    str | None,
    typer.Option(
        metavar="FILE.py:NAME",
        help="Your own PyTorch encoder: a class in a file or module, or the name of one that is installed.",
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"wearfair {version('wearfair')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
