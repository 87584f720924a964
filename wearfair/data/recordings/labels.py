"""Labels: cut from a score, and joined to windows from a file of intervals or dates."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.ids import ID_COLUMNS, columns_of_people, match_ids, person_columns
from wearfair.data.missing_codes import without_codes
from wearfair.data.recordings.clock import Micros, to_clock, unix_unit
from wearfair.data.recordings.columns import time_columns
from wearfair.data.recordings.recipe import DAY, SECOND, Recipe
from wearfair.data.tables import Request, Table, column_names, open_sheet, read_sheet
from wearfair.data.times import parse_days
from wearfair.data.values import NumberReader, listed, loose_key, name_key, refuse_first, value_key
from wearfair.errors import UserError

_STARTS = ("start", "start_time", "start_date", "begin", "from", "onset")
_ENDS = ("end", "end_time", "end_date", "stop", "to", "offset")
_DATES = ("date", "day", "timestamp", "datetime", "time")
_TAG = r"(?i)^tag\s*(\d+)\s*(?:([-+])\s*(\d+\.?\d*)\s*s?)?$"


def classify(table: Table, column: str, recipe: Recipe, notes: list[str] | None = None) -> pl.Series:
    """A column as class names: itself, or the band that each number is in. A threshold starts its band."""
    table = replace(table, notes=()).unified(column)
    if notes is not None:
        notes += table.notes
    text = table.frame[column]
    ignored = {value_key(value) for value in recipe.ignore_label}
    text = text.set(
        text.is_in([value for value in text.drop_nulls().unique() if value_key(value) in ignored]), None
    )
    if not recipe.thresholds:
        return text
    cuts = [f"{cut:g}" for cut in recipe.thresholds]
    names = recipe.classes or [f"below_{cuts[0]}", *map("_to_".join, pairwise(cuts)), f"{cuts[-1]}_or_more"]
    scores = replace(table, frame=text.to_frame()).numbers(column)
    scores = without_codes(scores.to_frame(), [] if notes is None else notes).to_series()
    bands = np.searchsorted(recipe.thresholds, scores.to_numpy(), side="right")
    classes = pl.Series(column, [None if name in ("", "-") else name for name in names], pl.String)
    return classes.gather(bands).set(scores.is_null(), None)


@dataclass(frozen=True)
class Recording:
    """What a label's start and end can refer to."""

    participant: str
    name: str
    origin: int  # its first sample's time
    dated: bool  # whether its times count from 1970
    zoned: bool  # whether they are known to be UTC
    tags: Micros | None = None  # button presses


class Labels:
    """A file of labels, each for an interval, a day, the moment at which it was asked, or a whole person."""

    def __init__(self, path: Path, recipe: Recipe, notes: list[str], participant: str | None = None) -> None:
        label = recipe.label or "label"
        roles = [*recipe.participant_column, *_STARTS, *_ENDS, *_DATES, "recording"]
        with open_sheet(path, [label, *roles, *ID_COLUMNS]) as sheet:
            header = column_names(sheet)
            first = [name for name in header if name_key(name) != name_key(label)][:1]
            others = {*person_columns(header), *time_columns(header), *first}
            table = read_sheet(sheet, Request([label], roles, others=others.__contains__))
        notes += table.notes
        names = [name for name in table.frame.columns if name != label]
        who, self._start, self._end, date = (
            next((name for name in wanted if name in names), "")
            for wanted in (
                (*recipe.participant_column, *columns_of_people(names)),
                _STARTS,
                _ENDS,
                (*_DATES, *time_columns(names)),
            )
        )
        if not (self._start and self._end):
            self._start, self._end = date, ""
        self.timed = bool(self._start)
        unknown = [name for name in names if name not in (*roles, date)]
        if not who and not self.timed:
            if not unknown:
                raise UserError(f"{path} needs a column 'participant', or 'start' and 'end', or 'date'.")
            who = unknown[0]
        self._possible_ids = table.frame[unknown[0]].drop_nulls().unique() if unknown and not who else None
        table = table.unified(who, ids=True) if who else table
        self._table, self._recipe, self._notes = table, recipe, notes
        self._classes = classify(table, label, recipe, notes)
        self._codes = self._classes.rank("dense").fill_null(0).to_numpy()
        self._label, self._who = label, who
        shared = not who or (participant and table.frame[who].n_unique() == 1)
        self._owners = pl.Series(["*"] * table.frame.height, dtype=pl.String) if shared else table.filled(who)
        if date and self._end and table.frame[self._start].str.contains(r"^\d\d?:\d\d").all():
            day = table.frame[date].str.replace(r"[ T]00:00:00$", "") + " "
            joined = [(day + table.frame[name]).rename(name) for name in (self._start, self._end)]
            self._table = replace(table, frame=table.frame.with_columns(joined))
        groups = pl.DataFrame({"who": self._owners}).with_row_index().filter(self._classes.is_not_null())
        self._rows = {name: np.array(rows) for name, rows in groups.group_by("who").agg("index").iter_rows()}
        self._patterns = [owner for owner in self._rows if "*" in owner]
        self._alike: dict[str, list[str]] = {}
        for owner in self._rows:
            self._alike.setdefault(loose_key(owner), []).append(owner)
        self._used = np.zeros(table.frame.height, bool)
        self._bounds: dict[tuple[str, bool], pl.DataFrame] = {}
        self._seen: dict[str, bool] = {}  # each participant, and whether the file has them
        self._troubles: list[str] = []  # with tags
        self.longest = 0
        """The most microseconds from the start of a labelled row to the giving of its label."""
        self.intervals = bool(self._end)

    def of_windows(self, recording: Recording, starts: Micros, ends: Micros) -> pl.Series:
        """Each window's label: that of the interval which holds it all, or of a moment just after it."""
        rows = self._rows_of(recording)
        first, known = self._times(self._start, rows, recording)
        dates = all(
            self._column(name, recording.zoned)["day"].all() for name in (self._start, self._end) if name
        )
        if self._end:
            last, end_known = self._times(self._end, rows, recording)
            last, known = last + DAY * dates, known & end_known  # a last day counts in full
            if (backwards := known & (last < first)).any():
                problem = f"it is before the start, in {recording.name}"
                error = self._table.error(rows[backwards][0], self._end, problem)
                if recording.tags is None or not self._table.frame[self._end].str.contains(_TAG).any():
                    raise error
                self._troubles.append(f"{error} That label is not used there.")
                known &= ~backwards
        elif dates:
            last = first + DAY
        else:
            index = np.maximum(np.searchsorted(ends, first, side="right") - 1, 0)
            known &= (first >= ends[index]) & (first - ends[index] < ends[index] - starts[index])
            first, last = starts[index], ends[index]
            self.longest = max(self.longest, 2 * int((last - first).max(initial=0)))
        return self._join(rows[known], first[known], last[known], starts, ends, recording.participant)

    def of_days(self, participant: str, days: Micros) -> pl.Series:
        """Each day's label. Clock times in the file only say which day is meant."""
        rows = self._rows_of(Recording(participant, "", 0, dated=True, zoned=False))
        first, last = (self._days(name)[rows] for name in (self._start, self._end or self._start))
        return self._join(rows, first, last + DAY, days, days + DAY, participant)

    def of_people(self, participants: pl.Series) -> pl.Series:
        """Each row's label, from a file with no times."""
        table, labels = self._table, {}
        for name in participants.unique().sort():
            rows = self._rows_of(Recording(name, "", 0, dated=False, zoned=False))
            if len(other := rows[self._codes[rows] != self._codes[rows[:1]]] if len(rows) else rows):
                problem = f"{name!r} has another label in row {table.rows[rows[0]]}"
                advice = "Keep one for each person, or add a column 'date', or 'start' and 'end'"
                raise table.error(other[0], self._label, f"{problem}. {advice}")
            labels[name] = self._classes[int(rows[0])] if len(rows) else None
        if not any(labels.values()):
            raise UserError(
                f"{table.name} has no label for {listed(labels, 3)}: its column {self._who!r} holds "
                f"{listed(self._owners, 3)}. Give it a column 'participant' with the ids of the recordings, "
                "or the columns 'start' and 'end', or 'date'."
            )
        self._notes.append(f"{table.name} has no dates, so each label holds for all of a person's rows.")
        if unlabelled := [name for name, label in labels.items() if label is None]:
            self._notes.append(f"{table.name} has no label for {listed(unlabelled, 5)}.")
        return participants.replace_strict(labels, return_dtype=pl.String).rename("label")

    def finish(self) -> None:
        """Say which labels met no window, and refuse a file none of whose labels did."""
        self._notes += self._troubles
        idle = np.flatnonzero(~self._used & self._classes.is_not_null().to_numpy())
        if not len(idle):
            return
        who = f" for {self._owners[int(idle[0])]!r}" if self._who else ""
        problem = f"the label{who} covers no whole window of any recording"
        if not self._used.any():
            raise self._table.error(
                idle[0], self._start, f"{problem}, and nor does any other. {self._cause()}"
            )
        rows = ", ".join(map(str, self._table.rows[idle[:5]])) + (", ..." if len(idle) > 5 else "")
        self._notes.append(f"{len(idle):,} labels in {self._table.name} cover no whole window (rows {rows}).")

    def _cause(self) -> str:
        """Why no label was used."""
        if self._troubles:
            return self._troubles[0].removesuffix(".")
        if not any(self._seen.values()):
            return f"The recordings are of {listed(self._seen, 3)}: use the same ids in both"
        return (
            "Check that it outlasts a window, and that its dates and time zone are the recordings'. If each "
            "label holds for all of a person's rows, delete the dates"
        )

    def _rows_of(self, recording: Recording) -> NDArray[np.int64]:
        name = recording.participant
        if self._possible_ids is not None and match_ids([name], self._possible_ids):
            raise UserError(
                f"Column {self._possible_ids.name!r} of {self._table.name} holds {name!r}. If it says whose "
                "each label is, name it 'participant'. If the labels are everyone's, delete it."
            )
        owners = [owner for owner in self._patterns if fnmatchcase(name.lower(), owner.lower())]
        owners += match_ids([name], self._alike.get(loose_key(name), ())).values()
        rows = np.sort(np.concatenate([np.arange(0), *(self._rows[owner] for owner in owners)]))
        if "recording" in self._table.frame and recording.name:
            path = Path(recording.name)
            fits = self._table.frame["recording"].gather(rows).is_in([str(path), path.name, path.stem])
            rows = rows[fits.fill_null(True).to_numpy()]
        self._seen[name] = bool(owners)
        return rows

    def _days(self, column: str) -> Micros:
        if (column, False) not in self._bounds:
            with self._table.located():
                days = parse_days(self._needed(column), self._recipe.date_order)
            self._bounds[column, False] = days.to_physical().fill_null(0).to_frame()
        return self._bounds[column, False].to_series().to_numpy()

    def _needed(self, column: str) -> pl.Series:
        text = self._table.frame[column]
        blank = text.is_null() & self._classes.is_not_null()
        refuse_first(blank, text.fill_null(""), "is empty, but the row has a label. Say when it holds")
        return text

    def _column(self, column: str, zoned: bool) -> pl.DataFrame:
        """Each cell as a time `at` on the recording's clock, or an `offset` from a tag or the start."""
        if (column, zoned) not in self._bounds:
            with self._table.located():
                text = self._needed(column)
                tag, sign, seconds = text.str.extract_groups(_TAG).struct.unnest()
                times = replace(self._table, frame=text.set(tag.is_not_null(), None).to_frame()).times(
                    column, self._recipe.date_order
                )
            offset = NumberReader().read([sign + seconds])[0].fill_null(0)
            at = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
            day = False
            if times.dtype == pl.Float64 and (unit := unix_unit(times)):
                times = (times * unit).round().cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
            if times.dtype == pl.Float64:
                offset = times.fill_null(offset)
            else:
                day = times.dtype == pl.Datetime("us") and bool((times.to_physical() % DAY == 0).all())
                at = to_clock(times, zoned, self._recipe.timezone, self._table.name, days=day)
            self._bounds[column, zoned] = pl.DataFrame(
                {
                    "at": at,
                    "tag": tag.cast(pl.Int64).fill_null(0),
                    "offset": (offset * SECOND).round().cast(pl.Int64),
                }
            ).with_columns(day=day)
        return self._bounds[column, zoned]

    def _times(
        self, column: str, rows: NDArray[np.int64], recording: Recording
    ) -> tuple[Micros, NDArray[np.bool_]]:
        """The rows' times on the recording's clock, and which of them it has."""
        bounds = self._column(column, recording.zoned)[rows]
        tag, absolute = bounds["tag"].to_numpy(), bounds["at"].is_not_null().to_numpy()
        if absolute.any() and not recording.dated:
            problem = f"it is a date, but {recording.name} has none. Give seconds from the recording's start"
            raise self._table.error(rows[absolute][0], column, problem)
        anchors = np.concatenate(
            [[recording.origin], () if recording.tags is None else recording.tags]
        ).astype(np.int64)
        known = tag < len(anchors)
        if not known.all():
            self._troubles.append(
                f"{recording.name} has no tags.csv with presses in order, so no label there uses a tag."
                if recording.tags is None
                else f"{recording.name} has {len(anchors) - 1} tags, so no label there uses a later one."
            )
        relative = anchors[np.where(known, tag, 0)] + bounds["offset"].to_numpy()
        return np.where(absolute, bounds["at"].fill_null(0).to_numpy(), relative), known

    def _join(
        self, rows: NDArray[np.int64], first: Micros, last: Micros, starts: Micros, ends: Micros, who: str
    ) -> pl.Series:
        source = np.full(len(starts), -1)
        self.longest = max(self.longest, int((last - first).max(initial=0)))
        codes = self._codes
        spans = zip(
            rows, np.searchsorted(starts, first), np.searchsorted(ends, last, side="right"), strict=True
        )
        for row, begin, stop in spans:
            if begin < stop:
                earlier = source[begin:stop]
                if len(clash := earlier[(earlier >= 0) & (codes[earlier] != codes[row])]):
                    other = self._table.rows[clash[0]]
                    pair = listed(self._classes.gather([clash[0], row]))
                    problem = f"it covers the same time as row {other} for {who!r}, but they say {pair}"
                    raise self._table.error(row, self._label, f"{problem}. Keep one")
                source[begin:stop], self._used[row] = row, True
        return self._classes.gather(pl.Series(source).set(pl.Series(source < 0), None)).rename("label")
