"""The sums that a run has received, so that none is asked for twice.

A strategy is a deterministic function of its settings and its sums. So a restart runs it again from the top,
reads the sums it already has from here, and asks nodes only for the ones after them.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from wearfair.files import write_atomically
from wearfair.sums.packing import Arrays

FORMAT = "4"
"""Rises whenever an upgrade changes what a run asks, so that a run under way can't go on from its sums."""
SUPERSEDED = "superseded"


class Journal:
    def __init__(self, folder: Path | None = None, *, room: int = 0) -> None:
        """Without a `folder` it keeps fixed figures in memory, and `room` bytes of the others."""
        self.folder, self._room = folder, room
        self._held: dict[str, Arrays] = {}
        self.seconds: dict[str, float] = {}
        """The processor time that this thread spent on each answer."""
        self.recalled: set[str] = set()
        """The questions that `recall` has answered."""

    def recall(self, question: str) -> Arrays | None:
        answer = self._held.get(question)
        if self.folder:
            with suppress(FileNotFoundError, SafetensorError):  # a damaged entry is asked for again
                answer = safetensors.numpy.load(self._file(question).read_bytes())
        if answer is not None:
            self.recalled.add(question)
        return answer

    def record(self, question: str, ask: Callable[[], Arrays], *, fixed: bool = True) -> Arrays:
        began = time.thread_time()
        answer = {name: np.require(array, requirements="C") for name, array in ask().items()}
        self.seconds[question] = time.thread_time() - began
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._file(question), safetensors.numpy.save(answer, {"format": FORMAT}))
            self._file(question).with_suffix(".open").unlink(missing_ok=True)
        elif fixed or self._room > 0:
            self._held[question] = answer
            self._room -= sum(array.nbytes for array in answer.values())
        return answer

    def open_file(self, question: str) -> Path | None:
        """Where a question is kept until its sum is recorded."""
        return self._file(question).with_suffix(".open") if self.folder else None

    def set_aside_outdated(self) -> bool:
        """Whether there were any sums of another format."""
        outdated = (
            [file for file in self.folder.glob("*.safetensors") if _is_outdated(file)] if self.folder else []
        )
        for file in outdated:
            (file.parent / SUPERSEDED).mkdir(exist_ok=True)
            file.replace(file.parent / SUPERSEDED / file.name)
        return bool(outdated)

    def _file(self, question: str) -> Path:
        assert self.folder
        return self.folder / f"{question}.safetensors"


def _is_outdated(file: Path) -> bool:
    with suppress(SafetensorError), safe_open(file, "numpy") as entry:
        return bool((entry.metadata() or {}).get("format") != FORMAT)
    return False
