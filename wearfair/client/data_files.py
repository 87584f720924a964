"""A node's rows and attributes: as their files now have them, or as they were fixed for a run."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from wearfair.client.node import Node
from wearfair.client.run_rows import find_again, fix_rows, fixed_for, forget_rows, is_forgotten, read_fixed
from wearfair.client.usable_rows import UsableRows, read_strictly, read_usable_rows
from wearfair.data.attributes import read_attributes
from wearfair.data.delay import chosen, due_rows
from wearfair.data.samples import Columns
from wearfair.errors import UserError
from wearfair.files import stamp
from wearfair.study.kit import Kit
from wearfair.study.protocol import Problem
from wearfair.sums.masks import Refusal

log = logging.getLogger("wearfair")

LEAST_ROOM = 2**20
"""With fewer bytes free, the kit's disk counts as full."""


@dataclass(frozen=True)
class Files:
    """What a node works from. A stock SuperNode is given the same names in `--node-config`."""

    kit: Path
    data: Path
    attributes: Path | None = None
    recipe: Path | None = None
    """If there is one, `data` is raw recordings, which it turns into samples."""


class DataFiles:
    def __init__(self, files: Files) -> None:
        self.kit, self._files = Kit(files.kit), files
        schema = self.kit.schema
        no_rows = pl.DataFrame(
            schema=dict.fromkeys(
                [schema.columns.participant, schema.columns.time, *schema.features], pl.String
            )
        )
        self._latest = Node(read_strictly(no_rows, schema), {}, folder=self.kit.path)
        self._seen: object = None
        self._fixed: dict[Path, Node] = {}
        self._run: int | None = None
        self._problems: dict[Problem, str] = {}

    def answer_for(self, run: int | None, *, fix: bool = False) -> None:
        """Have `node` give the rows of `run`, or with None the latest. If told to, fix those that aren't."""
        self._run = run
        if fix and run is not None and not fixed_for(self.kit, run) and self.latest().samples.participants:
            with self._using_kit():
                fix_rows(self.kit, run, self._latest)

    def forget(self, run: int) -> None:
        """`run` is over, so its copy of the rows can go."""
        self._fixed = {}
        with self._using_kit():
            forget_rows(self.kit, run)

    def node(self) -> Node:
        if self._run is None or not (folder := fixed_for(self.kit, self._run)):
            return self.latest()
        if folder not in self._fixed:
            with self._using_kit():
                if is_forgotten(folder):
                    node = find_again(self.kit, folder, self.latest())
                else:
                    node = read_fixed(self.kit, folder)
            if node is None:
                raise Refusal("this node no longer has that run's rows")
            self._fixed = {folder: node}
        return self._fixed[folder]

    def latest(self) -> Node:
        """From the files as they are now or, while they are unreadable, as they last were."""
        try:
            if self._seen != (seen := self._stamps()):
                self._seen = seen
                self._latest = self._read()
                self._note(Problem.DATA_UNREADABLE, "")
        except Exception as error:  # nothing that a file holds may end the daemon
            if isinstance(error, OSError):  # which may pass without the file changing
                self._seen = None
            plan = "Going on with the rows read before." if self._latest.roles else "Waiting for rows."
            self._note(Problem.DATA_UNREADABLE, f"{error} {plan}")
        return self._latest

    def problems(self) -> frozenset[Problem]:
        """All that the operator is told. The details may quote a row, and go only to the owner's log."""
        writable = os.access(self.kit.path, os.W_OK) and shutil.disk_usage(self.kit.path).free >= LEAST_ROOM
        return frozenset([*self._problems, *([] if writable else [Problem.KIT_UNUSABLE])])

    def _note(self, problem: Problem, details: str) -> None:
        """Without `details`, the problem is over."""
        if details and details != self._problems.get(problem):
            log.warning("%s", details)
        self._problems = {code: text for code, text in (self._problems | {problem: details}).items() if text}

    @contextmanager
    def _using_kit(self) -> Iterator[None]:
        """The task fails with the kit, since to answer it from other rows would show the difference."""
        try:
            yield
        except Exception as error:
            self._note(Problem.KIT_UNUSABLE, f"Cannot keep this run's rows in {self.kit.run_rows}: {error}")
            raise
        self._note(Problem.KIT_UNUSABLE, "")

    def _stamps(self) -> dict[Path, object]:
        files = self._files
        watched = [files.data, *files.data.rglob("*"), *filter(None, [files.attributes, files.recipe])]
        return {path: stamp(path) for path in watched if path.is_file()}

    def _read(self) -> Node:
        notes: list[str] = []
        samples, fault = self._read_rows(notes)
        self._note(Problem.ROWS_SKIPPED, fault and f"Skipping the rows that cannot be read. {fault}")
        due_rows(samples, chosen(self.kit.schema.label_delay))  # refuses times that the delay doesn't fit
        people = samples.participants
        attributes = self._read_attributes(people, notes)
        for note in () if self._latest.roles else (*notes, *samples.notes):
            log.info("%s", note)
        log.info("Read %d rows of %d participant(s) from %s.", len(samples.y), len(people), self._files.data)
        return Node(samples, self.kit.roles(people), attributes, folder=self.kit.path)

    def _read_rows(self, notes: list[str]) -> UsableRows:
        files, card = self._files, self.kit.card
        if not files.recipe:
            return read_usable_rows(files.data, self.kit.schema)
        from wearfair.data.prepare import prepare  # its readers cost memory that most phones need not pay

        prepared = prepare(files.data, files.recipe, participant=card.name if len(card.roles) == 1 else None)
        notes += prepared.notes
        names = dict(zip(vars(Columns()).values(), vars(self.kit.schema.columns).values(), strict=True))
        return read_usable_rows(prepared.samples.rename(names, strict=False), self.kit.schema)

    def _read_attributes(self, people: tuple[str, ...], notes: list[str]) -> pl.DataFrame | None:
        if not (file := self._files.attributes):
            return None
        who = self.kit.schema.columns.participant
        try:
            attributes = read_attributes(file, participants=people, participant_column=who, notes=notes)
        except (UserError, OSError) as error:
            self._note(Problem.ATTRIBUTES_UNREADABLE, f"{error} Going on with any attributes read before.")
            if (before := self._latest.attributes) is None:
                return None
            everyone = pl.DataFrame({"participant": people}, {"participant": pl.String})
            return everyone.join(before, on="participant", how="left", maintain_order="left")
        self._note(Problem.ATTRIBUTES_UNREADABLE, "")
        return attributes
