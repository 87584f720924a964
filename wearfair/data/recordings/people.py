"""Who a recording belongs to. People are never pooled: where that is unclear, a message asks."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.archives import first_bytes
from wearfair.data.ids import PERSON
from wearfair.data.recordings.files import File, stem, unzipped
from wearfair.data.recordings.recipe import HOUR
from wearfair.data.tables import Table
from wearfair.data.values import as_text, listed, loose_key, words_of
from wearfair.errors import UserError

_CODE = rf"(?:{PERSON}|control|condition|case|id|pt|vp|p|s)[-_ ]?\d+"
_CODE_IN_NAME = re.compile(rf"(?<![^\W_]){_CODE}", re.IGNORECASE)
_GROUP = re.compile(
    rf"(raw|.*[-_ ])?(data|dataset|raw|csvs?|files|recordings|exports?|train|test|({PERSON}|control|case)s?)",
    re.IGNORECASE,
)
_PACKAGING = re.compile(
    r"takeout|fitbit|google health|myfitbitdata|global export data|physical activity|sleep( score)?|stress.*|"
    r"heart rate variability|oxygen saturation.*|temperature|your profile|personal & account|"
    r"apple_health_export",
    re.IGNORECASE,
)
_DATED_EXPORT = re.compile(r"(clarity_export_.+?|.+_gl\w+?)_\d{1,4}-\d\d?-\d{1,4}.*", re.IGNORECASE)
_NOT_A_NAME = re.compile(rf".|\D?\d+|{_CODE}|{PERSON}|dexcom|clarity|libre(view)?|glucose|cgm|export|data")
_TELLS_APART = re.compile(r".*\b(uu)?id|code|name|who|nr|no|number|serial( number)?")
_NOT_A_PERSON = re.compile(
    r"activity|class|label|state|stage|phase|condition|session|trial|task|event|type|sensor|transmitter|"
    r"meal|week|weekday|month|day"
)


class People:
    def __init__(self, only: str | None, notes: list[str]) -> None:
        self._only, self._notes = only, notes
        self._spellings: dict[str, str] = {}
        self._numbered: dict[str, str] = {}
        self._anonymous: dict[str, str] = {}
        self._first: dict[str, File] = {}

    def of_rows(self, table: Table, file: File, columns: Sequence[str], *, private: bool) -> pl.Series:
        """Each row's participant, from the `columns` that tell people apart, or else from the file's path."""
        if self._only and len(columns) == 1 and table.frame[columns[0]].n_unique() > 1:
            raise UserError(f"{table.name} holds more than one person in column {columns[0]!r}.")
        if self._only or "participant" in file.fields or not columns:
            name = self.of_file(file, private=private)
            return pl.repeat(name, table.frame.height, dtype=pl.String, eager=True).rename("participant")
        if len(columns) > 1:
            keys = table.frame.select(
                pl.concat_str(pl.col(columns).fill_null(""), separator="\t")
            ).to_series()
            for key in keys.unique(maintain_order=True):
                self._numbered.setdefault(key, f"p{len(self._numbered) + 1:02}")
            return keys.replace(self._numbered).rename("participant")
        table.filled(columns[0])
        table = table.unified(columns[0], ids=True)
        self._notes += table.notes
        ids = table.frame[columns[0]].rename("participant")
        spelled = {name: self._spellings.setdefault(loose_key(name), name) for name in ids.unique()}
        if changed := {name: first for name, first in spelled.items() if name != first}:
            self._notes.append(
                f"In {table.name}, read the ids {listed(changed, 3)} as {listed(changed.values(), 3)}."
            )
        return ids.replace(changed) if changed else ids

    def of_file(self, file: File, *, private: bool = False, name: str | None = None) -> str:
        """By the pattern, else the top folder, else the file's `name`, which may be too `private` to show."""
        if given := self._only or file.fields.get("participant"):
            return given
        if file.folders:
            return self._of_folder(file)
        name = name or stem(file.path)
        if private and not all(map(_NOT_A_NAME.fullmatch, words_of(name))):
            self._notes.append(
                "Made up the ids, since such a file is named for its patient. To choose them, put each "
                "person's files in a folder named for their id, or give --pattern '{participant}.csv'."
            )
            digest = hashlib.sha256(first_bytes(file.path, 1 << 20)).hexdigest()
            return self._anonymous.setdefault(_DATED_EXPORT.sub(r"\1", name), f"p{digest[:8]}")
        self._notes.append(
            "Took each name of a file as a participant. --pattern or a column can say otherwise."
        )
        return name

    def of_export(self, file: File) -> str:
        """For the files of an account's export, whose own folders say nothing of whose it is."""
        folders = file.folders
        named = [
            name
            for above, name in zip([file.source.name, *folders], folders, strict=False)
            if not _PACKAGING.fullmatch(name) and unzipped(above).lower() != "myfitbitdata"
        ]
        source = file.source.resolve()
        name = next(iter(named), source.name if source.is_dir() else source.stem)
        # A large Takeout comes in numbered parts.
        return self._only or file.fields.get("participant") or re.sub(r"^(takeout-\w+)(-\d+)+$", r"\1", name)

    def _of_folder(self, file: File) -> str:
        top = file.folders[0]
        first = self._first.setdefault(top, file)
        if first.path != file.path and not _CODE_IN_NAME.search(top):
            ours, theirs = (_CODE_IN_NAME.findall(each.inside.as_posix()) for each in (first, file))
            if ours != theirs or _GROUP.fullmatch(top):
                raise unclear_owner(first, file)
        self._notes.append("Took each top folder as a participant. --pattern or a column can say otherwise.")
        return top


def unclear_owner(first: File, second: File, one_person: str = "") -> UserError:
    parts = second.inside.parts
    differs = next((n for n, (a, b) in enumerate(zip(first.inside.parts, parts, strict=False)) if a != b), 0)

    def pattern(place: int) -> str:
        suffix = parts[place].removeprefix(stem(second.path)) if place == len(parts) - 1 else ""
        return "/".join(["{participant}" + suffix, *"*" * (len(parts) - place - 1)])

    one_person = one_person or f"give --pattern '{pattern(0)}'"
    return UserError(
        f"It is unclear whether {first.path} and {second.path} are one person's. If two people's, "
        f"give --pattern '{pattern(differs)}'. If they are one person's, {one_person}."
    )


def refuse_hidden_people(table: Table, times: NDArray[np.int64] | None) -> None:
    """For a table that is taken to be one person's: is there a column that tells several apart?"""
    columns = table.frame.drop("participant", "label", "time", strict=False)
    for column in columns if columns.width > 1 else ():
        if _tells_people_apart(column, times):
            raise UserError(
                f"{table.name} may hold several people: column {column.name!r} has "
                f"{listed(as_text(column.unique(maintain_order=True)), 3)}. If it tells people apart, give "
                f"--participant-column '{column.name}'. If all the rows are one person's, give --drop "
                f"'{column.name}', or make it the --label."
            )


def refuse_numbered_rows(table: Table, times: NDArray[np.int64], column: str) -> None:
    rows, people = table.frame.height, table.frame["participant"].n_unique()
    if 2 < rows < 2 * people and len(np.unique(times)) > rows / 2:
        raise UserError(
            f"By column {column!r}, nearly every row of {table.name} is another person. If that is so, give "
            f"--participant-column '{column}'. If it only numbers one person's rows, give --drop '{column}'."
        )


def _tells_people_apart(column: pl.Series, times: NDArray[np.int64] | None) -> bool:
    words, is_text = words_of(column.name), column.dtype == pl.String
    if column.has_nulls() or any(map(_NOT_A_PERSON.fullmatch, words)):
        return False
    if not is_text and (column.head(1000) % 1 != 0).any():
        return False
    if not 2 <= (count := column.n_unique()) <= len(column) / 2:
        return False
    if _TELLS_APART.fullmatch(" ".join(words)) or (
        is_text and column.unique().str.contains(f"(?i)^{_CODE}$").all()
    ):
        return True
    if times is None:
        return False
    changes = np.diff(column.rle_id().to_numpy()) > 0
    steps = np.diff(times)
    if changes.sum() == count - 1:  # one after another, each starting over or after a pause
        between, usual = (steps * np.sign(np.median(steps)))[changes], np.median(np.abs(steps))
        clocks_went_back = np.abs(between - usual + HOUR) <= usual / 2
        return bool((((between < 0) & ~clocks_went_back) | (between > 10 * usual)).all())
    pairs = pl.DataFrame({"time": times, "value": column})
    most = pairs["time"].unique_counts().to_numpy().max() if (steps <= 0).any() else 1
    return bool(1 < most <= count <= 2 * most and not pairs.is_duplicated().any())
