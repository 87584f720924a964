"""The top of a table: titles, the header, and any rows of units or questions under it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_high

from wearfair.data.values import MISSING, is_value, name_key

HEAD_ROWS = 200  # the header is looked for among this many rows
Row = Sequence[str | None]

_RULE = re.compile(r"[-=]{10,}")
_UNIT = re.compile(r"[(\[].*[)\]]|.*[/%°^²].*|[mµun]?[sgv]|min|h|hz|bpm|k?g|[ck]?m|years?|counts?|kcal", re.I)
_QUALTRICS = '{"ImportId"'


@dataclass(frozen=True)
class Header:
    index: int  # of the first row under the titles
    found: int  # how many of the expected names it holds
    is_names: bool  # or else that row is data already


def find_header(rows: Sequence[Row], expected: Collection[str]) -> Header:
    keys = {name_key(name) for name in expected}
    filled = [[cell.strip() for cell in row if cell and cell.strip()] for row in rows]
    typical = median_high([len(cells) for cells in filled if cells] or [0])
    found = []
    for cells in filled:
        found.append(len(keys.intersection(map(name_key, cells))))
        if found[-1] >= 2 and len(cells) >= typical:  # no title is this wide, so look no further
            return _best(found, filled)
    top = max(
        (index + 1 for index, cells in enumerate(filled[:20]) if _RULE.fullmatch("".join(cells))), default=0
    )
    enough = max(typical - 1, min(max(map(len, filled), default=0), 2))  # an index column has no name
    wide = [index for index in range(top, len(rows)) if len(filled[index]) >= enough]
    # A title or a reading holds a date or a number, and a header seldom does.
    names = [index for index in wide[:4] if _all_names(filled[index])]
    widest = max(names, key=lambda index: _extent(rows[index]), default=None)
    if any(found):
        best = _best(found, filled)
        cells = filled[best.index]
        if widest is None or best.found > 1 or _all_names(cells) or len(cells) > len(filled[widest]):
            return best
    if widest is not None:
        return Header(widest, 0, True)
    index = next(iter(wide), 0)
    return Header(index, 0, not _is_data(filled[index]))


def count_subheaders(rows: Sequence[Row]) -> int:
    """How many of the rows under a header, none of them blank, give units or a survey's questions."""
    cells = [[(cell or "").strip() for cell in row] for row in rows]
    for index, row in enumerate(cells[:2]):
        if any(cell.startswith(_QUALTRICS) for cell in row):
            return index + 1
    if len(cells) < 3 or any(map(is_value, cells[0])):
        return 0
    if not "".join(cells[0]).strip("-"):  # no column has a unit
        return 1
    columns = [(first, below) for first, *below in zip(*cells, strict=True) if first.lower() not in MISSING]
    over_values = [first for first, below in columns if _all_values(below)]
    if any(_UNIT.fullmatch(word) or word.endswith("?") for word in over_values):
        return 1
    # Other words may be mistakes in a row of data, if that row has an id or a category like the rest.
    return int(len(over_values) > 1 and not any(first in below for first, below in columns))


def _all_values(cells: Sequence[str]) -> bool:
    known = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(known) and all(map(is_value, known))


def _best(found: Sequence[int], filled: Sequence[Sequence[str]]) -> Header:
    index = max(range(len(found)), key=lambda index: (found[index], len(filled[index])))
    return Header(index, found[index], True)


def _all_names(cells: Sequence[str]) -> bool:
    return not any(map(is_value, cells)) and not all(cell.lower() in MISSING for cell in cells)


def _extent(row: Row) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell and cell.strip()), default=0)


def _is_data(cells: Sequence[str]) -> bool:
    numbered = len(cells) > 1 and any(
        list(cells) == [str(first + step) for step in range(len(cells))] for first in (0, 1)
    )
    return not numbered and bool(cells) and 2 * sum(map(is_value, cells)) >= len(cells)
