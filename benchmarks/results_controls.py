"""Flare with its labels or its history taken away. None of this is part of the product."""

from dataclasses import replace

import numpy as np

from wearfair.strategies.flare import Flare


class WithoutLabels(Flare):
    """Flare as it is trained when no label delay is given."""

    name = "without-labels"

    def __init__(self, job):
        super().__init__(replace(job, manifest=job.manifest.model_copy(update={"label_delay": None})))


class WithoutHistory(WithoutLabels):
    """Each held-out row is predicted as if it were a new participant's first."""

    name = "without-history"

    def predictor(self):
        predict = super().predictor()

        def alone(samples, attributes):
            each = np.arange(len(samples.x))
            return predict(
                replace(samples, participants=tuple(map(str, each)), owner=each, order=each), attributes
            )

        return alone


class SharedOnly(Flare):
    """The mixture of the two networks, on which stages 2 and 3 build."""

    name = "shared-only"

    def fit(self):
        return super().fit().pretrained
