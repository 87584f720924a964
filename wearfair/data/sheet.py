"""What every kind of file is turned into: a header, and blocks of cells that know their row numbers."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.header import Row, count_subheaders
from wearfair.data.values import as_text
from wearfair.errors import UserError

_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    cells: pl.DataFrame  # a column for each cell of the header, named by position
    rows: NDArray[np.int64]  # as a spreadsheet numbers them

    def where(self, keep: NDArray[np.bool_]) -> "Block":
        return self if keep.all() else Block(self.cells.filter(keep), self.rows[keep])


@dataclass(frozen=True)
class Sheet:
    name: str
    header: Sequence[str]
    blocks: Callable[[Collection[int], bool], Iterator[Block]]  # given where numbers should be, and `ragged`
    height: int  # roughly
    notes: list[str] = field(default_factory=list)
    escaped: bool = True  # whether text may carry the apostrophe that `write_table` puts before a formula
    continental: bool = False  # saved with semicolons, as where the comma is the decimal mark
    short_rows: dict[int, str] = field(default_factory=dict)  # the complaint, unless the row is a remark
    titles: Sequence[Row] = ()  # the rows above the header
    has_header: bool = True  # if not, `header` is the first row of data, and `blocks` hold it too
    ragged: bool = False  # known to leave out the empty cells at the end of a row
    units: dict[str, str] = field(default_factory=dict)  # from a row of them under the header


def positions(width: int) -> list[str]:
    return [str(position) for position in range(width)]


def holds_something(cells: pl.Series) -> NDArray[np.bool_]:
    filled = cells.str.contains(r"\S").fill_null(False) if cells.dtype == pl.String else cells.is_not_null()
    return filled.to_numpy()


def data_blocks(sheet: Sheet, numbers: Collection[int]) -> Iterator[Block]:
    """The sheet's blocks without units, blank rows, repeats of the header, or remarks under the table."""
    held: list[Block] = []  # rows with only a first cell, which are remarks if no data follows them
    last_row = None
    for index, block in enumerate(sheet.blocks(numbers, sheet.ragged)):
        block = block if index else _without_subheaders(sheet, block)
        first, *rest = block.cells.get_columns()
        data = np.zeros(len(first), bool)
        for column in reversed(rest or [first]):
            data |= holds_something(column)
            if data.all():
                break
        keep = data if data.all() else data | holds_something(first)
        if (repeats := _repeats_header(block.cells, sheet.header)).any():
            sheet.notes.append(f"Left out {repeats.sum():,} rows of {sheet.name} that repeat the header.")
            keep = keep & ~repeats
        tail = np.ones(len(keep), bool)
        if data.any():
            end = np.flatnonzero(data)[-1]
            last_row, tail[: end + 1] = block.rows[end], False
            if _TOTAL.fullmatch(str(first[int(end)])) and (first == first[int(end)]).sum() == 1:
                sheet.notes.append(f"Left out the total in row {last_row} of {sheet.name}.")
                keep = keep & (block.rows != last_row)
            yield from _whole(sheet, [*held, block.where(keep & ~tail)])
            held = []
        if (keep & tail).any():
            held.append(block.where(keep & tail))
    for block in held:
        # A remark is set off by a blank row or reads as prose; anything else is a row of empty cells.
        prose = as_text(block.cells.to_series()).str.contains(r"^#|^[^,;|\t]*\pL\S* +\S").fill_null(False)
        last_row = block.rows[0] - 1 if last_row is None else last_row
        apart = block.rows - np.arange(len(block.rows)) > last_row + 1
        remark = np.logical_or.accumulate(prose.to_numpy() | apart)
        yield from _whole(sheet, [block.where(~remark)])
        if remark.any():
            row = block.rows[remark][0]
            sheet.notes.append(f"Left out the remarks under the table in {sheet.name}, from row {row}.")
            return
        last_row = block.rows[-1]


def _without_subheaders(sheet: Sheet, block: Block) -> Block:
    if any(dtype != pl.String for dtype in block.cells.dtypes):
        return block
    head = block.cells.head(20)
    filled = np.flatnonzero(np.any([holds_something(column) for column in head], axis=0))
    if not (count := count_subheaders(head[filled].rows())):
        return block
    units = zip(sheet.header, head.row(int(filled[0])), strict=True)
    sheet.units.update({name: unit for name, unit in units if unit})
    rows, start = " and ".join(map(str, block.rows[filled[:count]])), filled[count - 1] + 1
    sheet.notes.append(f"Left out row {rows} of {sheet.name}: units or questions, not data.")
    return Block(block.cells[start:], block.rows[start:])


def _whole(sheet: Sheet, blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if sheet.short_rows and len(short := np.intersect1d(block.rows, list(sheet.short_rows))):
            raise UserError(sheet.short_rows[short[0]])
        if len(block.rows):
            yield block


def _repeats_header(cells: pl.DataFrame, header: Sequence[str]) -> NDArray[np.bool_]:
    """Files that were joined end to end have their header again in the middle."""
    possible = all(dtype == pl.String for dtype in cells.dtypes) and any(map(str.isalpha, "".join(header)))
    same = np.full(cells.height, possible)
    for column, name in zip(cells, header, strict=True):
        if name.strip() and same.any():
            same &= (column.str.strip_chars(" \ufeff") == name.strip()).fill_null(False).to_numpy()
    return same
