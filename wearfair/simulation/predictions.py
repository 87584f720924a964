"""A fold's rows of `predictions.csv`, and those of its validation participants."""

import numpy as np
import polars as pl

from wearfair.fairness.controls import label_controls
from wearfair.fairness.layout import Compared
from wearfair.fairness.position import by_position
from wearfair.fairness.predictions import MODELS
from wearfair.fairness.scores import Ints
from wearfair.model.classified import tabulate
from wearfair.server.app import Trained
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.folds import Fold


def fold_tables(cohort: Cohort, fold: Fold, trained: Trained) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Held-out rows, and validation rows. Wearers step through time together, so one pass serves both."""
    held_out, model = fold.members("held_out"), trained.model
    samples = cohort.samples.select(held_out + fold.members("validation"))
    baseline, classes = trained.baseline.classify(samples), pl.Series(samples.classes)
    others: dict[Compared, Ints] = {
        "baseline": baseline.prediction,
        "pretrained": model.pretrained.classify(samples).prediction,
        "position": by_position(cohort.samples.select(fold.members("training")), samples),
    }
    if delay := cohort.manifest.label_delay:
        others.update(
            label_controls(samples, delay, baseline.probabilities, trained.baseline.class_weights).items()
        )
    table = tabulate(samples, samples.classes, model.classify(samples), model.manifest.label_delay).select(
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
    held = pl.col("participant").is_in(held_out)
    return table.filter(held), table.remove(held)
