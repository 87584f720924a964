"""Separated text, plain or compressed, read a block at a time so that memory holds numbers and not text."""

import csv
import gzip
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

import charset_normalizer
import numpy as np
import polars as pl

from wearfair.data import limits
from wearfair.data.archives import open_bytes, size_of
from wearfair.data.header import HEAD_ROWS, find_header
from wearfair.data.sheet import Block, Sheet, positions
from wearfair.errors import UserError

_BLOCK = 1 << 23  # characters
_HIGH = bytes(range(128, 256))  # a block may begin or end inside a character
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def open_delimited(path: Path, expected: Collection[str], *, width: int | None = None) -> Iterator[Sheet]:
    limits.refuse_past(path, size_of(path), limits.MAX_BYTES, "bytes")
    try:
        with open_bytes(path) as file:
            packed = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            raw = cast(IO[bytes], gzip.open(file)) if packed else file  # noqa: SIM115
            lines, encoding = _survey(path, raw, file)
            with io.TextIOWrapper(raw, encoding) as text:
                yield _grid(path, text, lines, expected, width)
    except UnicodeError:
        raise UserError(f"{path} is not text in one encoding. Unpack it, or save it as UTF-8 CSV.") from None


def _survey(path: Path, raw: IO[bytes], file: IO[bytes]) -> tuple[int, str]:
    """How many lines there are in what `file` unpacks to, and their encoding."""
    size, lines, sample = 0, 0, b""
    while chunk := raw.read(_BLOCK):  # measured without being kept, as a small archive can unpack to any size
        size += len(chunk)
        lines += _count(chunk, "\n") or _count(chunk, "\r")
        limits.refuse_past(path, size, limits.MAX_BYTES, "bytes, unpacked")
        limits.refuse_past(path, lines, limits.MAX_ROWS, "rows")
        limits.refuse_past(path, size / (lines + 4), limits.MAX_LINE, "characters in a row")
        limits.refuse_packing(path, size, file.tell())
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

    titles: list[list[str]] = []
    if width is None:
        separator, (*titles, names), has_header, body = _layout(path, first, expected)
        skipped = len(titles) + has_header
    else:
        body = first[match.start() :] if (match := re.search(r'^[ "]*\d', first, re.MULTILINE)) else first
        skipped, has_header = first.count("\n", 0, len(first) - len(body)), True  # titles
        separator, names = _layout(path, body, ())[0], [str(position + 1) for position in range(width)]
    continental = separator == ";"
    if len(names) == 1 and separator == "," and not body[:100].partition("\n")[0].endswith(","):
        separator = ";"  # with nothing to separate, a comma is a decimal mark
    limits.refuse_shape(path, lines, len(names))
    short_rows: dict[int, str] = {}
    notes: list[str] = []

    def blocks(numbers: Collection[int], ragged: bool) -> Iterator[Block]:
        row, numbers = skipped + 1, () if continental else numbers
        fewest = 2 if ragged else _usual_width(body, separator, names)
        if not ragged and fewest < _named(names):
            notes.append(f"Many rows of {path} stop before {names[fewest].strip()!r}, which is then empty.")
        for piece in filter(None, chain([body], pieces)):
            cells = _parse_regular(piece, separator, len(names), numbers) if numbers else None
            if cells is None:
                numbers = ()  # from here on, what a cell means may depend on the file's decimal mark
                cells = _parse_regular(piece, separator, len(names), numbers)
            if cells is None:
                cells = _parse_carefully(path, piece, separator, names, fewest, row, short_rows)
            yield Block(cells, np.arange(row, row + cells.height))
            row += cells.height

    return Sheet(
        str(path),
        names,
        blocks,
        lines,
        notes,
        continental=continental,
        short_rows=short_rows,
        titles=titles,
        has_header=has_header,
    )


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


def _layout(path: Path, text: str, expected: Collection[str]) -> tuple[str, list[list[str]], bool, str]:
    """The separator, the titles and the row under them, whether that is a header, and the data's text."""
    lines = _first_lines(text)
    limits.refuse_past(path, max(map(len, lines)), limits.MAX_LINE, "characters in a row")
    best = None
    for separator in [mark for mark in "\t;|" if any(mark in line for line in lines)] + [","]:
        rows, starts = _split(lines, separator)
        if not rows:
            continue
        header = find_header(rows, expected)
        width = len(rows[header.index])
        regular = sum(len(row) == width for row in rows[header.index :]) if width > 1 else 0
        if best is None or (header.found, regular) > best[0]:
            body = starts[header.index + header.is_names]
            best = (header.found, regular), separator, rows[: header.index + 1], header.is_names, body
    if best is None:
        raise UserError(f"{path} has no header row. Its first row should name the columns.")
    _, separator, rows, has_header, body = best
    return separator, rows, has_header, text[sum(map(len, lines[:body])) :]


def _first_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[: 2 * limits.MAX_LINE]), HEAD_ROWS))


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Rows, and the line at which each starts. There is one start more, for what follows."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    with suppress(csv.Error):  # reported with its row once the separator is known
        for row in reader:
            rows.append(row)
            starts.append(reader.line_num)
    return rows, starts


def _named(names: list[str]) -> int:
    return max((position + 1 for position, name in enumerate(names) if name.strip()), default=1)


def _usual_width(body: str, separator: str, names: list[str]) -> int:
    """The fewest cells that make a row. One short row is damage, but many alike are their writer's habit."""
    widths = Counter(len(row) for row in _split(_first_lines(body), separator)[0] if len(row) > 1)
    usual = [width for width, count in widths.items() if count >= max(3, widths.total() / 5)]
    return min([*usual, _named(names)])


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
    path: Path,
    piece: str,
    separator: str,
    names: list[str],
    fewest: int,
    first_row: int,
    short_rows: dict[int, str],
) -> pl.DataFrame:
    """Row by row. A short row is put whole in its first cell, since it may prove to be a remark."""
    width, named = len(names), _named(names)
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
                if len(row) < min(named, fewest) and "".join(row).strip():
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
