"""The attributes table: one row for each participant, used only to evaluate."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from wearfair.data.ids import ID_COLUMNS, match_ids
from wearfair.data.tables import Source, Table, read_table
from wearfair.data.values import NumberReader, listed, name_key
from wearfair.errors import UserError

_ID_NAMES = {"code", "info", *map(name_key, ID_COLUMNS)}
_DEMOGRAPHIC = re.compile(
    r"(age|sex|gender|race|ethnicity|bmi|height|weight)([\W_]+(years|yrs|group|cm|kg|m)\W*)?"
)


def looks_demographic(column: str) -> bool:
    return bool(_DEMOGRAPHIC.fullmatch(column.lower()))


def read_attributes(
    source: Source,
    *,
    participants: Sequence[str] | None = None,
    participant_column: str = "participant",
    notes: list[str] | None = None,
) -> pl.DataFrame:
    """A `participant` column, then each attribute as Float64 or String, null where blank.

    With `participants`, there is a row for each, in that order, and all null for those whom the file lacks.
    It is an error if the file has none of them. `notes` gains whatever was set aside, merged or unmatched.
    """
    table = read_table(source, optional=[participant_column, "participant"])
    said = list(table.notes)
    who = _id_column(table, participant_column, participants, said)
    table.filled(who)
    names = [name for name in table.frame.columns if name not in (who, "participant")]
    if not names:
        raise UserError(f"{table.name} has no attributes. Add a column for each, such as sex or age.")
    table = replace(table, notes=()).unified(who, ids=True)
    for name in names:
        if table.frame[name].cast(pl.Float64, strict=False).count() < table.frame[name].count():
            table = table.unified(name)
    said += table.notes
    frame = pl.DataFrame(
        [table.frame[who].rename("participant"), *(_typed(table, name, said) for name in names)]
    )
    frame = one_row_each(frame, table)
    if participants is not None:
        frame = _aligned(frame, table, who, participants, said)
    if notes is not None:
        notes += said
    return frame


def _id_column(table: Table, asked: str, participants: Sequence[str] | None, notes: list[str]) -> str:
    for name in (asked, "participant"):
        if name in table.frame:
            return name
    first = table.frame.columns[:1]
    if asked == "participant" and first:
        ids = table.frame[first[0]].drop_nulls().unique()
        matched = participants is not None and len(match_ids(ids, participants)) > len(participants) / 2
        if name_key(first[0]) in _ID_NAMES or matched:
            notes.append(f"Took column {first[0]!r} of {table.name} as the participant.")
            return first[0]
    raise UserError(
        f"{table.name} has no column {asked!r}. Its columns are {listed(table.frame.columns, 20)}. "
        "Give the one that identifies people that name."
    )


def _typed(table: Table, column: str, notes: list[str]) -> pl.Series:
    """Numbers if it is a measurement, in which a stray word is a mistake; otherwise categories."""
    text = table.frame[column]
    numbers = NumberReader().read([text], strict=False)[0]
    words = text.filter(numbers.is_null()).drop_nulls()
    if text.str.contains(r"(?i)^(true|false|0\d+)$").any() or not numbers.count():
        return text
    # Bands such as "<19" and ">=30" beside plain numbers are categories.
    bands = words.str.contains(r"^[<>≤≥]=?\s*\d|\d\s*(\+$|[-–]\s*\d)").any()
    known = numbers.drop_nulls()
    measured = known.n_unique() > 5 or (known % 1 != 0).any() or (known.abs() >= 10).all()
    if words.is_empty() or (measured and len(known) >= 2 * len(words) and not bands):
        return table.numbers(column)
    if not bands:
        notes.append(f"Read {column!r} as categories, since it has {words[0]!r} beside its numbers.")
    return text


def one_row_each(frame: pl.DataFrame, table: Table) -> pl.DataFrame:
    if not frame["participant"].is_duplicated().any():
        return frame
    for name in frame.columns[1:]:
        pair = pl.DataFrame({"who": frame["participant"], "value": frame[name]})
        first = pair.select(pl.col("value").drop_nulls().first().over("who")).to_series()
        if (differs := pair["value"] != first).any():
            row = differs.arg_true()[0]
            raise table.error(
                row,
                name,
                f"participant {pair['who'][row]!r} has {pair['value'][row]!r} here but {first[row]!r} in an "
                "earlier row. Keep one row for each participant",
            )
    return frame.group_by("participant", maintain_order=True).agg(pl.all().drop_nulls().first())


def _aligned(
    frame: pl.DataFrame, table: Table, who: str, participants: Sequence[str], notes: list[str]
) -> pl.DataFrame:
    ids = frame["participant"].to_list()
    matches = match_ids(ids, participants)
    if participants and not matches:
        if not ids:
            raise UserError(f"{table.name} has a header but no rows.")
        problem = f"{ids[0]!r} matches no participant, nor does any other id here. The data has "
        raise table.error(0, who, f"{problem}{listed(participants, 3)}. Use the same ids in both")
    found = set(matches.values())
    if absent := [name for name in participants if name not in found]:
        notes.append(f"{table.name} has no row for {listed(absent, 5)}, whose attributes are unknown.")
    if strangers := [name for name in ids if name not in matches]:
        row = table.rows[table.frame[who].index_of(strangers[0]) or 0]
        notes.append(f"{table.name}, row {row}, column {who!r}: no data matches {listed(strangers, 5)}.")
    ours = frame.filter(pl.col("participant").is_in(list(matches))).with_columns(
        pl.col("participant").replace(matches)
    )
    roster = pl.DataFrame({"participant": list(participants)}, schema={"participant": pl.String})
    return roster.join(ours, on="participant", how="left", maintain_order="left")
