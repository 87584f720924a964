"""Where each participant's rows ended in earlier evaluation rounds, so that a node knows which are new."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from wearfair.fairness.drift import Spans
from wearfair.fairness.scores import Ints
from wearfair.files import read_document, write_atomically
from wearfair.tasks.group import Group

Mark = tuple[int, str]
"""How many rows there were, and a fingerprint by which the last is found again if old rows are dropped."""


class Bookmarks(BaseModel):
    format: Literal[1] = 1
    marks: dict[str, dict[int, Mark]] = {}
    """By participant and round."""


@dataclass(frozen=True)
class Period:
    """Which rows an evaluation round is about, by the numbers of rounds."""

    round: int
    since: int
    """The last that counted this role's new rows."""
    trained: int
    """The first after training."""


def spans(period: Period, group: Group, rows: Ints, name: str, *, after: int | None = None) -> Spans:
    """Divide `rows`, which are places in the group, into each participant's past and new ones.

    Rows are new if they came after the round `period.since` and before this round first asked, so
    asking again gives the same rows. With `after`, the past begins at that round.
    """
    if group.folder is None:
        raise ValueError("a node needs a folder in which to remember which rows are new")
    file = group.folder / "bookmarks" / f"{name}.json"
    known = read_document(file, Bookmarks).marks if file.exists() else {}
    number, since = period.round, period.since
    starts = np.searchsorted(rows, group.starts)
    kept, places = {}, []
    for participant, start, stop in zip(group.participants, starts[:-1], starts[1:], strict=True):
        own = group.rows[rows[start:stop]]
        marks = {number: (len(own), _fingerprint(group, own[-1]) if len(own) else "")} | known.get(
            participant, {}
        )
        last = max((round for round in marks if round <= since), default=min(marks))
        opening = None if after is None else min(round for round in marks if round >= after)
        first = 0 if opening is None else _find(group, own, marks[opening])
        places.append(
            start + np.maximum.accumulate([first, *(_find(group, own, marks[at]) for at in (last, number))])
        )
        kept[participant] = {round: mark for round, mark in marks.items() if round in (opening, last, number)}
    if kept != known:
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, Bookmarks(marks=kept).model_dump_json(), private=True)
    return Spans(*np.array(places, np.int64).reshape(-1, 3).T)


def _find(group: Group, own: Ints, mark: Mark) -> int:
    """How many of the rows `own` the mark covers. None, if its row is gone."""
    count, fingerprint = mark
    places = [*range(min(count, len(own)), 0, -1), *range(count + 1, len(own) + 1)] if count else []
    return next((place for place in places if _fingerprint(group, own[place - 1]) == fingerprint), 0)


def _fingerprint(group: Group, row: int) -> str:
    """A row's time if it has one, so that it is still known once a value has been corrected."""
    samples = group.samples
    content = samples.x[row].tobytes() if samples.time is None else str(samples.time[int(row)]).encode()
    return hashlib.blake2s(content, digest_size=8).hexdigest()
