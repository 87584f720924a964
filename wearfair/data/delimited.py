"""Separated text, plain or compressed, read a block at a time so that memory holds numbers and not text."""

import csv
import gzip
import io
import math
import os
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO

import charset_normalizer
import numpy as np
import polars as pl

from wearfair.data import limits
from wearfair.data.sheet import HEAD_ROWS, Block, Sheet, find_header, positions
from wearfair.errors import UserError

_BLOCK = 1 << 23  # characters
_HIGH = bytes(range(128, 256))  # a block may begin or end inside a character
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def open_delimited(path: Path, expected: Collection[str], *, width: int | None = None) -> Iterator[Sheet]:
    try:
        with _open_bytes(path) as raw:
            lines, encoding = _survey(path, raw)
            with io.TextIOWrapper(raw, encoding) as text:
                yield _grid(path, text, lines, expected, width)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path} is damaged or cut short, and can't be unpacked. Copy it again.") from None
    except UnicodeError:
        raise UserError(f"{path} is not text in one encoding. Unpack it, or save it as UTF-8 CSV.") from None


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        magic = file.read(2)
    return gzip.open(path) if magic == b"\x1f\x8b" else path.open("rb")  # type: ignore[return-value]


def _survey(path: Path, raw: IO[bytes]) -> tuple[int, str]:
    """How many lines the file has, and its encoding."""
    limits.refuse_past(path, path.stat().st_size, limits.MAX_BYTES, "bytes")
    size, lines, sample = 0, 0, b""
    while chunk := raw.read(_BLOCK):  # measured without being kept, as a small archive can unpack to any size
        size += len(chunk)
        lines += _count(chunk, "\n") or _count(chunk, "\r")
        limits.refuse_past(path, size, limits.MAX_BYTES, "bytes, unpacked")
        limits.refuse_past(path, lines, limits.MAX_ROWS, "rows")
        limits.refuse_past(path, size / (lines + 4), limits.MAX_LINE, "characters in a row")
        if size > limits.FREE_BYTES:
            packing = size / os.lseek(raw.fileno(), 0, os.SEEK_CUR)
            limits.refuse_past(path, packing, limits.MAX_PACKING, "bytes unpacked for each byte")
        if not sample and not chunk.isascii():  # nothing else tells encodings apart
            sample = chunk if size < _BLOCK else chunk.rstrip(_HIGH).lstrip(_HIGH[:64])
    raw.seek(0)
    # Any encoding that fits will do, in our order: the library's guess at the language misleads on numbers.
    fitting = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not fitting:
        raise UnicodeError
    return lines, min((match.encoding for match in fitting), key=_ENCODINGS.index)


def _grid(path: Path, text: IO[str], lines: int, expected: Collection[str], width: int | None) -> Sheet:
    pieces = _pieces(path, text)
    first = next(pieces, "").lstrip("\ufeff")
    if not first.strip():
        raise UserError(f"{path} is empty.")
    if "\0" in first[:4096]:
        raise UserError(f"{path} is not a table. Give a CSV, TSV, Parquet or Excel file.")

    if width is None:
        separator, names, skipped, body = _layout(path, first, expected)
    else:
        body = first[match.start() :] if (match := re.search(r'^[ "]*\d', first, re.MULTILINE)) else first
        skipped = first.count("\n", 0, len(first) - len(body))  # titles
        separator, names = _layout(path, body, ())[0], [str(position + 1) for position in range(width)]
    continental = separator == ";"
    if len(names) == 1 and separator == "," and not body[:100].partition("\n")[0].endswith(","):
        separator = ";"  # with nothing to separate, a comma is a decimal mark
    limits.refuse_shape(path, lines, len(names))
    short_rows: dict[int, str] = {}

    def blocks(numbers: Collection[int]) -> Iterator[Block]:
        row, numbers = skipped + 1, () if continental else numbers
        for piece in filter(None, chain([body], pieces)):
            cells = _parse_regular(piece, separator, len(names), numbers) if numbers else None
            if cells is None:
                numbers = ()  # from here on, what a cell means may depend on the file's decimal mark
                cells = _parse_regular(piece, separator, len(names), numbers)
            if cells is None:
                cells = _parse_carefully(path, piece, separator, names, row, short_rows)
            yield Block(cells, np.arange(row, row + cells.height))
            row += cells.height

    return Sheet(str(path), names, blocks, continental=continental, short_rows=short_rows)


def _count(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def _pieces(path: Path, text: IO[str]) -> Iterator[str]:
    """The text in pieces that end where a row ends."""
    while piece := text.read(_BLOCK):
        rest = [text.readline(limits.MAX_LINE + 1)]
        limits.refuse_past(path, len(rest[0]), limits.MAX_LINE, "characters in a row")
        quotes = (piece.count('"') if '"' in piece else 0) + rest[0].count('"')
        while quotes % 2 and rest[-1] and len(rest) < HEAD_ROWS:  # a quoted cell may span lines
            rest.append(text.readline(limits.MAX_LINE))
            quotes += rest[-1].count('"')
        yield "".join([piece, *rest])


def _layout(path: Path, text: str, expected: Collection[str]) -> tuple[str, list[str], int, str]:
    """The separator, the header, how many rows reach down to it, and the text below it."""
    lines = list(islice(io.StringIO(text[: 2 * limits.MAX_LINE]), HEAD_ROWS))
    limits.refuse_past(path, max(map(len, lines)), limits.MAX_LINE, "characters in a row")
    best = None
    for separator in [mark for mark in "\t;|" if any(mark in line for line in lines)] + [","]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows, ends = [], []
        with suppress(csv.Error):  # reported with its row once the separator is known
            for row in reader:
                rows.append(row)
                ends.append(reader.line_num)
        if not rows:
            continue
        index, found = find_header(rows, expected)
        names = rows[index]
        regular = sum(len(row) == len(names) for row in rows[index:]) if len(names) > 1 else 0
        if best is None or (found, regular) > best[0]:
            best = (found, regular), separator, names, index + 1, ends[index]
    if best is None:
        raise UserError(f"{path} has no header row. Its first row should name the columns.")
    _, separator, names, skipped, end = best
    return separator, names, skipped, text[sum(map(len, lines[:end])) :]


def _parse_regular(piece: str, separator: str, width: int, numbers: Collection[int]) -> pl.DataFrame | None:
    """Polars's quick reading, or None unless every row is empty or has the header's width."""
    data = piece.encode()
    schema = {name: pl.Float64 if int(name) in numbers else pl.String for name in positions(width)}
    try:
        cells = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    # Polars refuses a long row but pads a short one, which only the count of separators shows.
    separators = _count(data, separator)
    if '"' in piece:
        text = [column for column in cells if column.dtype == pl.String]
        if any(column.str.contains('"', literal=True).any() for column in text):
            return None
        separators -= sum(int(column.str.count_matches(separator, literal=True).sum()) for column in text)
    if separators == cells.height * (width - 1):
        return cells
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    empty = np.count_nonzero(np.diff(ends, prepend=-1) == 1)
    return cells if separators == (cells.height - empty) * (width - 1) else None


def _parse_carefully(
    path: Path, piece: str, separator: str, names: list[str], first_row: int, short_rows: dict[int, str]
) -> pl.DataFrame:
    """Row by row. A short row is put whole in its first cell, since it may prove to be a remark."""
    width = len(names)
    named = max((position + 1 for position, name in enumerate(names) if name.strip()), default=1)
    rows: list[list[str]] = []
    try:
        for row in csv.reader(io.StringIO(piece), delimiter=separator, skipinitialspace=True, strict=True):
            if len(row) != width:
                number = first_row + len(rows)
                found = f"{path}, row {number}: {len(row)} cells, but the header has {named}, so"
                if "".join(row[width:]).strip():
                    raise UserError(
                        f"{found} something follows column {names[named - 1].strip()!r}. "
                        f"Put quotation marks round a cell that holds {separator!r}."
                    )
                if len(row) < named and "".join(row).strip():
                    short_rows[number] = (
                        f"{found} the row stops before column {names[len(row)].strip()!r}. "
                        "Complete it or delete it."
                    )
                    if len(short_rows) > HEAD_ROWS:
                        raise UserError(next(iter(short_rows.values())))
                    row = [separator.join(row)]
                row = (row + [""] * width)[:width]
            rows.append(row)
    except csv.Error:
        raise UserError(
            f"{path}, row {first_row + len(rows)}: a quotation mark is never closed, or text follows it. "
            "Close it at the end of its cell."
        ) from None
    return pl.DataFrame(rows, schema=dict.fromkeys(positions(width), pl.String), orient="row")
