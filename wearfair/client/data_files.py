"""A node's rows and attributes, read again whenever their files change."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from wearfair.client.node import Node
from wearfair.data.attributes import read_attributes
from wearfair.data.samples import Columns, read_samples
from wearfair.data.tables import Source
from wearfair.errors import UserError
from wearfair.files import stamp
from wearfair.study.kit import Kit

log = logging.getLogger("wearfair")

QUIET = 900.0
"""A training run that has asked nothing for this many seconds is taken to be over."""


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
        self._node: Node | None = None
        self._seen: object = None
        self._still_until = 0.0

    def hold_still(self, training: bool) -> None:
        """New rows wait while a run trains: two of its sums that differed by them alone would show them."""
        self._still_until = time.monotonic() + QUIET if training else 0.0

    def node(self) -> Node:
        """From the files as they are now or, while one is unreadable, as they last were."""
        if self._node is None:
            self._seen, self._node = self._stamps(), self._read()
        elif time.monotonic() > self._still_until:
            try:
                if self._seen != (seen := self._stamps()):
                    self._seen = seen
                    self._node = self._read()
            except (UserError, OSError) as error:
                log.warning("%s Going on with the rows read before.", error)
        return self._node

    def _stamps(self) -> dict[Path, object]:
        files = self._files
        watched = [files.data, *files.data.rglob("*"), *filter(None, [files.attributes])]
        return {path: stamp(path) for path in watched if path.is_file()}

    def _read(self) -> Node:
        files, schema = self._files, self.kit.schema
        rows: Source = files.data
        notes: list[str] = []
        if files.recipe:
            from wearfair.data.prepare import prepare  # its readers cost memory that most phones need not pay

            card = self.kit.card
            prepared = prepare(
                files.data, files.recipe, participant=card.name if len(card.roles) == 1 else None
            )
            rows, notes = prepared.samples, list(prepared.notes)
        columns = Columns() if files.recipe else schema.columns
        samples = read_samples(rows, columns=columns, features=schema.features, classes=schema.classes)
        people = samples.participants
        attributes = (
            read_attributes(
                files.attributes, participants=people, participant_column=columns.participant, notes=notes
            )
            if files.attributes
            else None
        )
        for note in (*notes, *samples.notes) if self._node is None else ():
            log.info("%s", note)
        log.info("Read %d rows of %d participant(s) from %s.", len(samples.y), len(people), files.data)
        return Node(samples, self.kit.roles(people), attributes, folder=self.kit.path)
