"""Any model's predictions, and the calibration rows for its prediction sets, read and checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from wearfair.data import limits
from wearfair.data.ids import WHO
from wearfair.data.tables import Source, Table, read_table
from wearfair.data.values import listed, name_key, value_key
from wearfair.errors import UserError
from wearfair.fairness import conformal
from wearfair.fairness.layout import CONTROLS, Compared
from wearfair.fairness.scores import Floats, Ints

MODELS: dict[Compared, str] = {
    "model": "prediction",
    "baseline": "baseline_prediction",
    "pretrained": "pretrained_prediction",
    **{control: f"{control}_prediction" for control in CONTROLS},
}
_PROBABILITY = re.compile(r"p[_ ](.+)", re.IGNORECASE)
_COUNTS = ("history_rows", "known_labels")
_ROUNDING = 0.02


@dataclass(frozen=True)
class Predictions:
    """Labelled rows, sorted by participant."""

    table: Table
    participants: list[str]
    participant: Ints
    classes: tuple[str, ...]
    models: tuple[Compared, ...]
    probabilities: Floats | None

    def codes(self, column: str) -> Ints:
        return codes(self.table.frame[column], self.classes)

    def holds(self, column: str) -> bool:
        return _holds(self.table, column)


def read_predictions(source: Source, context: Sequence[str], notes: list[str]) -> Predictions:
    required = ["participant", "label", "prediction"]
    optional = [*list(MODELS.values())[1:], "fold", "cluster", *_COUNTS]
    if taken := {name_key(name) for name in context} & {name_key(name) for name in required}:
        raise UserError(f"{listed(taken)} can't be a context. Name a condition, such as motion or device.")
    table = _read(source, [*required, *context], optional, context)
    models = tuple(model for model, column in MODELS.items() if model == "model" or _holds(table, column))
    columns = [MODELS[model] for model in models]
    table = _labelled(table.unified("label", *columns), notes)
    for column in columns:
        table.filled(column)
    classes = _classes(table, columns)
    participants = table.frame["participant"].unique().sort().to_list()
    participant = codes(table.frame["participant"], participants)
    classes, probabilities = _probabilities(table, classes, context, notes)
    if (np.diff(participant) < 0).any():
        order = np.argsort(participant, kind="stable")
        table, participant = _take(table, order), participant[order]
        probabilities = None if probabilities is None else probabilities[order]
    return Predictions(table, participants, participant, classes, models, probabilities)


def thresholds(source: Source, predictions: Predictions, notes: list[str]) -> Floats:
    """Each row's conformal threshold, from its own fold's calibration rows where both tables have folds."""
    if predictions.probabilities is None:
        raise UserError(
            f"Prediction sets need probabilities. Add a p_<class> column for each class to "
            f"{predictions.table.name}, or leave out the calibration file."
        )
    table = _read(source, ["label"], ["participant", "fold"], ())
    table = _labelled(table.unified("label"), [])
    spelled = {value_key(name): name for name in predictions.classes}
    renamed = {name: spelled.get(value_key(name), name) for name in table.frame["label"].unique()}
    label = table.frame["label"].replace(renamed)
    classes, probabilities = _probabilities(table, tuple({*predictions.classes, *renamed.values()}), (), [])
    if probabilities is None:
        raise UserError(f"{table.name} has no probabilities. Add a p_<class> column for each class.")
    scores = probabilities[np.arange(len(label)), codes(label, classes)]

    audited = predictions.table.frame
    by_fold = predictions.holds("fold") and _holds(table, "fold")
    ours, theirs = (
        frame["fold"] if by_fold else pl.repeat("", frame.height, eager=True)
        for frame in (audited, table.frame)
    )
    found = np.full(audited.height, np.nan)
    for fold in ours.unique().sort():
        rows, calibrating = ours.eq_missing(fold), theirs.eq_missing(fold)
        if not calibrating.any():
            raise UserError(f"{table.name} has no rows of fold {fold!r}. Each fold needs calibration rows.")
        found[rows.to_numpy()] = conformal.threshold(scores[calibrating.to_numpy()])
        if "participant" in table.frame:
            people = set(audited["participant"].filter(rows).unique())
            if both := people & set(table.frame["participant"].filter(calibrating).unique()):
                notes.append(
                    "The calibration rows include audited participants, so the coverage of prediction sets "
                    f"says nothing about new people.{WHO}{listed(sorted(both), 3)}."
                )
    return found


def codes(text: pl.Series, names: Sequence[str]) -> Ints:
    return text.cast(pl.Enum(names)).to_physical().cast(pl.Int64).to_numpy()


def _read(source: Source, required: list[str], optional: list[str], context: Sequence[str]) -> Table:
    def is_probability(name: str) -> bool:
        return bool(_PROBABILITY.fullmatch(name)) and name not in context

    table = read_table(
        source,
        required=list(dict.fromkeys(required)),
        optional=optional,
        numbers=lambda name: is_probability(name) or name in _COUNTS,
        others=is_probability,
    )
    return table.unified("participant", ids=True) if "participant" in table.frame else table


def _holds(table: Table, column: str) -> bool:
    return column in table.frame and table.frame[column].count() > 0


def _take(table: Table, rows: Ints) -> Table:
    """A row's file is found by its position, so rows that change order are put down to their folder."""
    in_order = bool((np.diff(rows) > 0).all())
    files = tuple((int(np.searchsorted(rows, start)), name) for start, name in table.files)
    return replace(
        table, frame=table.frame[rows], rows=table.rows[rows], files=files if in_order else ((0, table.name),)
    )


def _labelled(table: Table, notes: list[str]) -> Table:
    notes += table.notes
    if not table.frame["label"].count():
        raise UserError(f"{table.name} has no labelled rows, so there is nothing to score.")
    if blank := table.frame["label"].null_count():
        notes.append(f"Rows without a label are not scored: {blank:,} of {table.frame.height:,}.")
        table = _take(table, np.flatnonzero(table.frame["label"].is_not_null().to_numpy()))
    if "participant" in table.frame:
        table.filled("participant")
    return table


def _classes(table: Table, columns: list[str]) -> tuple[str, ...]:
    found = {column: table.frame[column].unique() for column in ["label", *columns]}
    labels = set(found["label"])
    for column, values in found.items():
        fractions = int((values.cast(pl.Float64, strict=False) % 1 != 0).sum())
        if len(values) > limits.MAX_CLASSES or fractions > 5:
            raise UserError(
                f"{table.name}: column {column!r} holds {len(values):,} different values, such as "
                f"{listed(values.sort()[:3])}. An audit takes up to {limits.MAX_CLASSES} classes: cut a "
                "score at a threshold first, and give probabilities as p_<class> columns."
            )
        strange = set(values) - labels
        if (
            len(labels) > 1
            and strange
            and (len(strange) == len(values) or (labels - set(values) and len(labels) == 2))
        ):
            raise UserError(
                f"{table.name}: column {column!r} holds {listed(sorted(values), 5)}, but the labels are "
                f"{listed(sorted(labels), 5)}. Name the classes the same way in both."
            )
    return _ordered(set().union(*found.values()))


def _ordered(classes: set[str]) -> tuple[str, ...]:
    return tuple(sorted(classes, key=lambda name: (name.casefold(), name)))


def _probabilities(
    table: Table, classes: tuple[str, ...], context: Sequence[str], notes: list[str]
) -> tuple[tuple[str, ...], Floats | None]:
    """`[row, class]`, and the classes, joined by any that have a probability but never occur."""
    exact, loose = ({key(value_key(name)): name for name in classes} for key in (str, name_key))
    columns = {}
    for column in table.frame.columns:
        if (match := _PROBABILITY.fullmatch(column)) and column not in context and _holds(table, column):
            key = value_key(match[1])
            columns[exact.get(key) or loose.get(name_key(key), match[1])] = column
    known = {name: column for name, column in columns.items() if name in classes}
    if not known:
        if columns:
            notes.append(
                f"Calibration is left out: {listed(columns.values())} name none of {listed(classes)}."
            )
        return classes, None
    for column in known.values():
        if (outside := ~table.filled(column).is_between(0, 1 + 1e-6)).any():
            raise table.error(outside.arg_true()[0], column, "a probability must be between 0 and 1")
    if len(classes) == 2 and len(known) == 1:
        [(name, column)] = known.items()
        given = table.frame[column].to_numpy()
        return classes, np.stack([given if other == name else 1 - given for other in classes], axis=1)
    for chosen in (columns, known):
        total = table.frame.select(pl.sum_horizontal(pl.selectors.by_name(*chosen.values()))).to_series()
        if not (off := (total - 1).abs() > _ROUNDING + 0.005 * len(chosen)).any():
            classes = _ordered({*classes, *chosen})
            zeros = np.zeros(table.frame.height)
            by_class = [
                table.frame[chosen[c]].fill_null(0).to_numpy() if c in chosen else zeros for c in classes
            ]
            return classes, np.stack(by_class, axis=1)
    row = off.arg_true()[0]
    absent = [f"p_{name}" for name in classes if name not in known]
    fix = f"Add {listed(absent)}" if absent else "Scale them so that they do"
    raise table.error(
        row, next(iter(known.values())), f"this row's probabilities add up to {total[row]:.3g}, not 1. {fix}"
    )
