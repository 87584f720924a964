"""The controls of every report, as strategies, so that a comparison can rank them among the methods."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from wearfair.data.samples import Samples
from wearfair.fairness.controls import label_controls
from wearfair.fairness.layout import Control
from wearfair.fairness.position import by_position
from wearfair.strategies.baselines.shared import Unsaveable
from wearfair.strategies.fedavg import FedAvg
from wearfair.strategies.pool import Predictor


class LastLabel(Unsaveable):
    name = "last-label"
    unsaveable = "it is a control"
    needs_delay = True
    control: ClassVar[Control] = "last_label"

    def predictor(self) -> Predictor:
        baseline, delay = FedAvg(self.job).fit(), str(self.job.manifest.label_delay)

        def predict(samples: Samples, _: object) -> NDArray[np.float64]:
            probabilities = baseline.classify(samples).probabilities
            classes = label_controls(samples, delay, probabilities, baseline.class_weights)[self.control]
            return np.eye(len(samples.classes))[classes]

        return predict


class CommonestLabel(LastLabel):
    name = "commonest-label"
    control = "commonest_label"


class PersonalOffset(LastLabel):
    name = "personal-offset"
    control = "personal_offset"


class Position(Unsaveable):
    name = "position"
    unsaveable = "it is a control"
    needs = "rows"

    def predictor(self) -> Predictor:
        pool = self.job.pool
        assert pool
        known = pool.samples.select(name for name, role in pool.roles.items() if role == "training")
        return lambda samples, _: np.eye(len(known.classes))[by_position(known, samples)]
