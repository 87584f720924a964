"""A simulation as it goes: its `events.jsonl`, passed on to a callback and to a terminal or notebook."""

import importlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from wearfair.events import Event, Listener, Round, read_events
from wearfair.report.terminal import text

EVERY = 0.25
"""Seconds between looks at the events, and between a notebook's updates."""


@contextmanager
def following(events: Path, listeners: Sequence[Listener]) -> Iterator[Callable[[], None]]:
    """Tell each event to the listeners, from one thread of this process, whichever process trains.

    A listener's exception is raised by the function that is yielded, or else at the end.
    """
    done, failures = threading.Event(), list[BaseException]()

    def follow() -> None:
        seen, last = 0, not listeners
        try:
            while not last:
                last = done.wait(EVERY)
                for event in read_events(events, seen) if events.exists() else []:
                    seen += 1
                    for listener in listeners:
                        listener(event)
        except BaseException as error:
            failures.append(error)

    def check() -> None:
        if failures:
            raise failures[0]

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield check
    finally:
        done.set()
        follower.join()
    check()


class Screen:
    """Standard output. Unless `wanted` says otherwise, it is `shown` only in a terminal or a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        self._console = console = Console()
        self.shown = (console.is_terminal or console.is_jupyter) if wanted is None else wanted

    def say(self, words: str, style: str) -> None:
        if self._console.is_jupyter:
            print(text(words).plain)
        else:
            self._console.print(text(words, style))

    def rounds(self, trainings: int) -> AbstractContextManager[Listener]:
        return _in_notebook(trainings) if self._console.is_jupyter else _in_terminal(self._console)


def _stage(event: Round) -> str:
    return f"{'Final model' if event.fold is None else f'Fold {event.fold}'}: {event.strategy} {event.stage}"


@contextmanager
def _in_terminal(console: Console) -> Iterator[Listener]:
    """Bars on a terminal, and a line for each stage anywhere else."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks, begun = {}, set[str]()

    def show(event: Event) -> None:
        if not isinstance(event, Round):
            return
        stage = _stage(event)
        if event.fold not in tasks:
            tasks[event.fold] = bars.add_task(stage)
        if stage not in begun and not console.is_terminal:
            console.print(text(stage))
        begun.add(stage)
        bars.update(tasks[event.fold], description=stage, completed=event.round, total=event.rounds)

    with bars:
        yield show


@contextmanager
def _in_notebook(trainings: int) -> Iterator[Listener]:
    """One line that is written over. Rich's bars would need widgets."""
    display = importlib.import_module("IPython.display").display
    line, begun = display({"text/plain": "Starting"}, raw=True, display_id=True), set[int | None]()
    start = shown = time.monotonic()

    def show(event: Event) -> None:
        nonlocal shown
        if isinstance(event, Round) and (event.fold not in begun or time.monotonic() - shown > EVERY):
            begun.add(event.fold)
            where = f"{_stage(event)}, round {event.round} of {event.rounds}"
            line.update({"text/plain": f"Training {len(begun)} of {trainings}. {where}"}, raw=True)
            shown = time.monotonic()

    yield show
    line.update({"text/plain": f"Trained in {time.monotonic() - start:.0f} s."}, raw=True)
