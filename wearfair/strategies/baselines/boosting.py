"""Gradient boosting (Friedman, 2001), as scikit-learn's `HistGradientBoostingClassifier` with its defaults
and our class weights: what a study would use if it could collect everyone's rows."""

from typing import Annotated, Any, ClassVar

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from pydantic import Field

from wearfair.data.samples import Samples
from wearfair.strategies.baselines.pooled import class_weights, encoded
from wearfair.strategies.baselines.shared import Unsaveable
from wearfair.strategies.pool import Predictor
from wearfair.strategies.training import new_trunk
from wearfair.strategies.tuning import Count, NotNegative, Positive


class Boosting(Unsaveable):
    name = "boosting"
    needs = "rows"
    unsaveable = "its trees are not a network that a phone can load"
    tuning: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.1,
        "max_iter": 100,
        "max_leaf_nodes": 31,
        "min_samples_leaf": 20,
        "l2_regularization": 0.0,
    }
    limits: ClassVar[dict[str, Any]] = {
        **{"learning_rate": Positive, "max_iter": Count, "max_leaf_nodes": Annotated[int, Field(ge=2)]},
        **{"min_samples_leaf": Count, "l2_regularization": NotNegative},
    }

    def predictor(self) -> Predictor:
        from sklearn.ensemble import HistGradientBoostingClassifier

        job = self.job
        assert job.pool
        # Trees need no scaling, so without the personal baseline they take the features as they are.
        inputs = new_trunk(job).inputs if job.settings.inputs.personal_baseline else None

        def features(samples: Samples, training: bool = False) -> NDArray[Any]:
            return encoded(inputs, samples, training=training).numpy() if inputs else samples.x

        # Boosting chooses no checkpoint, so it trains on the validation participants too.
        labelled = job.pool.samples.y >= 0
        x, labels = features(job.pool.samples, training=True)[labelled], job.pool.samples.y[labelled]
        present = ~np.isnan(x).all(0)
        # Past 10,000 rows scikit-learn stops early on a stratified split, which a class of one row breaks.
        stopping = "auto" if 1 not in np.bincount(labels) else False
        trees = HistGradientBoostingClassifier(
            early_stopping=stopping, random_state=job.seed("boosting"), **self.tuning
        )
        trees.fit(x[:, present], labels, sample_weight=class_weights(job, torch.from_numpy(labels)).numpy())

        def predict(samples: Samples, _: pl.DataFrame | None) -> NDArray[Any]:
            probabilities = np.zeros((len(samples.x), len(job.manifest.classes)))
            probabilities[:, trees.classes_] = trees.predict_proba(features(samples)[:, present])[
                :, : len(trees.classes_)
            ]
            return probabilities

        return predict
