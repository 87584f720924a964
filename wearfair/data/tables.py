"""The one reader of tables."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data import limits
from wearfair.data.archives import first_bytes
from wearfair.data.binary import frame_grid, parquet_grid, workbook_grid
from wearfair.data.delimited import open_delimited
from wearfair.data.memory import refuse_unless_it_fits
from wearfair.data.sheet import Sheet, data_blocks, holds_something
from wearfair.data.times import DateOrder, parse_times
from wearfair.data.values import (
    CellError,
    NumberReader,
    as_text,
    is_missing,
    is_words,
    listed,
    name_key,
    refuse_first,
    unescape,
    unify,
)
from wearfair.data.writing import write_table
from wearfair.errors import UserError

__all__ = ["TABLE_FILE", "Source", "Table", "read_table", "write_table"]


class PandasFrame(Protocol):
    @property
    def iloc(self) -> Any: ...


Source = str | Path | pl.DataFrame | PandasFrame
Choice = Callable[[str], bool]

TABLE_FILE = re.compile(r"(.+?)(\.(csv|tsv|txt)(\.gz)?|\.(parquet|pq|xlsx|xlsm|xls))", re.I)
_COPIES = 2  # of a table's cells, at the peak of what is done with them
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+")


@dataclass(frozen=True)
class Table:
    """A table's cells, and where each row came from so that a message can point at it."""

    name: str
    frame: pl.DataFrame  # String and Float64 columns, null where blank
    notes: tuple[str, ...]  # whatever was set aside
    rows: NDArray[np.int64]  # [rows], as a spreadsheet numbers them in their file
    files: tuple[tuple[int, str], ...]  # each file's first row in `frame`, and its name
    units: Mapping[str, str] = field(
        default_factory=dict
    )  # of the columns, if a row under the header gave them

    @classmethod
    def of(cls, name: str, /, **columns: Any) -> "Table":
        """Text that came from somewhere other than a table, such as file names."""
        frame = pl.DataFrame(columns).cast(pl.String)
        return cls(name, frame, (), np.arange(frame.height) + 1, ((0, name),))

    def with_frame(self, frame: pl.DataFrame) -> "Table":
        """Other columns for the same rows."""
        return replace(self, frame=frame)

    def slice(self, start: int, stop: int | None = None) -> "Table":
        files = tuple((first - start, name) for first, name in self.files)
        return replace(self, frame=self.frame[start:stop], rows=self.rows[start:stop], files=files)

    def where(self, keep: pl.Series) -> "Table":
        kept = np.flatnonzero(keep.to_numpy())
        files = tuple((int(np.searchsorted(kept, first)), name) for first, name in self.files)
        return replace(self, frame=self.frame.filter(keep), rows=self.rows[kept], files=files)

    def error(self, row: int, column: str, problem: str) -> UserError:
        file = next(name for start, name in reversed(self.files) if start <= row)
        return _cell_error(file, self.rows[row], column, problem)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Give a `CellError` about one of `frame`'s rows its file and row."""
        try:
            yield
        except CellError as error:
            raise self.error(error.row, error.column, error.problem) from None

    def filled(self, column: str) -> pl.Series:
        """A column that may have no blanks."""
        cells = self.frame[column]
        if cells.has_nulls():
            raise self.error(cells.is_null().arg_true()[0], column, "it is empty. Fill it, or delete the row")
        return cells

    def times(self, column: str, order: DateOrder | None = None) -> pl.Series:
        with self.located():
            return parse_times(self.frame[column], order)

    def numbers(self, column: str) -> pl.Series:
        with self.located():
            return NumberReader().read([self.frame[column]])[0]

    def unified(self, *columns: str, ids: bool = False) -> "Table":
        """With one spelling for each category, shared by all of `columns`, and words like `NA` as null."""
        text, notes = unify(pl.concat([self.frame[column] for column in columns]), ids=ids)
        height = self.frame.height
        parts = [text.slice(index * height, height).rename(name) for index, name in enumerate(columns)]
        return replace(self, frame=self.frame.with_columns(parts), notes=(*self.notes, *notes))


def read_table(
    source: Source,
    *,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    numbers: Choice = lambda _: False,
    others: Choice = lambda _: True,
    file_column: str | None = "participant",
    words: Choice = lambda _: False,
    width: int | None = None,
) -> Table:
    """Read a file, a folder of files or a data frame.

    `required` and `optional` columns are found whatever their case and spacing, and take the names given
    here. Any other column is kept if `others` accepts its name. Columns that `numbers` accepts are Float64,
    and the rest trimmed text. So is one that `words` accepts, if it holds no number at all.
    In a folder, a file without the required column `file_column` has its own name as that column.
    A `width` says that a text file has no header and that many columns, named "1", "2" and so on.
    """
    request = Request(required, optional, numbers, others, words, width)
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, pl.DataFrame) and not (
            hasattr(source, "iloc") and hasattr(source, "columns")
        ):
            raise UserError(f"Expected a path or a data frame, but got a {type(source).__name__}.")
        return read_sheet(frame_grid(source, "the data frame"), request)
    path = Path(source).expanduser()
    return _read_folder(path, request, file_column) if path.is_dir() else _read_file(path, request)


def _table_files(folder: Path) -> dict[Path, str]:
    """The tables directly in a folder, each with its name less the suffix."""
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$")))
    return {
        path: match[1] for path in visible if (match := TABLE_FILE.fullmatch(path.name)) and path.is_file()
    }


@dataclass(frozen=True)
class Request:
    """Which columns to read, and how. `read_table` describes each part."""

    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    numbers: Choice = lambda _: False
    others: Choice = lambda _: True
    words: Choice = lambda _: False
    width: int | None = None


@contextmanager
def open_sheet(path: Path, expected: Sequence[str], width: int | None = None) -> Iterator[Sheet]:
    """A file is known by its first bytes, since names often mislead."""
    magic = first_bytes(path, 4)
    if magic == b"PAR1":
        yield parquet_grid(path)
    elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        yield workbook_grid(path, expected)
    else:
        with open_delimited(path, expected, width=width) as sheet:
            yield sheet


def _read_file(path: Path, request: Request) -> Table:
    with open_sheet(path, [*request.required, *request.optional], request.width) as sheet:
        return read_sheet(sheet, request)


def _read_folder(folder: Path, request: Request, file_column: str | None) -> Table:
    files = _table_files(folder)
    if not files:
        raise UserError(f"{folder} holds no CSV, TSV, Parquet or Excel file.")
    named = file_column if file_column in request.required else None
    if named:
        required = [name for name in request.required if name != named]
        request = replace(request, required=required, optional=[*request.optional, named])
    tables: list[Table] = []
    height = 0
    for path, stem in files.items():
        table = _read_file(path, request)
        frame = table.frame
        if named and named not in frame:
            frame = frame.insert_column(0, pl.repeat(stem, frame.height, eager=True).rename(named))
        if not tables:  # later files take this one's spelling of each column
            request = replace(request, optional=[*request.optional, *frame.columns])
        elif odd := (set(frame.columns) ^ set(tables[0].frame.columns)):
            raise UserError(
                f"{path} and {tables[0].name} differ in the columns {listed(sorted(odd))}. "
                "Every table in a folder needs the same columns: move other files out of it."
            )
        tables.append(replace(table, frame=frame, files=((height, table.name),)))
        height += frame.height
        limits.refuse_shape(folder, height, frame.width)
        refuse_unless_it_fits(folder, 8 * height * frame.width)
    return Table(
        str(folder),
        stack([table.frame.select(tables[0].frame.columns) for table in tables]),
        tuple(dict.fromkeys(note for table in tables for note in table.notes)),
        np.concatenate([table.rows for table in tables]),
        tuple(table.files[0] for table in tables),
    )


def column_names(sheet: Sheet) -> list[str]:
    if not sheet.has_header:
        raise UserError(
            f"{sheet.name} has no header: its first row holds {listed(sheet.header, 3)}. Add a row that "
            f"names its {len(sheet.header)} columns, or name them for `wearfair prepare`, as in "
            "--columns time,x,y,z."
        )
    return [
        " ".join(name.split())
        for name in _text(sheet, pl.Series(sheet.header, dtype=pl.String)).fill_null("")
    ]


def _text(sheet: Sheet, cells: pl.Series) -> pl.Series:
    return unescape(as_text(cells)) if sheet.escaped else as_text(cells)


def read_sheet(sheet: Sheet, request: Request) -> Table:
    header = column_names(sheet)
    names = _choose_columns(sheet.name, header, request)
    numbers = dict.fromkeys(position for position, name in names.items() if request.numbers(name))
    unproven = list(numbers)  # columns that have shown no number yet
    unnamed = [position for position, name in enumerate(header) if _UNNAMED.fullmatch(name)]
    reader = NumberReader(continental=sheet.continental)
    frames: list[pl.DataFrame] = []
    rows: list[NDArray[np.int64]] = []
    for block in data_blocks(sheet, set(numbers)):
        columns = block.cells.get_columns()
        if nameless := [position + 1 for position in unnamed if holds_something(columns[position]).any()]:
            sheet.notes.append(f"Left out column {', '.join(map(str, nameless))}, which has no name.")
        kept = {position: columns[position].rename(name) for position, name in names.items()}
        try:
            for position in unproven:
                if is_words(kept[position]):
                    _refuse_words(kept[position], request)
                    del numbers[position]
            parsed = dict(zip(numbers, reader.read([kept[position] for position in numbers]), strict=True))
            frames.append(pl.DataFrame([parsed[p] if p in parsed else _text(sheet, kept[p]) for p in kept]))
        except CellError as error:
            raise _cell_error(sheet.name, block.rows[error.row], error.column, error.problem) from None
        unproven = [position for position in unproven if position in parsed and not parsed[position].count()]
        if not rows:
            refuse_unless_it_fits(sheet.name, _COPIES * _row_bytes(frames[0]) * sheet.height)
        rows.append(block.rows)
    schema = {name: pl.Float64 if position in numbers else pl.String for position, name in names.items()}
    return Table(
        sheet.name,
        stack(frames) if frames else pl.DataFrame(schema=schema),
        tuple(dict.fromkeys(sheet.notes)),
        np.concatenate(rows or [np.arange(0)]),
        ((0, sheet.name),),
        {name: sheet.units[sheet.header[p]] for p, name in names.items() if sheet.header[p] in sheet.units},
    )


def stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One under another. A column of words may be empty, and so not yet text, in some of them."""
    return pl.concat(frames, how="diagonal_relaxed", rechunk=False)


def _row_bytes(frame: pl.DataFrame) -> float:
    texts = sum(dtype == pl.String for dtype in frame.dtypes)  # each has 16 bytes besides its letters
    return frame.estimated_size() / max(1, frame.height) + 16 * texts + 8


def _refuse_words(cells: pl.Series, request: Request) -> None:
    if not request.words(cells.name):
        text = as_text(cells)
        advice = (
            "Correct it" if cells.name in request.required else "Delete the column, or make it an attribute"
        )
        refuse_first(~is_missing(text), text, f"is not a number, and nor is the rest of its column. {advice}")


def _choose_columns(file: str, header: list[str], request: Request) -> dict[int, str]:
    """The name under which each position is kept."""
    wanted = [*request.required, *request.optional]
    exact, loose = set(wanted), {name_key(name): name for name in reversed(wanted)}
    present = set(header)
    names: dict[str, int] = {}
    for position, written in enumerate(header):
        name = written if written in exact else loose.get(name_key(written))
        if name is None or (name != written and name in present and not request.others(written)):
            if _UNNAMED.fullmatch(written) or not request.others(written):
                continue
            name = written
        if re.fullmatch(r"\*|\^.*\$", name):  # polars would take it for a pattern
            raise UserError(f"{file}: {name!r} can't be the name of a column. Rename it.")
        if name in names:
            raise UserError(
                f"{file}: columns {names[name] + 1} and {position + 1} are both named {name!r}. "
                "Rename or delete one."
            )
        names[name] = position
    if absent := [name for name in request.required if name not in names]:
        close = get_close_matches(absent[0], [name for name in header if name not in exact], n=1, cutoff=0.7)
        raise UserError(
            f"{file} has no column {listed(absent)}. Its columns are {listed(filter(None, header), 20)}. "
            + (f"Is {close[0]!r} meant? " if close else "")
            + "Add or rename the column, or name the one to use with an option."
        )
    return {position: name for name, position in names.items()}


def _cell_error(file: str, row: object, column: str, problem: str) -> UserError:
    return UserError(f"{file}, row {row}, column {column!r}: {problem}.")
