"""Which of a study's models is in use, and why: every decision of the gate, and each rollback."""

from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from wearfair.errors import UserError
from wearfair.files import link_atomically, locked, read_document, write_atomically
from wearfair.study.folder import Study


class RunModel(BaseModel, frozen=True):
    """One of the two models of a run. It stays in the run's folder for good."""

    run: int
    part: Literal["model", "baseline"] = "model"

    def __str__(self) -> str:
        return f"run {self.run}'s {self.part}"

    @property
    def slug(self) -> str:
        return f"{self.run:04}-{self.part}"

    def folder(self, study: Study) -> Path:
        return study.run_folder(self.run) / self.part


class Entry(BaseModel):
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: Literal["release", "keep_back", "rollback"]
    subject: RunModel
    against: RunModel
    """What the gate compared it with, or what the rollback replaced."""
    reason: str = ""

    @property
    def in_use(self) -> RunModel:
        """Afterwards."""
        return self.against if self.action == "keep_back" else self.subject

    def __str__(self) -> str:
        done = {
            "release": f"Released {self.subject}.",
            "keep_back": f"Kept back {self.subject}. Phones use {self.against}.",
            "rollback": f"Rolled back from {self.against} to {self.subject}.",
        }
        return f"{done[self.action]} {self.reason}".rstrip()


class History(BaseModel):
    """`releases.json`."""

    format: Literal[1] = 1
    entries: list[Entry] = []

    @property
    def in_use(self) -> RunModel | None:
        return self.entries[-1].in_use if self.entries else None

    @property
    def in_use_since(self) -> datetime | None:
        unbroken = takewhile(lambda entry: entry.in_use == self.in_use, reversed(self.entries))
        return min((entry.time for entry in unbroken), default=None)

    def decision(self, run: int) -> Entry | None:
        """The gate's."""
        return next((e for e in self.entries if e.action != "rollback" and e.subject.run == run), None)

    def earlier(self) -> list[RunModel]:
        """The models that were in use before this one, oldest first, less those that were rolled back."""
        line: list[RunModel] = []
        for entry in self.entries:
            line = [*(line[: line.index(entry.in_use)] if entry.in_use in line else line), entry.in_use]
        return line[:-1]


class Releases:
    """The server and `wearfair rollback` may both write, so every change is made under a lock."""

    def __init__(self, study: Study) -> None:
        self.study, self.file = study, study.path / "releases.json"
        self._lock = study.path / ".releases.lock"

    def history(self) -> History:
        return read_document(self.file, History) if self.file.exists() else History()

    def decide(self, entry: Entry, in_use: RunModel | None) -> bool:
        """Record the gate's decision, unless a rollback has replaced `in_use` since it began."""
        with locked(self._lock):
            if (history := self.history()).in_use == in_use:
                self._record(history, entry)
        return history.in_use == in_use

    def rollback(self, to: int | None = None) -> Entry:
        """To the model in use before this one, or to that of the run `to`."""
        with locked(self._lock):
            history = self.history()
            if history.in_use is None:
                raise UserError(f"{self.study.path} has released no model yet.")
            target = self._target(history, to)
            if not all(
                (target.folder(self.study) / name).is_file()
                for name in ("manifest.json", "weights.safetensors")
            ):
                raise UserError(
                    f"The files of {target} are gone from {target.folder(self.study)}. Restore them first."
                )
            self._record(history, entry := Entry(action="rollback", subject=target, against=history.in_use))
        return entry

    def mend(self) -> None:
        """Finish a change that a crash cut off between the record and the link."""
        with locked(self._lock):
            if in_use := self.history().in_use:
                link_atomically(self.study.released, in_use.folder(self.study))

    def _target(self, history: History, to: int | None) -> RunModel:
        if to is None:
            if not history.earlier():
                raise UserError(
                    f"No model was in use before {history.in_use}, so there is none to go back to."
                )
            return history.earlier()[-1]
        used = {entry.in_use.run: entry.in_use for entry in history.entries}
        if to not in used:
            runs = ", ".join(map(str, sorted(used)))
            raise UserError(f"No model of run {to} was ever released. The runs to choose from are: {runs}.")
        if used[to] == history.in_use:
            raise UserError(f"Phones already use {used[to]}.")
        return used[to]

    def _record(self, history: History, entry: Entry) -> None:
        write_atomically(self.file, History(entries=[*history.entries, entry]).model_dump_json(indent=1))
        link_atomically(self.study.released, entry.in_use.folder(self.study))
        self.study.record(
            entry.action, model=entry.subject.slug, against=entry.against.slug, reason=entry.reason
        )
