"""A fold's rows of `predictions.csv`, and those that calibrate its prediction sets."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from wearfair.data.samples import Samples
from wearfair.fairness.controls import label_controls
from wearfair.fairness.layout import Compared
from wearfair.fairness.position import by_position
from wearfair.fairness.predictions import MODELS
from wearfair.fairness.scores import Ints
from wearfair.model.model import Model, tabulate
from wearfair.server.app import Trained
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.folds import Fold


def held_out_table(cohort: Cohort, fold: Fold, trained: Trained) -> pl.DataFrame:
    samples = cohort.samples.select(fold.members("held_out"))
    baseline = trained.baseline.classify(samples).probabilities
    others: dict[Compared, Ints] = {
        "baseline": baseline.argmax(1),
        "pretrained": trained.model.pretrained.classify(samples).probabilities.argmax(1),
        "position": by_position(cohort.samples.select(fold.members("training")), samples),
    }
    if delay := cohort.manifest.label_delay:
        others.update(label_controls(samples, delay, baseline, trained.baseline.class_weights).items())
    return _table(samples, fold, trained.model, others)


def validation_table(cohort: Cohort, fold: Fold, model: Model) -> pl.DataFrame:
    return _table(cohort.samples.select(fold.members("validation")), fold, model, {})


def _table(samples: Samples, fold: Fold, model: Model, others: Mapping[Compared, Ints]) -> pl.DataFrame:
    classes = pl.Series(samples.classes)
    return tabulate(samples, samples.classes, model.classify(samples), model.manifest.label_delay).select(
        "participant",
        pl.Series("row", samples.row),
        pl.lit(fold.number, pl.Int64).alias("fold"),
        classes.extend_constant(None, 1)
        .gather(np.where(samples.y < 0, len(classes), samples.y))
        .alias("label"),
        "prediction",
        *(classes.gather(predicted).alias(MODELS[name]) for name, predicted in others.items()),
        "cluster",
        pl.selectors.by_name("history_rows", "known_labels", require_all=False),
        pl.selectors.starts_with("p_"),
    )
