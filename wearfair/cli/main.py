"""The `wearfair` and `flower-simulation` programs."""

import importlib
import pkgutil
import sys
from collections.abc import Callable

import typer

from wearfair import cli
from wearfair.errors import UserError
from wearfair.garbage import collect_seldom


def main() -> None:
    for module in pkgutil.iter_modules(cli.__path__):
        importlib.import_module(f"wearfair.cli.{module.name}")
    _run(cli.app)


def flower_simulation() -> None:
    from wearfair.cli.simulate import simulate

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(simulate)
    _run(app)


def _run(app: Callable[[], object]) -> None:
    collect_seldom()
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
