"""Audit any model's predictions."""

from collections.abc import Sequence

import numpy as np

from wearfair.data.attributes import read_attributes
from wearfair.data.ids import SYNTHETIC_PREFIX
from wearfair.data.tables import Source
from wearfair.data.values import listed
from wearfair.fairness.counts import Rows
from wearfair.fairness.groupings import Edges, divide
from wearfair.fairness.layout import Layout
from wearfair.fairness.local import audit_rows
from wearfair.fairness.predictions import MODELS, Predictions, read_predictions, thresholds
from wearfair.fairness.repeats import read_repeat
from wearfair.fairness.result import Audit
from wearfair.fairness.thresholds import SPECIFICITY, checked_rate, named_class
from wearfair.roles import MIN_PARTICIPANTS

__all__ = ["Audit", "audit"]


def audit(
    predictions: Source,
    *,
    attributes: Source | None = None,
    context: Sequence[str] = (),
    positive: str | int | bool | None = None,
    calibration: Source | None = None,
    edges: Edges | None = None,
    crossed: bool = True,
    specificity: float = SPECIFICITY,
    exact_levels: bool = False,
    repeats: Sequence[Source] = (),
) -> Audit:
    """Score predictions by subgroup, with 95% intervals that count people and not rows.

    Each table is a path, or a polars or pandas frame.

    Args:
        predictions: `participant`, `label` and `prediction`, and any of `baseline_prediction`, `p_<class>`,
            `pretrained_prediction`, `cluster`, `fold`, `history_rows`, `known_labels` and the controls'
            predictions. Unlabelled rows are not scored.
        attributes: `participant` and a column for each attribute. Without it, subgroups are the clusters.
        context: Columns of `predictions` for conditions that change within a person, such as motion.
        positive: The class that precision, recall, AUROC and parity are about. Of two, the default is the
            one called 1, true or yes, or else the rarer. Of more, the default is to cover them all.
        calibration: `label` and `p_<class>` for other participants, which calibrate 90% prediction sets.
        edges: Where to cut numeric attributes, as in `{"age": [30, 50]}`. The default is the median.
        crossed: Whether to score each pair of attributes crossed as well.
        specificity: That at which sensitivity is given, where there are probabilities.
        exact_levels: Never count a level of under five people with a larger one, nor leave out a crossed
            subgroup to hide a small one. A few people's figures can then be found by subtraction.
        repeats: Predictions of the same rows from other seeds, to average over. Clusters are the first's.
    """
    specificity = checked_rate("specificity", specificity)
    notes: list[str] = []
    context = [context] if isinstance(context, str) else list(dict.fromkeys(context))
    read = read_predictions(predictions, context, notes)
    guessed = read.table.frame["prediction"]
    if guessed.n_unique() > 1 and (
        missed := sorted(set(read.table.frame["label"].unique()) - set(guessed.unique()))
    ):
        notes.append(
            f"Never predicted, so each is a class with an F1 of 0. Check the spelling: {listed(missed)}."
        )
    known = (
        None
        if attributes is None
        else read_attributes(attributes, participants=read.participants, notes=notes)
    )
    divisions = divide(read, known, context, edges or {}, crossed, exact_levels, notes)
    layout = Layout(
        read.classes,
        tuple(division.grouping for division in divisions),
        read.models,
        probabilities=read.probabilities is not None,
        conformal=calibration is not None,
    )

    def rows_of(own: Predictions) -> Rows:
        return Rows(
            len(own.participants),
            own.participant,
            own.codes("label"),
            np.stack([own.codes(MODELS[model]) for model in own.models]),
            [division.levels for division in divisions],
            own.probabilities,
            np.nan if calibration is None else thresholds(calibration, own, notes),
        )

    others = [rows_of(read_repeat(repeat, read, context)) for repeat in repeats]
    chosen = None if positive is None else named_class(positive, read.classes)
    result = audit_rows(layout, rows_of(read), positive=chosen, specificity=specificity, repeats=others)
    if result.participants < MIN_PARTICIPANTS:
        notes.append(
            f"With under {MIN_PARTICIPANTS} people there are no intervals, and everyone's figures are nearly "
            "one person's own. Share them as you would the rows."
        )
    result.notes += notes
    result.synthetic = all(name.startswith(SYNTHETIC_PREFIX) for name in read.participants)
    return result
