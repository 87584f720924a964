"""Labels: cut from a score, and joined to windows from a file of intervals or dates."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.ids import ID_COLUMNS, loose_key, match_ids
from wearfair.data.recordings.clock import Micros, to_clock, unix_unit
from wearfair.data.recordings.recipe import DAY, SECOND, Recipe
from wearfair.data.tables import Table, read_table
from wearfair.data.times import parse_days
from wearfair.data.values import NumberReader, listed, refuse_first, value_key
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
    """A file of labels, each for an interval, a day, or the moment at which it was asked."""

    def __init__(self, path: Path, recipe: Recipe, notes: list[str], participant: str | None = None) -> None:
        label = recipe.label or "label"
        roles = [*recipe.participant_column, *ID_COLUMNS, *_STARTS, *_ENDS, *_DATES, "recording"]
        table = read_table(path, required=[label], optional=roles, others=lambda _: False)
        notes += table.notes
        who, self._start, self._end, date = (
            next((name for name in names if name in table.frame), "")
            for names in ((*recipe.participant_column, *ID_COLUMNS), _STARTS, _ENDS, _DATES)
        )
        if not (self._start and self._end):
            self._start, self._end = date, ""
        if not self._start:
            raise UserError(f"{path} needs the columns 'start' and 'end', or the column 'date'.")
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
                raise self._table.error(rows[backwards][0], self._end, "it is before the start")
        elif dates:
            last = first + DAY
        else:
            index = np.maximum(np.searchsorted(ends, first, side="right") - 1, 0)
            known &= (first >= ends[index]) & (first - ends[index] < ends[index] - starts[index])
            first, last = starts[index], ends[index]
            self.longest = max(self.longest, 2 * int((last - first).max(initial=0)))
        return self._join(rows[known], first[known], last[known], starts, ends)

    def of_days(self, participant: str, days: Micros) -> pl.Series:
        """Each day's label. Clock times in the file only say which day is meant."""
        rows = self._rows_of(Recording(participant, "", 0, dated=True, zoned=False))
        first, last = (self._days(name)[rows] for name in (self._start, self._end or self._start))
        return self._join(rows, first, last + DAY, days, days + DAY)

    def finish(self) -> None:
        """Say which labels met no window, and refuse a file none of whose labels did."""
        idle = np.flatnonzero(~self._used & self._classes.is_not_null().to_numpy())
        if not len(idle):
            return
        who = f" for {self._owners[int(idle[0])]!r}" if self._who else ""
        problem = f"the label{who} covers no whole window of any recording"
        if not self._used.any():
            advice = "and nor does any other. Check that ids, dates and time zones agree with the recordings"
            raise self._table.error(idle[0], self._start, f"{problem}, {advice}")
        rows = ", ".join(map(str, self._table.rows[idle[:5]])) + (", ..." if len(idle) > 5 else "")
        self._notes.append(f"{len(idle):,} labels in {self._table.name} cover no whole window (rows {rows}).")

    def _rows_of(self, recording: Recording) -> NDArray[np.int64]:
        name = recording.participant
        owners = [owner for owner in self._patterns if fnmatchcase(name.lower(), owner.lower())]
        owners += match_ids([name], self._alike.get(loose_key(name), ())).values()
        rows = np.sort(np.concatenate([np.arange(0), *(self._rows[owner] for owner in owners)]))
        if "recording" in self._table.frame and recording.name:
            path = Path(recording.name)
            fits = self._table.frame["recording"].gather(rows).is_in([str(path), path.name, path.stem])
            rows = rows[fits.fill_null(True).to_numpy()]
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
            self._notes.append(
                f"{recording.name} has {len(anchors) - 1} tags, so no label there uses a later one."
            )
        relative = anchors[np.where(known, tag, 0)] + bounds["offset"].to_numpy()
        return np.where(absolute, bounds["at"].fill_null(0).to_numpy(), relative), known

    def _join(
        self, rows: NDArray[np.int64], first: Micros, last: Micros, starts: Micros, ends: Micros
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
                    pair = listed(self._classes.gather([clash[0], row]))
                    problem = (
                        f"it covers the same time as row {self._table.rows[clash[0]]}, but they say {pair}"
                    )
                    raise self._table.error(row, self._label, f"{problem}. Keep one")
                source[begin:stop], self._used[row] = row, True
        return self._classes.gather(pl.Series(source).set(pl.Series(source < 0), None)).rename("label")
