"""Why a run's models decide as they do: the features they rely on, rules, and the shape of the loss."""

from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from wearfair.data.samples import Samples
from wearfair.errors import UserError
from wearfair.fairness.scores import Floats, Ints
from wearfair.model.landscape import Landscape, Surface, measure
from wearfair.model.model import Model
from wearfair.report.importance import Importance, importance
from wearfair.report.rules import RuleSet, extract

RULE_ROWS = 10_000
LANDSCAPE_ROWS = 2_000


class Explanation(BaseModel):
    format_version: Literal[1] = 1
    synthetic: bool
    participants: int
    rows: int
    """How many the rules rest on."""
    rules: dict[str, RuleSet | None]
    """For each model and cluster. None where there are too few rows or participants."""
    landscapes: dict[str, Landscape]
    importance: dict[str, Importance] = {}
    """For the final model and the baseline, unless the rows hold one class."""

    def importance_table(self) -> pl.DataFrame:
        """One row for each model and feature: the fall in AUROC, on the 0 to 1 scale."""
        rows = [
            (name, each.feature, each.columns, each.fall.value, each.fall.low, each.fall.high, each.deviation)
            for name, found in self.importance.items()
            for each in found.features
        ]
        figures = dict.fromkeys(["value", "low", "high", "deviation"], pl.Float64)
        schema = {"model": pl.String, "feature": pl.String, "columns": pl.Int64, **figures}
        return pl.DataFrame(rows, schema=schema, orient="row")


def explain(model: Model, baseline: Model, samples: Samples) -> Explanation:
    """`samples` must have the model's features and classes."""
    models = {"baseline": baseline, "pretrained model": model.pretrained, "final model": model}
    if model.pretrained is model:
        del models["pretrained model"]
    random = np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(samples.y >= 0))[:RULE_ROWS]
    if not len(rows):
        raise UserError("The samples have no labels, and the loss needs them. Give labelled rows.")
    classified = {name: each.classify(samples) for name, each in models.items()}
    predicted = {name: result.prediction[rows] for name, result in classified.items()}
    cluster = classified["final model"].cluster[rows]

    terms, values = _terms(samples, rows)
    third = (random.permutation(len(samples.participants)) % 3)[samples.owner[rows]]
    subjects = {name: (classes, np.ones(len(rows), bool)) for name, classes in predicted.items()}
    clusters = model.clusters
    for number in range(clusters if clusters > 1 else 0):
        subjects[f"cluster {number}"] = predicted["final model"], cluster == number

    few = slice(LANDSCAPE_ROWS)
    return Explanation(
        synthetic=model.manifest.synthetic,
        participants=len(np.unique(samples.owner[rows])),
        rows=len(rows),
        rules={
            name: extract(values[mine], terms, classes[mine], model.manifest.classes, third[mine])
            for name, (classes, mine) in subjects.items()
        },
        landscapes={
            name: measure(Surface.of(each, samples, rows[few]), cluster[few], clusters)
            for name, each in models.items()
        },
        importance=_importance(model, baseline, samples),
    )


def _importance(model: Model, baseline: Model, samples: Samples) -> dict[str, Importance]:
    final = importance(model, samples)
    plain = importance(baseline, samples, [each.feature for each in final.features]) if final else None
    return {"final model": final, "baseline": plain} if final and plain else {}


def _terms(samples: Samples, rows: Ints) -> tuple[list[str], Floats]:
    """What rules may speak of: each feature in its own unit, and against the person's own mean so far."""
    places = np.argsort(samples.order)[rows]
    value = pl.col("value")
    usual = (value.fill_null(0).cum_sum() / value.cum_count()).over("owner")
    owner = samples.owner[samples.order]
    departures = [
        pl.DataFrame({"owner": owner, "value": feature[samples.order]}, nan_to_null=True)
        .select(value - usual)
        .to_numpy()[places, 0]
        for feature in samples.x.T
    ]
    names = [*samples.features, *(f"{feature} less own mean" for feature in samples.features)]
    return names, np.column_stack([samples.x[rows], *departures])
