"""A look at a samples table before it is trained on: what was read, and what could spoil a result."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.attributes import attribute_columns, looks_demographic, read_attributes
from wearfair.data.channels import by_channel
from wearfair.data.ids import WHO
from wearfair.data.memory import out_of_memory_as_message
from wearfair.data.samples import Columns, Samples, moments_of, read_cells, to_samples
from wearfair.data.tables import Source, read_table
from wearfair.data.values import NumberReader, is_missing, listed
from wearfair.errors import UserError
from wearfair.glance import Glance, Glanced
from wearfair.roles import MIN_PARTICIPANTS

Topic = Literal["leak", "attribute", "balance", "gap", "repeat", "constant"]

_GIVEAWAY = 0.95  # balanced accuracy of one column alone, on people it was not fitted to
_MOST_ROWS = 200_000  # looked at for leaks
_MOST_COLUMNS = 500  # compared to find repeated rows
_LONG_GAP = 10  # usual steps


@dataclass(frozen=True)
class Column:
    name: str
    role: str  # feature or attribute; number or text in a table that is not samples
    missing: float  # a share of the rows, or of the participants for an attribute
    values: str  # their range, or the commonest


@dataclass(frozen=True)
class Class:
    name: str
    rows: int
    participants: int


@dataclass(frozen=True)
class Finding:
    topic: Topic
    column: str | None
    text: str

    def __str__(self) -> str:
        possible = self.topic in ("leak", "attribute")
        where = f" in {self.column!r}" if self.column else ""
        return f"{f'Possible {self.topic}' if possible else self.topic.title()}{where}: {self.text}"


@dataclass(frozen=True, repr=False)
class Checked(Glanced):
    rows: int
    columns: tuple[Column, ...]
    notes: tuple[str, ...]
    problem: str | None = None  # why the table can't be trained on
    participants: int = 0
    rows_each: tuple[int, int, int] = (0, 0, 0)  # least, median and most
    times: tuple[str, str] | None = None  # first and last
    classes: tuple[Class, ...] = ()
    findings: tuple[Finding, ...] = ()

    def _glance(self) -> Glance:
        facts = {
            "Problem": self.problem,
            "Classes": ", ".join(f"{each.name} {each.rows:,}" for each in self.classes),
            "Times": self.times and " to ".join(self.times),
            "Findings": None if self.problem else listed(sorted({f.topic for f in self.findings})) or "none",
        }
        people = "" if self.problem else f" from {self.participants:,} participants"
        told = [[str(each)] for each in (*self.findings, *self.notes)]
        return Glance(f"Checked {self.rows:,} rows{people}", facts, ["Findings and notes"], told)


@out_of_memory_as_message()
def check(source: Source, *, attributes: Source | None = None, columns: Columns | None = None) -> Checked:
    """Read a table as training would. One that it would refuse is still described."""
    columns = columns or Columns()
    described = [] if attributes is None else attribute_columns(attributes, columns.participant)
    try:
        table = read_cells(source, columns, described, None)
        samples, moments = to_samples(table, columns), moments_of(table, columns)
    except UserError as error:
        try:
            return _any_table(source, str(error))
        except UserError:
            raise error from None
    notes = list(samples.notes)
    summary = [
        _column(pl.concat(table.frame[step] for step in samples.features[steps]).rename(name), "feature")
        for name, steps in by_channel(samples.features).items()
    ]
    if attributes is not None:
        people = read_attributes(
            attributes, participants=samples.participants, participant_column=columns.participant, notes=notes
        )
        summary += [_column(column, "attribute") for column in people.drop("participant")]
    sizes = np.bincount(samples.owner)
    return Checked(
        rows=len(samples.y),
        columns=tuple(summary),
        notes=tuple(notes),
        participants=len(sizes),
        rows_each=(int(sizes.min()), int(np.median(sizes)), int(sizes.max())),
        times=None if moments is None else (str(moments.min()), str(moments.max())),
        classes=_classes(samples),
        findings=findings(samples, columns.label, moments),
    )


def findings(samples: Samples, label: str, moments: pl.Series | None = None) -> tuple[Finding, ...]:
    """`moments` are the rows' times as a reader knows them. Without them, times are given as numbers."""
    if moments is None and samples.moments is not None:
        moments = pl.Series(samples.moments)
    return (
        *_about_features(samples, label),
        *_about_classes(samples, _classes(samples)),
        *_about_repeats(samples),
        *(() if moments is None else _about_times(samples, moments)),
    )


def _classes(samples: Samples) -> tuple[Class, ...]:
    return tuple(
        Class(name, int((samples.y == index).sum()), len(np.unique(samples.owner[samples.y == index])))
        for index, name in enumerate(samples.classes)
    )


def _any_table(source: Source, problem: str) -> Checked:
    table = read_table(source)
    columns = []
    for text in table.frame:
        text, numbers = text.set(is_missing(text), None), NumberReader().read([text], strict=False)[0]
        numeric = numbers.count() == text.count()
        columns.append(_column(numbers, "number") if numeric else _column(text, "text"))
    return Checked(table.frame.height, tuple(columns), table.notes, problem)


def _column(cells: pl.Series, role: str) -> Column:
    known = cells.drop_nulls()
    if cells.dtype == pl.Float64 and len(known):
        values = f"{known.to_numpy().min():.6g} to {known.to_numpy().max():.6g}"
    else:
        counts = known.rename("value").value_counts().sort("count", "value", descending=[True, False])
        values = listed(counts["value"], 4)
    return Column(cells.name, role, cells.null_count() / max(1, len(cells)), values)


def _about_features(samples: Samples, label: str) -> Iterator[Finding]:
    ordered = samples.order
    same_person = np.diff(samples.owner[ordered]) == 0
    labelled = np.flatnonzero(samples.y >= 0)
    if len(labelled) > _MOST_ROWS:
        labelled = np.random.default_rng(0).choice(labelled, _MOST_ROWS, replace=False)
    people = np.unique(samples.owner[labelled], return_inverse=True)[1]
    halves = people % 2 if people.any() else np.arange(len(labelled)) % 2
    sparse = []
    for name, steps in by_channel(samples.features).items():
        cells = np.ascontiguousarray(samples.x[:, steps])
        column = cells[:, cells.shape[1] // 2]  # one step speaks for a channel of raw windows
        known = ~np.isnan(cells)
        varies = known.any() and np.nanmin(cells) < np.nanmax(cells)
        if not known.any() or (known.all() and not varies):
            state = "has one value throughout" if known.any() else "is empty"
            yield Finding("constant", name, f"It {state}, so it adds nothing.")
            continue
        changes = np.diff(column[ordered])[same_person]
        changes = changes[~np.isnan(changes)]
        score = _accuracy_alone(column[labelled], samples.y[labelled], halves)
        if score >= _GIVEAWAY:
            text = f"Alone it gives the label of other people's rows with {score:.0%} balanced accuracy."
            yield Finding("leak", name, f"{text} If the label was made from it, delete it.")
        elif re.search(rf"(^|[\W_])({re.escape(label)}|target|class)($|[\W_])", name, re.IGNORECASE):
            yield Finding("leak", name, "Its name suggests that it was made from the label.")
        if len(changes) >= 20 and (changes > 0).mean() >= 0.98:
            yield Finding(
                "leak",
                name,
                "It rises with every row, like a row number or a clock, and so gives away the protocol.",
            )
        fixed = len(changes) >= MIN_PARTICIPANTS and (changes != 0).sum() <= 0.05 * len(samples.participants)
        if looks_demographic(name) or (fixed and varies):
            why = "It stays the same within each participant" if fixed else "Its name describes a person"
            yield Finding("attribute", name, f"{why}. If it is an attribute, put it in the attributes file.")
        if known.mean() <= 0.5:
            sparse.append(name)
    if sparse:
        yield Finding("gap", None, f"Empty in half of the rows or more: {listed(sparse)}.")


def _accuracy_alone(values: NDArray[np.float64], y: NDArray[np.int64], halves: NDArray[np.intp]) -> float:
    """Bin a column, with a bin for blanks, and let each half of the people vote on the other's labels."""
    known = values[~np.isnan(values)]
    if len(values) < 20 or not len(known):
        return 0.0
    edges = np.unique(known)
    if len(edges) > (most := min(128, max(y.max() + 1, len(values) // 10))):
        edges = np.unique(np.quantile(known, np.arange(most) / most))
    bins = np.where(np.isnan(values), 0, np.searchsorted(edges, values, side="right"))
    counts = np.zeros((2, len(edges) + 1, y.max() + 1))
    np.add.at(counts, (halves, bins, y), 1)
    votes = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).argmax(axis=2)
    for half, seen in enumerate(counts.sum(axis=2) > 0):  # a bin that one half lacks votes as its neighbour
        if len(voters := np.flatnonzero(seen)):
            votes[half] = votes[half, voters[np.abs(np.arange(len(seen))[:, None] - voters).argmin(axis=1)]]
    right = np.bincount(y, votes[1 - halves, bins] == y)
    return float((right / np.maximum(np.bincount(y), 1)).mean())


def _about_classes(samples: Samples, classes: tuple[Class, ...]) -> Iterator[Finding]:
    labelled = samples.y >= 0
    for each in classes:
        if each.participants < MIN_PARTICIPANTS or each.rows < 0.2 * labelled.sum() / len(classes):
            share = each.rows / labelled.sum()
            text = f"Class {each.name!r} is {share:.1%} of the labels, from {each.participants} participants."
            yield Finding("balance", None, f"{text} Its scores will be uncertain.")
    seen = np.zeros((len(samples.participants), len(classes)), bool)
    seen[samples.owner[labelled], samples.y[labelled]] = True
    names = np.array(samples.participants)
    for count, having in enumerate(("no labels", "only one class")):
        if len(them := names[seen.sum(axis=1) == count]):
            yield Finding("balance", None, f"{len(them)} participants have {having}.{WHO}{listed(them, 5)}.")


def _about_repeats(samples: Samples) -> Iterator[Finding]:
    # Few or coarse features match by chance, so only rows with several distinct values are compared.
    sample = np.sort(samples.x[:: max(1, len(samples.x) // 1000)], axis=1)
    if np.median((np.diff(sample, axis=1) > 0).sum(axis=1)) < 4:
        return
    hashes, filled = np.zeros((2, len(samples.x)), np.uint64)
    for column in samples.x.T[:: 1 + len(samples.features) // _MOST_COLUMNS]:  # so the table is not copied
        hashes = pl.DataFrame({"before": hashes, "column": column}).hash_rows().to_numpy()
        filled += np.nan_to_num(column) != 0
    rows = pl.DataFrame({"row": hashes, "owner": samples.owner}).filter(filled > 4)
    own = rows.unique()
    if repeated := rows.height - own.height:
        yield Finding(
            "repeat", None, f"{repeated:,} rows have the features of another row of the same person."
        )
    if (shared := own.filter(pl.col("row").is_duplicated())).height:
        names = [samples.participants[owner] for owner in shared["owner"].unique().sort()]
        text = (
            f"{shared.height:,} rows have the features of someone else's. "
            "One person under two ids would be both trained and tested on."
        )
        yield Finding("repeat", None, f"{text}{WHO}{listed(names, 5)}.")


def _about_times(samples: Samples, moments: pl.Series) -> Iterator[Finding]:
    owner = samples.owner[samples.order]
    times = moments.gather(samples.order)
    steps = np.diff(times.to_physical().to_numpy())
    steps = np.where(np.diff(owner) == 0, steps, -1)
    if ties := int((steps == 0).sum()):
        yield Finding("repeat", None, f"{ties:,} rows have the time of another row of the same person.")
    if (steps > 0).any() and (long := steps > _LONG_GAP * np.median(steps[steps > 0])).any():
        at = int(steps.argmax())
        text = f"{long.sum():,} gaps in time are over {_LONG_GAP} times the usual step."
        longest = f"{samples.participants[owner[at]]!r} has the longest, from {times[at]} to {times[at + 1]}"
        yield Finding("gap", None, f"{text}{WHO}{longest}.")
