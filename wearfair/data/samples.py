"""The samples table: whose row it is, its label, when it was taken, and its features."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data import limits
from wearfair.data.attributes import looks_demographic
from wearfair.data.categories import columns_of, is_dates, with_found_levels, with_given_levels
from wearfair.data.ids import match_ids, person_columns
from wearfair.data.memory import out_of_memory_as_message
from wearfair.data.missing_codes import Codes, find_codes
from wearfair.data.tables import Source, Table, read_table
from wearfair.data.values import NumberReader, listed, name_key, refuse_first, value_key, words_of
from wearfair.errors import UserError


@dataclass(frozen=True)
class Columns:
    """The names of the columns that are not features."""

    participant: str = "participant"
    label: str = "label"
    time: str = "time"


_USUAL = Columns()

Chooser = Callable[[list[str]], Collection[str]]
"""Some of the participants, given them all in order."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows in the order of the input."""

    participants: tuple[str, ...]  # sorted
    features: tuple[str, ...]
    classes: tuple[str, ...]  # sorted whatever their case, unless they were given
    x: NDArray[np.float64]  # [rows, features], NaN where missing
    y: NDArray[np.int64]  # [rows], index into `classes`, -1 without a label
    owner: NDArray[np.int64]  # [rows], index into `participants`
    order: NDArray[np.int64]  # [rows], the row indices by owner and then by time
    row: NDArray[np.int64]  # [rows], the input's data row from 0; -1 for a row of history
    time: pl.Series | None = None  # as written
    label: pl.Series | None = None
    notes: tuple[str, ...] = ()
    moments: NDArray[np.float64] | None = None  # [rows], the times as numbers
    clocked: bool = False  # whether those are seconds, because the times are dates or readings of a clock
    missing: Codes = field(default_factory=dict)  # the numbers that have been taken for no value

    @property
    def starts(self) -> NDArray[np.int64]:
        """[participants + 1]: where each one's rows begin in `order`."""
        return np.searchsorted(self.owner[self.order], np.arange(len(self.participants) + 1))

    @property
    def places(self) -> NDArray[np.int64]:
        """[rows]: how many of its owner's rows come before each."""
        return np.asarray(self.from_order(np.arange(len(self.order))) - self.starts[self.owner])

    def from_order(self, values: NDArray[Any]) -> NDArray[Any]:
        """`values` of the rows in `order`, put back in the order of the input."""
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def without(self, missing: Codes) -> "Samples":
        """With NaN for these codes. They are found once, in training, since a few rows can't show them."""
        x = self.x.copy() if missing else self.x
        for name, codes in missing.items():
            column = x[:, self.features.index(name)]
            column[np.isin(column, codes)] = np.nan
        return replace(self, x=x, missing=missing)

    def select(self, participants: Iterable[str]) -> "Samples":
        """Only these participants' rows. Names that have no rows are ignored."""
        wanted = set(participants)
        chosen = np.array([name in wanted for name in self.participants], dtype=bool)
        keep = chosen[self.owner]
        return replace(
            self,
            participants=tuple(name for name in self.participants if name in wanted),
            x=self.x[keep],
            y=self.y[keep],
            owner=(np.cumsum(chosen) - 1)[self.owner[keep]],
            order=(np.cumsum(keep) - 1)[self.order[keep[self.order]]],
            row=self.row[keep],
            time=None if self.time is None else self.time.filter(keep),
            label=None if self.label is None else self.label.filter(keep),
            moments=None if self.moments is None else self.moments[keep],
        )


@out_of_memory_as_message()
def read_samples(
    source: Source,
    *,
    columns: Columns = _USUAL,
    exclude: Collection[str] = (),
    features: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
    among: Chooser | None = None,
) -> Samples:
    """Read a table to train on or, given a model's `features`, to predict from.

    For training, every column but `columns` and `exclude` is a feature, and two classes are needed.
    With `features`, other columns are ignored, and labels are only copied unless `classes` are given too.
    Only those whom `among` chooses have rows, or any say in the classes, categories and missing codes.
    """
    return to_samples(read_cells(source, columns, exclude, features, among), columns, features, classes)


def to_samples(
    table: Table,
    columns: Columns,
    features: Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
) -> Samples:
    """The second half of `read_samples`, after `read_cells`."""
    missing: Codes = {}
    if features is None:
        missing = find_codes(table.frame, notes := list[str]())
        table = replace(table, notes=(*table.notes, *notes))
        features = [name for name, dtype in table.frame.schema.items() if dtype == pl.Float64]
        if not features:
            raise UserError(f"{table.name} has no feature columns. Add at least one column of numbers.")
        if odd := [name for name in features if looks_demographic(name) or _is_bookkeeping(name)]:
            note = f"Training sees {listed(odd)}. An attribute, a time or an id should not be a feature."
            table = replace(table, notes=(*table.notes, note))
        table = table.unified(columns.label)
        if classes is None:
            classes = _classes(table, columns.label)
            table = replace(table, notes=(*table.notes, *score_note(table.frame[columns.label])))
    elif classes is not None and columns.label in table.frame:
        table = table.unified(columns.label)
    samples = _assemble(table.frame, moments_of(table, columns), columns, features, table.notes).without(
        missing
    )
    return samples if classes is None else _with_classes(samples, table, columns.label, classes)


def _is_bookkeeping(name: str) -> bool:
    numbering = name_key(name) in ("timestamp", "date", "index", "row") or words_of(name)[-1:] == ["id"]
    return numbering or bool(person_columns([name]))


def read_with_history(
    source: Source,
    history: Source,
    *,
    columns: Columns = _USUAL,
    features: Sequence[str],
    classes: Sequence[str] | None = None,
) -> Samples:
    """Rows to predict from, after the earlier rows in `history`, whose `row` is -1.

    A row of history with the participant and time of an input row is that row, and is left out.
    Labels are only copied, unless `classes` are given.
    """
    now, past = read_cells(source, columns, (), features), read_cells(history, columns, (), features)
    who = columns.participant
    known = past.frame[who].unique().to_list()
    before = past.frame.with_columns(pl.col(who).replace(match_ids(known, now.frame[who].unique().to_list())))
    moments, earlier = moments_of(now, columns), moments_of(past, columns)
    y, past_y = (_labels(table, columns.label, classes) for table in (now, past))
    timed = moments is not None and earlier is not None
    if moments is None or earlier is None:
        moments = pl.concat(
            [_ranks(earlier, before.height), _ranks(moments, now.frame.height) + before.height]
        )
    elif moments.dtype != earlier.dtype:
        raise UserError(
            f"Column {columns.time!r} is written one way in {now.name} and another in {past.name}. "
            "Use numbers in both, dates with a time zone in both, or dates without one in both."
        )
    else:
        fresh = ~pl.DataFrame({"who": before[who], "when": earlier}).to_struct().is_in(
            pl.DataFrame({"who": now.frame[who], "when": moments}).to_struct().implode()
        )
        past_y = past_y[fresh.to_numpy()]
        before, moments = before.filter(fresh), pl.concat([earlier.filter(fresh), moments])
    frame = pl.concat([before, now.frame], how="diagonal", rechunk=False).select(now.frame.columns)
    samples = _assemble(frame, moments, columns, features, (*now.notes, *past.notes))
    return replace(
        samples,
        classes=tuple(classes or ()),
        y=np.concatenate([past_y, y]),
        row=np.maximum(samples.row - before.height, -1),
        moments=samples.moments if timed else None,
    )


def _ranks(moments: pl.Series | None, height: int) -> pl.Series:
    return pl.Series(np.arange(height)) if moments is None else moments.rank("ordinal").cast(pl.Int64) - 1


def read_cells(
    source: Source,
    columns: Columns,
    exclude: Collection[str],
    features: Sequence[str] | None,
    among: Chooser | None = None,
) -> Table:
    roles = [columns.participant, columns.label, columns.time]
    if len({name_key(name) for name in roles}) < len(roles):
        raise UserError(f"The participant, label and time must be three columns, but are {listed(roles)}.")
    never = {name_key(name) for name in exclude}
    categories = columns_of(features or ())
    levels = [feature for names in categories.values() for feature in names]
    plain = [name for name in features or () if name not in levels]
    required = [columns.participant, *([columns.label] if features is None else plain)]
    if columns.time != _USUAL.time:  # it was asked for by name, so file order is not what is meant
        required.append(columns.time)
    table = read_table(
        source,
        required=required,
        optional=[*roles, *categories, *levels],
        numbers=lambda name: name not in roles and (name not in categories or name in plain),
        words=lambda name: features is None and not looks_demographic(name),
        others=lambda name: features is None and name_key(name) not in never,
        file_column=columns.participant,
    )
    if table.frame.is_empty() and features is None:
        raise UserError(f"{table.name} has a header but no rows.")
    table.filled(columns.participant)
    table = table.unified(columns.participant, ids=True)
    if among:
        who = table.frame[columns.participant]
        table = table.where(who.is_in([*among(sorted(who.unique()))]))
    if features is not None:
        return with_given_levels(table, features)
    words = [name for name, dtype in table.frame.schema.items() if dtype == pl.String and name not in roles]
    if columns.time not in table.frame and (dates := [name for name in words if is_dates(table.frame[name])]):
        raise UserError(
            f"{table.name} has dates or times in column {dates[0]!r}. To order the rows by them, give "
            f"--time-column '{dates[0]}'. Otherwise delete the column."
        )
    return with_found_levels(table, words, columns.participant) if words else table


def moments_of(table: Table, columns: Columns) -> pl.Series | None:
    """What orders the rows, if the table has times."""
    name = columns.time
    if name not in table.frame or (times := table.times(name)).null_count() == len(times):
        return None
    table.with_frame(times.to_frame()).filled(name)
    if times.dtype == pl.Float64 and ":" in table.frame[name][0]:
        who = table.frame[columns.participant]
        with table.located():
            overnight = (times.diff() < -12 * 3600) & (who == who.shift())
            refuse_first(
                overnight, table.frame[name], "may be on the next day. Write the date with each time"
            )
    return times


def _assemble(
    frame: pl.DataFrame,
    moments: pl.Series | None,
    columns: Columns,
    features: Sequence[str],
    notes: Sequence[str],
) -> Samples:
    participants = sorted(frame[columns.participant].unique())
    owner = _codes(frame[columns.participant], {name: index for index, name in enumerate(participants)})
    keys: list[NDArray[Any]] = [owner] if moments is None else [moments.to_physical().to_numpy(), owner]
    x = np.empty((frame.height, len(features)))
    numbers, step = frame.select(pl.selectors.by_name(features)), max(1, 1_000_000 // max(1, len(features)))
    for start in range(0, frame.height, step):  # in slices, which fit the processor's cache
        x[start : start + step] = numbers.slice(start, step).to_numpy()
    return Samples(
        participants=tuple(participants),
        features=tuple(features),
        classes=(),
        x=x,
        y=np.full(frame.height, -1),
        owner=owner,
        order=np.lexsort(keys),
        row=np.arange(frame.height),
        time=frame[columns.time].rename("time") if columns.time in frame else None,
        label=frame[columns.label].rename("label") if columns.label in frame else None,
        notes=tuple(notes),
        moments=None if moments is None else as_numbers(moments),
        clocked=moments is not None and columns.time in frame and is_clocked(frame[columns.time], moments),
    )


def as_numbers(moments: pl.Series) -> NDArray[np.float64]:
    numbers = moments.dt.epoch("us") / 1e6 if moments.dtype.is_temporal() else moments
    return numbers.cast(pl.Float64).to_numpy()


def is_clocked(written: pl.Series, moments: pl.Series) -> bool:
    return moments.dtype.is_temporal() or ":" in str(written.first())


def _codes(text: pl.Series, index: dict[str, int]) -> NDArray[np.int64]:
    if not index:
        return np.full(len(text), -1)
    return text.replace_strict(index, default=-1, return_dtype=pl.Int64).to_numpy(writable=True)


def score_note(labels: pl.Series) -> list[str]:
    """Numbers may be codes for classes, or a score that no one has cut yet."""
    values = labels.drop_nulls().unique()
    numbers = NumberReader().read([values], strict=False)[0]
    if numbers.count() <= 5 or numbers.has_nulls():
        return []
    middle = np.nanmedian(NumberReader().read([labels], strict=False)[0].to_numpy())
    return [
        f"The label holds {len(values):,} different numbers, and each is a class of its own. If it is a "
        f"score, cut it with `wearfair prepare`, as in --thresholds {middle:g}, which is its median."
    ]


def _classes(table: Table, column: str) -> list[str]:
    values = table.frame[column].drop_nulls().unique().sort()
    numbers = NumberReader().read([values], strict=False)[0].drop_nulls()
    fractional = bool((numbers % 1 != 0).any())
    crowded = len(numbers) > 10 and len(numbers) > table.frame[column].count() / 5
    if len(numbers) > len(values) / 2 and (len(numbers) > (5 if fractional else 20) or crowded):
        middle = np.nanmedian(NumberReader().read([table.frame[column]], strict=False)[0].to_numpy())
        raise UserError(
            f"{table.name}: column {column!r} holds {len(numbers):,} different numbers, so it is a score and "
            f"not a set of classes. Cut it at a threshold, such as its median: wearfair prepare {table.name} "
            f"--kind table --label {column} --thresholds {middle:g} --out classes.csv"
        )
    if len(values) > limits.MAX_CLASSES:
        raise UserError(
            f"{table.name}: column {column!r} holds {len(values):,} different labels, past the limit of "
            f"{limits.MAX_CLASSES} classes. Merge some, or name the right column."
        )
    if len(values) < 2:
        held = f"only the class {values[0]!r}" if len(values) else "no labels"
        raise UserError(f"{table.name}: column {column!r} holds {held}. Training needs two classes or more.")
    return sorted(values, key=lambda name: (name.casefold(), name))


def _labels(table: Table, column: str, classes: Sequence[str] | None) -> NDArray[np.int64]:
    if classes is None or column not in table.frame:
        return np.full(table.frame.height, -1)
    labels = table.frame[column]
    index = {value_key(name): position for position, name in enumerate(classes)}
    y = _codes(labels, {value: index.get(value_key(value), -1) for value in labels.drop_nulls().unique()})
    with table.located():
        unknown = pl.Series(y < 0) & labels.is_not_null()
        refuse_first(
            unknown, labels, f"is not one of the classes {listed(classes)}. Correct it or leave it empty"
        )
    return y


def _with_classes(samples: Samples, table: Table, column: str, classes: Sequence[str]) -> Samples:
    y = _labels(table, column, classes)
    blank = table.frame[column].null_count() if column in table.frame else 0
    notes = (
        [f"{blank:,} of {len(y):,} rows have no label, and are neither trained on nor scored."]
        if blank
        else []
    )
    return replace(samples, classes=tuple(classes), y=y, notes=(*samples.notes, *notes))
