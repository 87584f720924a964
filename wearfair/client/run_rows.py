"""A copy, in the kit, of the rows and attributes from which a node answers all of one run's tasks.

Two sums that differed by a node's new rows alone would show those rows. So a run's first task fixes them.
Once the run is over only a fingerprint stays, by which the same rows are known in their owner's files.
"""

import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

import polars as pl

from wearfair.client.node import Node
from wearfair.client.usable_rows import read_strictly
from wearfair.files import write_atomically
from wearfair.study.kit import Kit

SAMPLES, ATTRIBUTES, FINGERPRINT = "samples.arrow", "attributes.arrow", "fingerprint"


class _Tables(NamedTuple):
    samples: pl.DataFrame
    attributes: pl.DataFrame | None

    @classmethod
    def of(cls, kit: Kit, node: Node) -> "_Tables":
        samples, columns = node.samples, kit.schema.columns
        table = pl.DataFrame(samples.x, schema=list(samples.features), orient="row").with_columns(
            pl.Series(columns.participant, samples.participants, pl.String).gather(samples.owner),
            *([] if samples.label is None else [samples.label.rename(columns.label)]),
            *([] if samples.time is None else [samples.time.rename(columns.time)]),
        )
        return cls(table, node.attributes)

    @classmethod
    def read(cls, folder: Path) -> "_Tables":
        attributes = pl.read_ipc(file.read_bytes()) if (file := folder / ATTRIBUTES).exists() else None
        return cls(pl.read_ipc((folder / SAMPLES).read_bytes()), attributes)

    def fingerprint(self) -> str:
        text = "".join(frame.write_csv() for frame in self if frame is not None)
        return f"{self.samples.height} {hashlib.sha256(text.encode()).hexdigest()}"

    def node(self, kit: Kit) -> Node:
        samples = read_strictly(self.samples, kit.schema)
        return Node(samples, kit.roles(samples.participants), self.attributes, folder=kit.path)


def fixed_for(kit: Kit, run: int) -> Path | None:
    """The folder of the rows that hold for `run`, if they have been fixed."""
    marks = (file for name in (SAMPLES, FINGERPRINT) for file in kit.run_rows.glob(f"[0-9]*/{name}"))
    runs = {int(file.parent.name): file.parent for file in marks}
    return runs[max(runs)] if runs and max(runs) >= run else None


def fix_rows(kit: Kit, run: int, node: Node) -> Path:
    tables, folder = _Tables.of(kit, node), kit.run_rows / f"{run:04}"
    shutil.rmtree(folder, ignore_errors=True)  # what a crash left
    folder.mkdir(parents=True)
    # The samples come last, since they mark the copy as whole.
    for name, frame in ((ATTRIBUTES, tables.attributes), (SAMPLES, tables.samples)):
        if frame is not None:
            write_atomically(folder / name, frame.write_ipc(None).getvalue(), private=True)
    for earlier in set(kit.run_rows.iterdir()) - {folder}:
        shutil.rmtree(earlier)
    return folder


def read_fixed(kit: Kit, folder: Path) -> Node:
    return _Tables.read(folder).node(kit)


def is_forgotten(folder: Path) -> bool:
    return (folder / FINGERPRINT).exists()


def forget_rows(kit: Kit, run: int) -> None:
    """Delete the copies of `run` and of those before it."""
    for folder in kit.run_rows.glob("[0-9]*"):
        if int(folder.name) > run:
            continue
        if (folder / SAMPLES).exists() and not is_forgotten(folder):
            try:
                fingerprint = _Tables.read(folder).fingerprint()
            except Exception:  # a damaged copy goes too, and no rows match it
                fingerprint = ""
            write_atomically(folder / FINGERPRINT, fingerprint, private=True)
        for file in set(folder.iterdir()) - {folder / FINGERPRINT}:
            file.unlink()


def find_again(kit: Kit, folder: Path, latest: Node) -> Node | None:
    """The rows that `folder` held, if `latest` still begins with them."""
    known = (folder / FINGERPRINT).read_text()
    if not (rows := known.partition(" ")[0]).isdecimal():
        return None
    samples, attributes = _Tables.of(kit, latest)
    tables = _Tables(samples.head(int(rows)), attributes)
    return tables.node(kit) if tables.fingerprint() == known else None
