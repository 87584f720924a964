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
from safetensors import SafetensorError

from wearfair.files import write_atomically
from wearfair.sums.packing import Arrays

FORMAT = "2"
SUPERSEDED = "superseded"


class Journal:
    def __init__(self, folder: Path | None = None, *, room: int = 0) -> None:
        """Without a `folder` it keeps fixed figures in memory, and `room` bytes of the others."""
        self.folder, self._room = folder, room
        self._held: dict[str, Arrays] = {}
        self._unread = set(folder.glob("*.safetensors")) if folder else set()
        self.seconds: dict[str, float] = {}
        """The processor time that this thread spent on each answer."""
        self.recalled: set[str] = set()
        """The questions that `recall` has answered."""

    def recall(self, question: str) -> Arrays | None:
        answer = self._held.get(question)
        if self.folder:
            with suppress(FileNotFoundError, SafetensorError):  # a damaged entry is asked for again
                answer = safetensors.numpy.load((file := self._file(question)).read_bytes())
                self._unread.discard(file)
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
        elif fixed or self._room > 0:
            self._held[question] = answer
            self._room -= sum(array.nbytes for array in answer.values())
        return answer

    @property
    def unread(self) -> bool:
        """Whether there are stored sums that this run has not asked for."""
        return bool(self._unread)

    def set_aside_unread(self) -> None:
        for file in self._unread:
            (file.parent / SUPERSEDED).mkdir(exist_ok=True)
            file.replace(file.parent / SUPERSEDED / file.name)
        self._unread.clear()

    def _file(self, question: str) -> Path:
        assert self.folder
        return self.folder / f"{question}.safetensors"
