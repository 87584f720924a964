"""A copy, in the kit, of the rows and attributes from which a node answers all of one run's tasks.

Two sums that differed by a node's new rows alone would show those rows. So a run's first task fixes them, and
only a later run's replaces them.
"""

import shutil
from pathlib import Path

import polars as pl

from wearfair.client.node import Node
from wearfair.client.usable_rows import read_strictly
from wearfair.files import write_atomically
from wearfair.study.kit import Kit

SAMPLES, ATTRIBUTES = "samples.arrow", "attributes.arrow"


def fixed_for(kit: Kit, run: int) -> Path | None:
    """The folder of the rows that hold for `run`, if they have been fixed."""
    runs = {int(file.parent.name): file.parent for file in kit.run_rows.glob(f"[0-9]*/{SAMPLES}")}
    return runs[max(runs)] if runs and max(runs) >= run else None


def fix_rows(kit: Kit, run: int, node: Node) -> Path:
    samples, columns = node.samples, kit.schema.columns
    table = pl.DataFrame(samples.x, schema=list(samples.features), orient="row").with_columns(
        pl.Series(columns.participant, samples.participants).gather(samples.owner),
        *([] if samples.label is None else [samples.label.rename(columns.label)]),
        *([] if samples.time is None else [samples.time.rename(columns.time)]),
    )
    folder = kit.run_rows / f"{run:04}"
    shutil.rmtree(folder, ignore_errors=True)  # what a crash left
    folder.mkdir(parents=True)
    # The samples come last, since they mark the copy as whole.
    for name, frame in ((ATTRIBUTES, node.attributes), (SAMPLES, table)):
        if frame is not None:
            write_atomically(folder / name, frame.write_ipc(None).getvalue(), private=True)
    for earlier in set(kit.run_rows.iterdir()) - {folder}:
        shutil.rmtree(earlier)
    return folder


def read_fixed(kit: Kit, folder: Path) -> Node:
    samples = read_strictly(pl.read_ipc((folder / SAMPLES).read_bytes()), kit.schema)
    attributes = pl.read_ipc(file.read_bytes()) if (file := folder / ATTRIBUTES).exists() else None
    return Node(samples, kit.roles(samples.participants), attributes, folder=kit.path)
