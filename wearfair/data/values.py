"""What the text in a cell means: a name, a blank, a number or a category."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

# "none" is a real answer to many questions, so it means "missing" only where a number is expected.
MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "-", "--", "–", "—", "/", "?", ".")
_WORDS = dict.fromkeys((*MISSING, "none", "missing")) | {"true": "1", "false": "0"}

_THOUSANDS = r"^[-+]?[1-9]\d{0,2}(MARK\d{3})+"
_EITHER = "could be a fraction or thousands. Write thousands with no mark (1204), or add a 0 to a fraction"
_VALUE = re.compile(r"[-+−]?[.,]?\d[\d\s.,:+-]*(e[-+]?\d+)?$|\d+[-/.]\d+[-/.]\d+", re.IGNORECASE)
_REPAIR = "Write the number that it stands for. Empty the cell only if nothing was measured"
_FORMULA = r"'*[=+\-@][\s\S]"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


class CellError(Exception):
    """A bad cell, raised where its file and row are not known."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        self.row, self.column, self.problem = row, column, problem


def refuse_first(bad: pl.Series, cells: pl.Series, problem: str) -> None:
    """Raise for the first cell marked `bad`. The message is that cell's text and then `problem`."""
    if bad.any():
        row = int(bad.arg_true()[0])
        raise CellError(row, cells.name, f"{str(cells[row])[:60]!r} {problem}")


def id_key(text: str) -> str:
    """Text without what the eye passes over: case, invisible marks, and the ways to encode one letter."""
    if not text.isascii():
        text = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", text))
    return _without_point(text).casefold()


def loose_key(name: str) -> str:
    """An id without what a spreadsheet takes from it, which saves `007` as `7`."""
    return re.sub(r"^0*(\d+)$", r"\1", id_key(name))


def words_of(name: str) -> list[str]:
    """`logId`, `Log ID` and `log_id` are all `log` and `id`."""
    return re.findall(r"[^\W_]+", id_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a time, and so hardly a name."""
    return bool(_VALUE.match(cell.strip()))


def name_key(name: str) -> str:
    """What is left of a column's name without its case and spacing."""
    return re.sub(r"[\s_]+", "", id_key(name))


def value_key(value: str) -> str:
    """What is left of a category without its case, stray spaces, a full stop or a spreadsheet's `.0`."""
    return re.sub(r"(?<=[^\W\d]{2})\.$", "", _plain(id_key(value)))


def natural_key(text: str) -> list[str]:
    """Sorts "site 2" before "site 10"."""
    return [part.zfill(20) if part.isdigit() else part.casefold() for part in re.split(r"(\d+)", text)]


def _plain(value: str) -> str:
    return _without_point(" ".join(value.split()))


def _without_point(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,](0|00|0{4,})$", r"\1", text)


def listed(names: Iterable[object], most: int = 8) -> str:
    shown = [repr(str(name)[:60]) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def escape(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run as a formula. `unescape` takes it off."""
    risky = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(f"^{_NUMBER}$")
    return pl.when(risky).then("'" + text).otherwise(text)


def unescape(text: pl.Series) -> pl.Series:
    return text.str.replace(f"^'({_FORMULA})", "${1}") if text.str.starts_with("'").any() else text


def as_text(cells: pl.Series) -> pl.Series:
    """Cells as trimmed text, null where blank."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Duration:
        return as_text(cells.dt.total_microseconds() / 1e6)
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        raise CellError(0, cells.name, f"a cell holds a {cells.dtype.base_type()}, not one number or text")
    text = cells.cast(pl.String).str.strip_chars()
    return text.set(text == "", None)


class NumberReader:
    """Turns one file's text into numbers, and remembers which decimal mark that file has shown."""

    def __init__(self, *, continental: bool = False) -> None:
        self.continental = continental  # whether 1.234 may well be a thousand and more
        self.marks: set[str] = set()

    def read(self, columns: Sequence[pl.Series], *, strict: bool = True) -> list[pl.Series]:
        """Float64 columns, null where missing. Without `strict`, other text is null too."""
        if self.continental and columns and not self.marks:
            self._learn([column.head(300) for column in columns])
            if not self.marks:
                self._learn(columns)
            for text in map(as_text, () if self.marks else columns):
                if text.str.contains(r"^[-+]?\d{1,3}$").any():  # no format drops the decimals of these alone
                    refuse_first(text.str.contains(r"^[-+]?\d+\.\d{3}$"), text, _EITHER)
        quick = [self._quick(column) for column in columns]
        if any(numbers is None for numbers in quick):
            self._learn([column.head(300) for column in columns])
            quick = [self._quick(column) for column in columns]
        if any(numbers is None for numbers in quick) and not self.marks:
            self._learn(columns)
        return [
            self._parse(self._tidy(column), column, strict) if numbers is None else numbers
            for numbers, column in zip(quick, columns, strict=True)
        ]

    def _learn(self, columns: Sequence[pl.Series]) -> None:
        text = self._tidy(pl.concat([as_text(column) for column in columns]))
        self.marks.update(mark for mark in ".," if _shows_decimal(text, mark))
        if not self.marks:
            tidied = [self._tidy(as_text(column)) for column in columns]
            for group, mark in (".,", ",."):
                if any(_shows_thousands(column, group) for column in tidied):
                    self.marks.add(mark)

    def _quick(self, cells: pl.Series) -> pl.Series | None:
        """The numbers, if every cell is a finite number that is written plainly, or missing."""
        if cells.dtype == pl.String:
            if self.marks == {","}:
                if cells.str.contains(".", literal=True).any():
                    return None
                cells = cells.str.replace(",", ".", literal=True)
            numbers = cells.cast(pl.Float64, strict=False)
            if numbers.has_nulls() and not is_missing(cells.filter(numbers.is_null())).all():
                return None
        elif cells.dtype.is_numeric():
            numbers = cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)
        else:
            return None
        if math.isfinite(numbers.sum()):
            return numbers
        return None if numbers.is_infinite().any() else numbers.fill_nan(None)

    def _tidy(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            return cells.cast(pl.Float64)
        text = as_text(cells).str.to_lowercase().replace(_WORDS).str.replace("−", "-", literal=True)
        return text.str.replace_all(r"(\d)[\s'’](\d{3})\b", "${1}${2}").str.replace(
            r"^([-+]?\d+)[\s'’](\d{3})\b", "${1}${2}"
        )

    def _parse(self, text: pl.Series, original: pl.Series, strict: bool) -> pl.Series:
        plain = self._with_point(text, strict) if text.dtype == pl.String else text
        numbers = plain.cast(pl.Float64, strict=False)
        if strict:
            unread = numbers.is_null() & text.is_not_null()
            refuse_first(unread, original, f"is not a number. {_REPAIR}")
            refuse_first(numbers.is_infinite(), original, f"is infinite. {_REPAIR}")
        return numbers.fill_nan(None)

    def _with_point(self, text: pl.Series, strict: bool) -> pl.Series:
        if "," not in self.marks and not text.str.contains(",", literal=True).any():
            return text
        marks = self.marks if len(self.marks) == 1 else {m for m in ".," if _shows_decimal(text, m)}
        if len(marks) != 1:
            if strict:
                either = text.str.contains(r"^[-+]?[1-9]\d{0,2},\d{3}$")
                refuse_first(either, text, _EITHER)
            marks = {","} if _shows_decimal(text, ",") else {"."}
            if _shows_decimal(text, "."):
                text = text.str.replace(r"^([-+]?\d*)\.(\d+)$", "${1}" + next(iter(marks)) + "${2}")
        group = "." if marks == {","} else ","
        grouped = text.str.contains(_THOUSANDS.replace("MARK", f"[{group}]") + rf"([^\d{group}]\d*)?$")
        text = text.str.replace_all(group, "", literal=True).zip_with(grouped.fill_null(False), text)
        return text.str.replace(",", ".", literal=True) if group == "." else text


def _shows_decimal(cells: pl.Series, mark: str) -> bool:
    """Whether some cell makes sense only if `mark` is the decimal mark."""
    other = "," if mark == "." else "."
    fraction = cells.str.contains(rf"^[-+]?[\d{other}]*[{mark}]\d+(e[-+]?\d+)?$")
    either = cells.str.contains(_THOUSANDS.replace("MARK", f"[{mark}]") + "$")
    millions = cells.str.contains(rf"^[-+]?\d{{1,3}}([{other}]\d{{3}}){{2,}}$")
    return bool(((fraction & ~either) | millions).any())


def _shows_thousands(cells: pl.Series, mark: str) -> bool:
    """Whether numbers such as 1,204 stand among whole ones, such as 469, that only thousands are near."""
    grouped = cells.filter(cells.str.contains(_THOUSANDS.replace("MARK", f"[{mark}]") + "$"))
    if grouped.is_empty():
        return False
    whole = cells.filter(cells.str.contains(r"^[1-9]\d{0,2}$")).cast(pl.Int64)
    leading = grouped.str.extract(r"(\d+)").cast(pl.Int64)
    return bool(len(whole) and np.median(whole) >= max(100, 10 * np.median(leading)))


def is_words(cells: pl.Series) -> bool:
    """Whether a column holds text, and nothing like a number, even one with a unit or in brackets."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return False
    for part in (cells.head(100), cells):
        text = as_text(part)
        numeric = text.str.contains(r"(?i)^[-+−(]?[.,]?\d[\d.,\s'’]*(e[-+]?\d+)?\D{0,8}$|^(true|false)$")
        if (numeric & ~text.str.contains(r"^\d\d?\.\d\d?\.\d{4}$")).any():  # 01.03.2024 is a date
            return False
    return not text.str.to_lowercase().is_in(list(_WORDS)).all()


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().is_in(MISSING).fill_null(True)


def unify(text: pl.Series, *, ids: bool = False) -> tuple[pl.Series, list[str]]:
    """Give each category its commonest spelling, and say which spellings were merged.

    Words such as `NA` become null, unless the values are `ids`, where they may be someone's initials.
    """
    counts = text.drop_nulls().rename("value").value_counts()
    counts = counts.sort("count", pl.col("value").str.len_bytes(), "value", descending=[True, False, True])
    values: list[str] = counts["value"].to_list()
    missing = () if ids else set(MISSING) - ({"-"} if "+" in values else set())
    spellings: dict[str, list[str]] = {}
    for value in values:
        spellings.setdefault(loose_key(value) if ids else value_key(value), []).append(value)
    changes: dict[str, str | None] = {}
    merged = []
    for key, group in spellings.items():
        chosen = None if key in missing else _without_point(group[0]) if ids else _plain(group[0])
        changes.update({value: chosen for value in group if value != chosen})
        if chosen is not None:
            merged += [f"{value!r} as {chosen!r}" for value in group[1:]]
    more = f" and {len(merged) - 5:,} more like them" if len(merged) > 5 else ""
    notes = [f"In column {text.name!r}, read {', '.join(merged[:5])}{more}."] if merged else []
    return text.replace(changes) if changes else text, notes
