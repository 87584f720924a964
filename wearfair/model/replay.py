"""Whole histories through a learner: all wearers step together, as each one's phone would alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.data.delay import due_rows
from wearfair.data.samples import Samples
from wearfair.model.learner import Forecast, Learned, Learner, Memo

ROOM = 1 << 21
"""About how many numbers the wearers who step together may hold."""


class SharedOutputs(NamedTuple):
    """What the networks make of some rows, which no label changes."""

    inputs: Tensor  # [rows, 1 + features]: 1, and the scores
    shared: Tensor  # [rows, classes]
    baseline: Tensor  # [rows, classes]


def replay(
    learner: Learner, outputs: SharedOutputs, samples: Samples, delay: str
) -> Iterator[tuple[Tensor, Forecast]]:
    """Rows of `samples`, and their forecasts [rows, candidates, ...]. Each row comes once."""
    candidates, classes = learner.gains[..., 0].numel(), len(learner.class_weights)
    features, labels = outputs.inputs.shape[1] - 1, torch.from_numpy(np.append(samples.y, -1))
    # The last place is read by ticks that have no label, and holds zeros.
    memos = torch.zeros(3, len(labels), candidates, classes, dtype=torch.float64).unbind()
    moments = np.full(len(samples.x), np.nan) if samples.moments is None else samples.moments
    hours = learner.hours(torch.tensor(moments)[:, None, None])
    inputs, shared, baseline = (part[:, None] for part in outputs)
    for wearers, ticks in _schedule(samples, delay, ROOM // (candidates * classes * (features + classes))):
        learned = learner.stranger(features, wearers, candidates)
        for learning, predicting in ticks:
            if len(learning) < len(learned.labels):
                learned = Learned(*(part[: len(learning)] for part in learned))
            memo = Memo(inputs[learning].double(), hours[learning], *(part[learning] for part in memos))
            learned = learner.learn(learned, memo, labels[learning][:, None, None])

            rows = predicting[asking := predicting >= 0]
            theirs = learned if len(rows) == len(asking) else Learned(*(part[asking] for part in learned))
            forecast = learner.predict(
                theirs, *(part[rows].double() for part in (inputs, shared, baseline, hours))
            )
            for kept, part in zip(memos, forecast.memo[2:], strict=True):
                kept.index_copy_(0, rows, part)
            yield rows, forecast


def _schedule(samples: Samples, delay: str, together: int) -> Iterator[tuple[int, Iterator[Tensor]]]:
    """Batches of wearers, and their ticks: the row whose label each takes in, and the row then predicted.

    Either may be −1. The longest histories come first, so those who have finished are always the last.
    """
    starts, owner = samples.starts, samples.owner[samples.order]
    labelled = samples.y[samples.order] >= 0
    before = np.r_[0, labelled.cumsum()]
    known = before[starts[owner] + due_rows(samples, delay)]  # counted through all wearers' labels
    fresh = known - np.maximum(np.r_[0, known[:-1]], before[starts[owner]])
    ends = np.maximum(fresh, 1).cumsum()

    learning, predicting = ticks = np.full((2, ends[-1] if len(ends) else 0), -1)
    predicting[ends - 1] = samples.order
    countdown = np.repeat(fresh.cumsum(), fresh) - np.arange(fresh.sum())
    learning[np.repeat(ends, fresh) - countdown] = samples.order[labelled][
        np.repeat(known, fresh) - countdown
    ]

    bounds: NDArray[np.int64] = np.r_[0, ends][starts]
    lengths = np.diff(bounds)
    queue = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    for first in range(0, len(queue), together := max(together, 1)):
        batch = queue[first : first + together]
        active = np.searchsorted(-lengths[batch], -np.arange(lengths[batch[0]]))
        places = map(np.add, (bounds[batch[:count]] for count in active), range(len(active)))
        yield len(batch), (torch.from_numpy(ticks[:, now]) for now in places)
