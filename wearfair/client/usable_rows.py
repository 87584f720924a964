"""The rows of a file that another program is still writing, and that no one will come to correct."""

import csv
import io
import logging
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl

from wearfair.data.samples import Samples, read_samples
from wearfair.data.tables import TABLE_FILE, Source, read_table
from wearfair.data.times import parse_times
from wearfair.data.values import CellError, NumberReader, is_missing, name_key, value_key
from wearfair.errors import UserError
from wearfair.study.schema import Schema

log = logging.getLogger("wearfair")

MOST_BAD_TIMES = 100
"""Past this many different ones, it is the column that is at fault."""


class UsableRows(NamedTuple):
    samples: Samples
    fault: str = ""
    """If rows were skipped, what is wrong with one of them. It may quote that row."""


def read_strictly(source: Source, schema: Schema) -> Samples:
    read = read_samples(source, columns=schema.columns, features=schema.features, classes=schema.classes)
    return read.without(schema.missing)


def read_usable_rows(source: Path | pl.DataFrame, schema: Schema) -> UsableRows:
    """A last line waits for its line break, and bad rows are skipped. It is an error if all are bad."""
    try:
        return UsableRows(_read_copy(source, _finished_lines, lambda copy: read_strictly(copy, schema)))
    except UserError as error:
        samples = _read_copy(
            source,
            lambda text: _regular_lines(_finished_lines(text), schema),
            lambda copy: read_strictly(_sound_rows(copy, schema), schema),
        )
        if not samples.participants:
            raise
        return UsableRows(samples, str(error))


def _read_copy(
    source: Path | pl.DataFrame, edit: Callable[[bytes], bytes], read: Callable[[Source], Samples]
) -> Samples:
    """`read` a copy of a file or folder, in which `edit` has been applied to each plain text file."""
    if not isinstance(source, Path) or not source.exists():
        return read(source)
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, source.name or "data")
        pairs = [(source, copy)]
        if source.is_dir():
            copy.mkdir()
            pairs = [(file, copy / file.name) for file in source.iterdir() if TABLE_FILE.fullmatch(file.name)]
        for file, target in pairs:
            if file.is_file():
                content = file.read_bytes()
                plain = (
                    b"\0" not in content[:64]
                )  # archives, workbooks, Parquet and UTF-16 all begin with some
                target.write_bytes(edit(content) if plain else content)
        try:
            return read(copy)
        except UserError as error:
            raise UserError(str(error).replace(str(copy), str(source))) from None


def _finished_lines(text: bytes) -> bytes:
    """A line that stops at "10" may be on its way to "105". A power cut can leave zeros in a file."""
    end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
    if end < len(text):
        log.info("A last line is left out until a line break ends it.")
    return text[:end].replace(b"\0", b"")


def _regular_lines(text: bytes, schema: Schema) -> bytes:
    """The header, and the lines below it that have as many cells."""
    lines = io.StringIO(text.decode(errors="surrogateescape").removeprefix("\ufeff"), newline="")
    wanted = set(map(name_key, schema.features))
    for header in lines:
        for separator in ",;\t|":
            if wanted <= set(map(name_key, names := _cells(header, separator))):
                regular = (line for line in lines if len(_cells(line, separator)) == len(names))
                return "".join([header, *regular]).encode(errors="surrogateescape")
    return text


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return []


def _sound_rows(source: Source, schema: Schema) -> pl.DataFrame:
    """As text, the rows that have an owner, a readable time, numbers or blanks, and a known label or none."""
    who, label, time = schema.columns.participant, schema.columns.label, schema.columns.time
    rows = read_table(
        source,
        required=[who, *schema.features],
        optional=[label, time],
        others=lambda _: False,
        file_column=who,
    ).frame.drop_nulls(who)
    for feature in schema.features:
        rows = _without(rows, feature, _bad_numbers(rows[feature]))
    if label in rows:
        known, labels = set(map(value_key, schema.classes)), rows[label].filter(~is_missing(rows[label]))
        rows = _without(rows, label, [text for text in labels.unique() if value_key(text) not in known])
    for _ in range(MOST_BAD_TIMES if time in rows else 0):
        try:
            times = parse_times(rows[time])
        except CellError as error:
            rows = _without(rows, time, [rows[time][error.row]])
        else:
            return rows.filter(times.is_not_null()) if times.count() else rows
    return rows


def _bad_numbers(cells: pl.Series) -> list[str]:
    numbers = NumberReader().read([cells], strict=False)[0]
    bad = []
    for text in cells.filter(~numbers.is_finite().fill_null(False)).drop_nulls().unique():
        try:
            NumberReader().read([pl.Series([text])])
        except CellError:
            bad.append(text)
    return bad


def _without(rows: pl.DataFrame, column: str, bad: list[str]) -> pl.DataFrame:
    return rows.filter(~rows[column].is_in(bad).fill_null(False)) if bad else rows
