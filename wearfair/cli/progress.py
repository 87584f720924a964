"""A simulation's progress by fold and stage, as a view of its `events.jsonl`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


@contextmanager
def showing_progress(events: Path, folds: int, console: "Console") -> Iterator[None]:
    """Bars on a terminal, and a line for each stage anywhere else."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    from wearfair.events import Round, read_events

    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    tasks = {fold: bars.add_task("", visible=False) for fold in [*range(folds), None]}
    stages: dict[int | None, str] = {}
    done = threading.Event()

    def show(event: Round) -> None:
        fold = "Final model" if event.fold is None else f"Fold {event.fold}"
        stage = f"{fold}: {event.strategy} {event.stage}"
        if stages.get(event.fold) != stage and not console.is_terminal:
            console.print(stage)
        stages[event.fold] = stage
        bars.update(
            tasks[event.fold], description=stage, completed=event.round, total=event.rounds, visible=True
        )

    def follow() -> None:
        seen, last = 0, False
        while not last:
            last = done.wait(0.25)
            for event in read_events(events, seen) if events.exists() else []:
                seen += 1
                if isinstance(event, Round):
                    show(event)

    follower = threading.Thread(target=follow, daemon=True)
    with bars:
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()
