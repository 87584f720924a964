"""Features that are categories. Each level is a feature of 0 and 1, named like `weekday=Mon`."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from wearfair.data import limits
from wearfair.data.ids import is_personal
from wearfair.data.tables import Table
from wearfair.data.values import as_text, listed, natural_key, value_key, words_of
from wearfair.errors import UserError
from wearfair.roles import MIN_PARTICIPANTS

_REMARKS = re.compile(
    r"(remark|note|comment|description|memo|text|observation|nota|comentario|commentaire|remarque)s?|"
    r"(bemerkung|notiz|opmerking)(en)?|kommentare?|observaciones"
)
_LONGEST_LEVEL = 40  # characters


def is_dates(text: pl.Series) -> bool:
    return bool(text.drop_nulls().head(100).str.contains(r"\d[-/. ]\w+[-/., ]+\d\d|\d:\d\d").all())


def why_not_a_feature(text: pl.Series, *, by_content: bool = True) -> str:
    """Empty if a column of words holds categories."""
    if is_personal(text):
        return "it identifies people"
    if any(map(_REMARKS.fullmatch, words_of(text.name))):
        return "free text"
    if not by_content:
        return ""
    if is_dates(text):
        return "dates or times"
    levels = text.drop_nulls().unique()
    count = len(set(map(value_key, levels.head(10 * limits.MAX_CATEGORIES))))
    if count > limits.MAX_CATEGORIES:
        return f"free text, or more than {limits.MAX_CATEGORIES} categories"
    unrepeated = count > 0.8 * text.count() and (count > 7 or text.count() < len(text) / 2)
    return "free text" if unrepeated or (levels.str.len_chars() > _LONGEST_LEVEL).any() else ""


def with_found_levels(table: Table, columns: Sequence[str], who: str) -> Table:
    """For training: each column of words as a feature for each of its levels, or left out with a note."""
    notes, features = [], {}
    several = table.frame[who].n_unique() >= MIN_PARTICIPANTS
    for name in columns:
        if why := why_not_a_feature(table.frame[name]):
            notes.append(f"Left out {name!r}: {why}.")
            continue
        table = table.unified(name)
        pairs = table.frame.select(who=pl.selectors.by_name(who), level=pl.selectors.by_name(name))
        pairs = pairs.drop_nulls().unique()
        if several and not pairs["who"].is_duplicated().any():
            notes.append(f"Left out {name!r}, which never changes within a person. It may be an attribute.")
            continue
        # A level is named in the model, which everyone is sent, so one person's own word is no level.
        shared = pairs["level"].filter(pairs["level"].is_duplicated()) if several else pairs["level"]
        levels = sorted(shared.unique(), key=natural_key)
        features[name] = [f"{name}={level}" for level in levels]
        if levels:
            notes.append(f"Read {name!r} as categories, with a feature for each: {listed(levels)}.")
        if lone := pairs["level"].n_unique() - len(levels):
            notes.append(f"{lone:,} values of {name!r} have no feature, since only one person has each.")
    frame = [
        part
        for column in table.frame
        for part in (
            _indicators(column, features.get(column.name, ())) if column.name in columns else [column]
        )
    ]
    if twice := [name for names in features.values() for name in names if name in table.frame]:
        raise UserError(
            f"{table.name} has a column {twice[0]!r} beside the column of words that gives it. Keep one."
        )
    return replace(table, frame=pl.DataFrame(frame), notes=(*table.notes, *notes))


def columns_of(features: Sequence[str]) -> dict[str, list[str]]:
    """The columns of words that features such as `weekday=Mon` may come from."""
    found: dict[str, list[str]] = {}
    for feature in features:
        name, _, level = feature.partition("=")
        if name and level:
            found.setdefault(name, []).append(feature)
    return found


def with_given_levels(table: Table, features: Sequence[str]) -> Table:
    """For a model's features: those that are not columns themselves are worked out from the words."""
    for name, indicators in columns_of(features).items():
        if not (absent := [feature for feature in indicators if feature not in table.frame]):
            continue
        if name not in table.frame:
            raise UserError(
                f"{table.name} has no column {name!r}, nor {listed(absent, 3)}. Add or rename it."
            )
        words = table.with_frame(as_text(table.frame[name]).to_frame()).unified(name).frame[name]
        known = {value_key(feature.removeprefix(f"{name}=")) for feature in indicators}
        if strange := sorted(level for level in words.drop_nulls().unique() if value_key(level) not in known):
            note = (
                f"{listed(strange, 3)} in column {name!r} of {table.name} is none of the model's categories."
            )
            table = replace(table, notes=(*table.notes, note))
        table = table.with_frame(table.frame.with_columns(_indicators(words, absent)))
    return table


def _indicators(words: pl.Series, features: Sequence[str]) -> list[pl.Series]:
    """Null where the cell is blank."""
    keys = (
        words.replace({level: value_key(level) for level in words.drop_nulls().unique()})
        if features
        else words
    )
    return [
        (keys == value_key(feature.removeprefix(f"{words.name}="))).cast(pl.Float64).rename(feature)
        for feature in features
    ]
