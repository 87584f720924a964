"""Columns that say who a person is, and finding the same participant in two files."""

import re
from collections.abc import Callable, Iterable, Sequence

import polars as pl

from wearfair.data.values import id_key, loose_key, name_key, words_of

SYNTHETIC_PREFIX = "synthetic-"
"""Of the generated cohort's ids, so that any file made from it bears the mark."""
WHO = " Who: "
"""Participants' ids stand last in a note, after this. The terminal shows them, and a report does not."""
PERSON = (
    r"participante?|partecipante|subject|subj|sub|patient|paciente|paziente|person|persona|user|usuario|"
    r"speaker|respondent|volunteer|proband|teilnehmer|versuchsperson|sujet|sujeto|soggetto|deelnemer"
)
_NUMBER = r"(full)?id|identifier|code|no|nr|num|number|nummer|name"
_PERSON_COLUMN = re.compile(rf"({PERSON})({_NUMBER})?|id({PERSON})|(p|u|pt|pat|vp|usubj)id|seqn")
ID_COLUMNS = (
    *("participant", "participant_id", "subject", "subject_id", "patient", "patient_id"),
    *("speaker", "user", "user_id", "id", "pid", "record_id"),
)
"""The commonest, by which a header is found under its titles. Of several in one table, the first counts."""

_NAME_OR_ADDRESS = re.compile(
    rf"({PERSON}|recipient|first|last|full|given|family|middle|sur|nick|vor|nach)*(name|naam|initials)"
    r"(first|last|full|given|family|middle)?|(pr[eé])?nom|nombre|apellidos?|(cog)?nome|"
    r"(ip|home|street|postal)?add?resse?|dob|dateofbirth|birth(date|day)|geburts(datum|tag)|mrn|ssn|"
    r"(location)?(latitude|longitude)"
)
_CONTACT = r"\S@\S+\.\w|^\+?(\d[ ()./-]{0,2}){9,}$"  # an email address or a phone number
_FEWEST = 5  # values, below which it says nothing that they all differ


def person_columns(header: Iterable[str]) -> list[str]:
    """The columns whose names say that they tell people apart, the likeliest first."""
    order = [name_key(name) for name in ID_COLUMNS[: ID_COLUMNS.index("id")]]
    keys = {name: "".join(words_of(name)) for name in header}
    named = [name for name, key in keys.items() if _PERSON_COLUMN.fullmatch(key)]
    named.sort(
        key=lambda name: (
            order.index(keys[name]) if keys[name] in order else len(order) + ("name" in keys[name])
        )
    )
    return [*named, *(name for name, key in keys.items() if key == "id")]


def columns_of_people(header: Sequence[str]) -> list[str]:
    """In a table about people, the column may have a vaguer name."""
    vague = [name for name in header[:1] if name_key(name) in ("code", "info", "number")]
    return [*person_columns(header), *(n for n in header if name_key(n) in ("recordid", "studyid")), *vague]


def column_with(frame: pl.DataFrame, participants: Sequence[str]) -> str | None:
    """The first column that holds most of these ids."""
    for column in frame:
        if len(match_ids(column.drop_nulls().unique(), participants)) > len(participants) / 2:
            return column.name
    return None


def is_personal(column: pl.Series) -> bool:
    """Whether a column holds names, addresses or the like, by its name or by what it holds."""
    text = column.drop_nulls().head(1000) if column.dtype == pl.String else pl.Series(dtype=pl.String)
    text = text.filter(~text.str.contains(r"^-?\d*[.,]\d+$"))
    return bool(_NAME_OR_ADDRESS.fullmatch("".join(words_of(column.name)))) or (
        text.str.contains(_CONTACT).sum() > len(text) / 2
    )


def singles_out(column: pl.Series) -> bool:
    """Whether nearly everyone has a text, or a long serial number, of their own. A row is a person."""
    known = column.drop_nulls()
    serial = known.dtype == pl.String or ((known % 1 == 0) & (known >= 1_000_000)).all()
    return serial and len(known) >= _FEWEST and known.n_unique() > 0.8 * len(known)


def match_ids(ids: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Pair `ids` with `known` ones: equal, or else alike but for case or leading zeros where only one is."""
    left, right = set(ids), set(known)
    matches = {name: name for name in left & right}
    for key in (id_key, loose_key):
        ours, theirs = _only(left - matches.keys(), key), _only(right - set(matches.values()), key)
        matches.update({name: theirs[shared] for shared, name in ours.items() if shared in theirs})
    return matches


def _only(names: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return {shared: group[0] for shared, group in groups.items() if len(group) == 1}


def without_ids(note: str) -> str:
    return note.partition(WHO)[0]
