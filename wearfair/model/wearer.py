"""One person's use of a model, a row at a time."""

import json
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from wearfair.data.delay import length
from wearfair.data.samples import as_numbers, is_clocked
from wearfair.data.times import machine_time, parse_times
from wearfair.data.values import CellError, listed, name_key, value_key
from wearfair.errors import UserError
from wearfair.files import write_atomically
from wearfair.model.learner import Memo, flattened
from wearfair.model.threshold import decide

if TYPE_CHECKING:
    from wearfair.model.model import Model

FORMAT = "1"
OVERDUE_ROWS = 64
"""How many rows still wait for a label after their delay has passed."""


class Prediction(NamedTuple):
    prediction: str
    probabilities: dict[str, float]
    cluster: int


@dataclass(eq=False)
class _Waiting:
    """A row that has been predicted, and whose label has not been taken in."""

    moment: float
    memo: Memo
    label: int = -1


class Wearer:
    """Given one person's rows in order of time, it predicts as `Model.predict` does for their table."""

    def __init__(self, model: "Model") -> None:
        self._model, self._columns = model, model.manifest.columns
        self._state, self._learned = model.first_state(), model.first_learned()
        self._classes = [value_key(name) for name in model.manifest.classes]
        self._in_flight: deque[_Waiting] = deque()
        self._overdue: deque[_Waiting] = deque(maxlen=OVERDUE_ROWS)
        self._latest: float | None = None
        self._untimed = False

    @torch.inference_mode()
    def predict(self, row: Mapping[str, Any]) -> Prediction:
        """`row` has the model's features, None where missing, and its time. Its label is not read."""
        manifest, row = self._model.manifest, dict(row)
        features = torch.from_numpy(np.array([_number(row, name) for name in manifest.features]))
        time = _field(row, self._columns.time, None) if self._model.label_delay else None
        moment = None if time is None else self._advance_to(time)
        probabilities, cluster, self._state, memo = self._model.step(
            features,
            self._state,
            self._learned,
            torch.full((1, 1), np.nan if moment is None else moment, dtype=torch.float64),
        )
        self._untimed = moment is None
        if moment is not None and memo:
            self._in_flight.append(_Waiting(moment, memo))
        chances = dict(zip(manifest.classes, probabilities.tolist(), strict=True))
        return Prediction(
            manifest.classes[int(decide(probabilities, self._model.threshold))], chances, int(cluster)
        )

    def learn(self, label: object, *, time: object = None) -> None:
        """The label of the latest row, or of the row at `time`. It counts once the model's delay has passed.

        A model without a label delay ignores it, and so does any model if the label is None or empty.
        """
        if not self._model.label_delay or label is None or label != label or not str(label).strip():
            return
        if (key := value_key(str(label).strip())) not in self._classes:
            raise UserError(
                f"{str(label)!r} is not one of the classes {listed(self._model.manifest.classes)}."
            )
        self._row_at(time).label = self._classes.index(key)

    def save(self, path: str | Path) -> None:
        """`model.wearer(path)` goes on from here. The file sums up one person's data, so it is private."""
        rows = [*self._overdue, *self._in_flight]
        tensors = {
            "state": self._state,
            "learned": flattened(self._learned) if self._learned else torch.zeros(0),
        }
        tensors |= {"memos": torch.stack([flattened(row.memo) for row in rows])} if rows else {}
        about = {
            "format_version": FORMAT,
            "model": self._model.digest,
            "rows": json.dumps([[row.moment, row.label] for row in rows]),
            "progress": json.dumps([len(self._overdue), self._latest, self._untimed]),
        }
        packed = safetensors.torch.save({name: part.contiguous() for name, part in tensors.items()}, about)
        write_atomically(Path(path), packed, private=True)

    def restore(self, path: str | Path) -> None:
        try:
            with safe_open(path, "pt") as file:
                about, names = file.metadata() or {}, file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
        except SafetensorError:
            about = {}
        if about.get("format_version") != FORMAT:
            raise UserError(f"{path} is not a wearer's saved state, or is damaged.")
        if about["model"] != self._model.digest:
            raise UserError(
                f"{path} was saved with another model. Start a new wearer, and give it the earlier rows."
            )
        overdue, self._latest, self._untimed = json.loads(about["progress"])
        self._state, features = tensors["state"], len(self._model.manifest.features)
        if learner := self._model.learner:
            self._learned = learner.learned_from(tensors["learned"], features)
            waiting = zip(json.loads(about["rows"]), tensors.get("memos", ()), strict=True)
            rows = [
                _Waiting(moment, learner.memo_from(memo, features), label)
                for (moment, label), memo in waiting
            ]
            self._overdue.extend(rows[:overdue])
            self._in_flight.extend(rows[overdue:])

    def _advance_to(self, time: object) -> float:
        """Take in every label that is known by `time`, and give that as a number."""
        moment, clocked = _moment(time)
        wait = length(str(self._model.label_delay), clocked=clocked)
        if self._latest is not None and moment < self._latest:
            raise UserError(
                f"The row at {time} is earlier than the one before it. Give rows in order of time."
            )
        self._latest = moment
        known = [row for row in self._overdue if row.label >= 0]
        for row in known:
            self._overdue.remove(row)
        while (
            self._in_flight
            and (oldest := self._in_flight[0]).moment + wait <= moment
            and oldest.moment < moment
        ):
            (known if oldest.label >= 0 else self._overdue).append(self._in_flight.popleft())
        assert self._model.learner
        assert self._learned
        for row in known:
            self._learned = self._model.learner.learn(self._learned, row.memo, torch.full((1,), row.label))
        return moment

    def _row_at(self, time: object) -> _Waiting:
        if time is None:
            if self._untimed or not self._in_flight:
                raise UserError(
                    f"A label needs a row before it that has a {self._columns.time!r}, to tell when the "
                    "label "
                    f"delay of {self._model.label_delay} has passed."
                )
            return self._in_flight[-1]
        moment, _ = _moment(time)
        for rows in (self._in_flight, self._overdue):
            if found := next((row for row in reversed(rows) if row.moment == moment), None):
                return found
        raise UserError(
            f"No row at {time} awaits a label. It was never predicted, has one already, or is too old."
        )


_ABSENT = object()


def _field(row: dict[str, Any], name: str, default: object = _ABSENT) -> Any:
    if name in row:
        return row[name]
    found = next((value for key, value in row.items() if name_key(str(key)) == name_key(name)), default)
    if found is _ABSENT:
        raise UserError(f"The row has no {name!r}. Give None where a value is missing.")
    return found


def _number(row: dict[str, Any], name: str) -> float:
    value = _field(row, name)
    try:
        number = np.nan if value in (None, "") else float(value)
    except (TypeError, ValueError):
        raise UserError(f"The row's {name!r} is {value!r}, which is not a number.") from None
    if math.isinf(number):
        raise UserError(f"The row's {name!r} is infinite. Give None where a value is missing.")
    return number


def _moment(time: object) -> tuple[float, bool]:
    """As a table's time is read, and whether it is a date or a reading of a clock."""
    if (plain := machine_time(str(time))) is not None:
        return plain
    written = pl.Series("time", [str(time)])
    try:
        moments = parse_times(written)
    except CellError as error:
        raise UserError(f"The row's time: {error.problem}") from None
    if moments.has_nulls():
        raise UserError(f"The row's time is {time!r}. Give a date or a number.")
    return float(as_numbers(moments)[0]), is_clocked(written, moments)
