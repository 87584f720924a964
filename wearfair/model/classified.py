"""What a model makes of some samples, and the table that shows it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.delay import KnownLabels
from wearfair.data.samples import Samples


class Classified(NamedTuple):
    """For each row of some samples, in their order."""

    probabilities: NDArray[np.float32]  # [rows, classes]
    cluster: NDArray[np.int64]
    prediction: NDArray[np.int64]


def tabulate(
    samples: Samples, classes: Sequence[str], predictions: Classified, delay: str | None
) -> pl.DataFrame:
    """The table that `predict` writes."""
    return pl.DataFrame(
        [
            pl.Series("participant", samples.participants, pl.String).gather(samples.owner),
            *(copied for copied in (samples.time, samples.label) if copied is not None),
            pl.Series("prediction", classes).gather(predictions.prediction),
            pl.Series("cluster", predictions.cluster),
            pl.Series("history_rows", samples.places),
            *([pl.Series("known_labels", KnownLabels(samples, delay).count)] if delay else []),
            *(
                pl.Series(f"p_{name}", column).cast(pl.Float64).round(6)
                for name, column in zip(classes, predictions.probabilities.T, strict=True)
            ),
        ]
    )
