"""Tables that keep their own types: workbooks, Parquet files and data frames."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from wearfair.data import limits
from wearfair.data.archives import open_bytes, size_of
from wearfair.data.header import HEAD_ROWS, find_header
from wearfair.data.memory import refuse_unless_it_fits
from wearfair.data.sheet import Block, Sheet, positions
from wearfair.errors import UserError

_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d+)"[^>/]*>')


def frame_grid(frame: Any, name: str) -> Sheet:
    """A polars or pandas frame. Its rows are numbered from 0, as its owner indexes them."""
    header, cells = (frame.columns, frame) if isinstance(frame, pl.DataFrame) else _from_pandas(frame)
    limits.refuse_shape(name, *cells.shape)
    block = Block(
        cells.rename(dict(zip(cells.columns, positions(cells.width), strict=True))), np.arange(len(cells))
    )
    return Sheet(name, header, lambda *_: iter([block]), len(cells), escaped=False)


def _from_pandas(frame: Any) -> tuple[list[str], pl.DataFrame]:
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    columns = []
    for position in range(frame.shape[1]):
        column = frame.iloc[:, position]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
            columns.append(pl.Series(str(position), column.to_numpy()))
        else:
            text = column.astype(str).to_numpy(dtype=object, copy=True)
            text[column.isna().to_numpy()] = None
            columns.append(pl.Series(str(position), text.tolist(), pl.String))
    return [str(name) for name in frame.columns], pl.DataFrame(columns)


def parquet_grid(path: Path) -> Sheet:
    limits.refuse_past(path, size_of(path), limits.MAX_BYTES, "bytes")
    try:
        scan = pl.scan_parquet(path.resolve() if path.exists() else _whole(path), glob=False)
        header, height = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
        limits.refuse_shape(path, height, len(header))
        refuse_unless_it_fits(path, 16 * height * len(header))
        cells = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise UserError(f"{path} is a damaged Parquet file. Copy or save it again.") from None
    cells.columns = positions(len(header))
    block = Block(cells, np.arange(1, height + 1))
    return Sheet(str(path), header, lambda *_: iter([block]), height, escaped=False)


def _whole(path: Path) -> bytes:
    refuse_unless_it_fits(path, size_of(path))
    with open_bytes(path) as file:
        return file.read()


def workbook_grid(path: Path, expected: Collection[str]) -> Sheet:
    """The first sheet among those that hold most of the expected columns."""
    import fastexcel

    limits.refuse_past(path, size_of(path), limits.MAX_WORKBOOK_BYTES, "bytes in a workbook")
    content = _whole(path)
    try:
        _refuse_large_workbook(path, io.BytesIO(content))
        book = fastexcel.read_excel(content)

        def load(sheet: str, dtype: Any) -> pl.DataFrame:
            cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            cells.columns = positions(cells.width)
            return cells

        sheets = {sheet: cells for sheet in book.sheet_names if (cells := load(sheet, "string")).height}
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error):
        raise UserError(
            f"{path} is not a workbook that can be read: it is damaged, has a password, or is an archive "
            "that needs unpacking."
        ) from None
    if not sheets:
        raise UserError(f"{path} is empty.")
    headers = {sheet: find_header(cells.head(HEAD_ROWS).rows(), expected) for sheet, cells in sheets.items()}
    sheet = max(sheets, key=lambda name: headers[name].found)
    text, header = sheets[sheet], headers[sheet]
    start = header.index + header.is_names

    def blocks(numbers: Collection[int], _: bool) -> Iterator[Block]:
        # A number that the library turns into text is rounded, so numbers are fetched as numbers.
        exact = load(sheet, "float")
        cells = text.with_columns(
            exact[name].cast(pl.String).str.replace(r"^(-?\d+\.\d{3})$", "${1}0").fill_null(text[name])
            for name in map(str, numbers)
        )
        yield Block(cells[start:], np.arange(start + 1, text.height + 1))

    notes = [f"Read only the sheet {sheet!r} of {path}, which has {len(sheets)}."] if len(sheets) > 1 else []
    *titles, names = text.head(header.index + 1).fill_null("").rows()
    return Sheet(str(path), names, blocks, text.height, notes, titles=titles, has_header=header.is_names)


def _refuse_large_workbook(path: Path, content: io.BytesIO) -> None:
    if not zipfile.is_zipfile(content):
        return
    with zipfile.ZipFile(content) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.refuse_past(path, size, limits.MAX_WORKBOOK_BYTES, "bytes in a workbook, unpacked")
        # A sheet is loaded as a full rectangle, so one far cell in a tiny file can ask for any memory.
        cells = sum(
            _extent(archive, name) for name in archive.namelist() if name.startswith("xl/worksheets/")
        )
        limits.refuse_past(path, cells, limits.MAX_WORKBOOK_CELLS, "cells in a workbook, blank ones included")
        refuse_unless_it_fits(path, 100 * cells)


def _extent(archive: zipfile.ZipFile, sheet: str) -> int:
    """The area of the rectangle from A1 to the last row and column that hold something."""
    columns, last_row = {b"A"}, 0
    with archive.open(sheet) as file:
        while chunk := file.read(1 << 22):
            if filled := _FILLED_CELL.findall(chunk):
                columns.update(column for column, _ in filled)
                last_row = max(last_row, int(filled[-1][1]))
    widest = max(columns, key=lambda letters: (len(letters), letters))
    return last_row * reduce(lambda number, letter: number * 26 + letter - ord("@"), widest, 0)
