"""The attributes table: one row for each participant, used only to evaluate."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from wearfair.data.ids import WHO, column_with, columns_of_people, is_personal, match_ids, singles_out
from wearfair.data.missing_codes import without_codes
from wearfair.data.tables import Source, Table, read_table
from wearfair.data.values import NumberReader, as_text, id_key, listed, name_key, words_of
from wearfair.errors import UserError

_DEMOGRAPHIC = re.compile(
    r"(age|sex|gender|race|ethnicity|bmi|height|weight)([\W_]+(years|yrs|group|cm|kg|m)\W*)?"
)
_SURVEY_TOOLS = {  # a column that REDCap or Qualtrics always adds, and all that it adds
    r"recordid|redcap.*": r"redcap.*|.*(complete|timestamp)",
    r"responseid": r"(start|end|recorded)date|status|progress|duration\(inseconds\)|finished|responseid|"
    r"recipient.*|externalreference|distributionchannel|userlanguage",
}
_CATEGORY = re.compile(
    r"race|raza|ethn\w*|etnia|ridreth\d|gender|site|cent(er|re)|clinic|country|region|language|religion|"
    r"marital|occupation|employment|education|diagnosis|device|arm|group|type|status|category|code"
)
_AMOUNT = re.compile(r"age|years?|months?|weeks?|days?|hours?|score|total|count|number|n|num")
_MOST_CODES = 12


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
    if added := _added_by_survey_tool(table.frame.columns, names):
        said.append(f"Left out the survey tool's own columns of {table.name}: {listed(added, 5)}.")
    private = [name for name in names if name not in added and _identifies(table.frame, who, name)]
    if private:
        said.append(f"Left out the columns of {table.name} that identify people: {listed(private)}.")
    names = [name for name in names if name not in (*added, *private)]
    if not names:
        besides = f" besides {listed(private)}, which identify people" if private else ""
        raise UserError(
            f"{table.name} has no attributes{besides}. Add a column for each, such as sex or age."
        )
    table = replace(table, notes=())
    for name in names:
        if table.frame[name].cast(pl.Float64, strict=False).count() < table.frame[name].count():
            table = table.unified(name)
    said += table.notes
    typed = without_codes(pl.DataFrame([_typed(table, name, said) for name in names]), said)
    frame = pl.DataFrame([_spelled_alike(table.frame[who]), *typed])
    frame = one_row_each(frame, table)
    if coded := [column for column in frame if _is_coded(column)]:
        said.append(f"Read the numbers in {listed(column.name for column in coded)} as codes for categories.")
        frame = frame.with_columns(map(as_text, coded))
    if participants is not None:
        frame = _aligned(frame, table, who, participants, said)
    if notes is not None:
        notes += said
    return frame


def attribute_columns(source: Source, participant_column: str = "participant") -> list[str]:
    """The names that can't be features: all but the id's, even those that `read_attributes` leaves out."""
    table = read_table(source, optional=[participant_column, "participant"])
    who = _id_column(table, participant_column, None, [])
    return [name for name in table.frame.columns if name != who]


def _id_column(table: Table, asked: str, participants: Sequence[str] | None, notes: list[str]) -> str:
    """The column that says who a row is about, in a table of people."""
    for name in (asked, "participant"):
        if name in table.frame:
            return name
    header = table.frame.columns
    if asked == "participant":
        named = columns_of_people(header)
        matching = column_with(table.frame.select(named or header[:1]), participants or ())
        if who := matching or next(iter(named), None):
            notes.append(f"Took column {who!r} of {table.name} as the participant.")
            return who
    raise UserError(
        f"{table.name} has no column {asked!r}. Its columns are {listed(header, 20)}. "
        "Give the one that identifies people that name."
    )


def _spelled_alike(ids: pl.Series) -> pl.Series:
    """Here 1 and 01 stay apart, since each has a row of its own."""
    first: dict[str, str] = {}
    spelled = [first.setdefault(id_key(name), re.sub(r"^(\d+)[.,]0$", r"\1", name)) for name in ids]
    return pl.Series("participant", spelled, pl.String)


def _added_by_survey_tool(header: Sequence[str], names: Sequence[str]) -> list[str]:
    added = [
        own for sign, own in _SURVEY_TOOLS.items() if any(re.fullmatch(sign, name_key(n)) for n in header)
    ]
    return [name for name in names if any(re.fullmatch(own, name_key(name)) for own in added)]


def _identifies(frame: pl.DataFrame, who: str, name: str) -> bool:
    text = frame.select(pl.selectors.by_name(who, name)).unique()[name]
    numbers = NumberReader().read([text], strict=False)[0]
    measured = numbers.count() > text.count() / 2 and not text.str.contains(r"^0\d{3}").any()
    return is_personal(text) or (not looks_demographic(name) and singles_out(numbers if measured else text))


def _is_coded(column: pl.Series) -> bool:
    """Whether whole numbers stand for categories. Up to five are never cut, so they may stay numbers."""
    if column.dtype != pl.Float64:
        return False
    codes, words = column.drop_nulls().unique().to_numpy(), words_of(column.name)
    if len(codes) <= 5 or (codes % 1).any() or any(map(_AMOUNT.fullmatch, words[-1:])):
        return False
    if any(map(_CATEGORY.fullmatch, words)) and len(codes) <= column.count() / 2:
        return True
    return bool(0 <= codes.min() <= 1 and codes.max() <= _MOST_CODES)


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
        notes.append(
            f"{table.name} has no row for {len(absent):,} of the participants, whose attributes are unknown."
            f"{WHO}{listed(absent, 5)}."
        )
    if strangers := [name for name in ids if name not in matches]:
        row = table.rows[table.frame[who].index_of(strangers[0]) or 0]
        notes.append(
            f"{table.name}, row {row}, column {who!r}: no data matches {len(strangers):,} of its ids."
            f"{WHO}{listed(strangers, 5)}."
        )
    ours = frame.filter(pl.col("participant").is_in(list(matches))).with_columns(
        pl.col("participant").replace(matches)
    )
    roster = pl.DataFrame({"participant": list(participants)}, schema={"participant": pl.String})
    return roster.join(ours, on="participant", how="left", maintain_order="left")
