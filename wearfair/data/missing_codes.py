"""Numbers such as 999 and -99, which surveys and devices write where there is no value."""

import polars as pl

from wearfair.data.channels import by_channel
from wearfair.data.values import listed

_HIGH = (99, 777, 888, 997, 998, 999, 7777, 8888, 9997, 9998, 9999, 99_999, 999_999)
_LOW = (-1, -7, -8, -9, -77, -88, -99, -777, -888, -999, -999.9, -8888, -9999, -99_999)
_CODES = [float(code) for code in (*_HIGH, *_LOW)]
_SMALL = 10  # -1 and -9 may well be real beside values under this

Codes = dict[str, tuple[float, ...]]
"""By column."""


def without_codes(frame: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    found = find_codes(frame, notes)
    return frame.with_columns(frame[name].set(frame[name].is_in(found[name]), None) for name in found)


def find_codes(frame: pl.DataFrame, notes: list[str]) -> Codes:
    """Those that lie far outside the rest of their column of numbers, or of their channel of raw windows."""
    found: Codes = {}
    numbers = [column for column in frame if column.dtype == pl.Float64]
    for steps in by_channel([column.name for column in numbers]).values():
        if codes := _codes(pl.concat(numbers[steps])):
            found |= dict.fromkeys((column.name for column in numbers[steps]), codes)
    for codes in dict.fromkeys(found.values()):
        names = listed(name for name, held in found.items() if held == codes)
        shown = " and ".join(f"{code:g}" for code in codes)
        notes.append(
            f"Took {shown} in {names} for a code that means missing: it is far from the other values."
        )
    return found


def _codes(column: pl.Series) -> tuple[float, ...]:
    if column.max() not in _HIGH and column.min() not in _LOW:
        return ()
    coded = column.is_in(_CODES).fill_null(False)
    rest = column.filter(~coded).drop_nulls().to_numpy()
    if len(rest) < 3 or rest.min() == rest.max():
        return ()
    low, high = rest.min(), rest.max()

    def stands_apart(code: float) -> bool:
        if code < 0 <= low:
            return code < -_SMALL or bool((rest >= _SMALL).mean() > 0.5)
        times = 2 if (column == code).sum() > 1 else 5  # a lone 99 may be the day's peak
        return bool(abs(code) > times * max(high, -low, _SMALL))

    return tuple(filter(stands_apart, column.filter(coded).unique().sort()))
