"""Inputs for training and choosing, in which a row's history says nothing of its place in the recording.

Otherwise the personal baseline counts rows, and a model learns a laboratory's fixed order of activities.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wearfair.model.inputs import Inputs, Timelines
from wearfair.model.randomness import uniform

ROTATIONS = 8
"""With one, where it happens to start still tells a row's place."""


def training_inputs(
    inputs: Inputs, timelines: Timelines, keys: NDArray[np.uint64]
) -> Iterator[tuple[NDArray[np.int64], Tensor]]:
    """As `inputs.encode`, but each history starts at one of some evenly spaced rows, and wraps round.

    Each row draws which. `keys` is [participants].
    """
    if not inputs.personal:
        yield from inputs.encode(timelines)
        return
    features, rows, starts = timelines
    lengths = np.diff(starts)
    owner = np.repeat(np.arange(len(keys)), lengths)
    place = np.arange(len(rows)) - starts[owner]
    phase = uniform(keys, 1, 1)[:, 0]
    drawn = (uniform(keys[owner] ^ place.astype(np.uint64), 2, 1)[:, 0] * ROTATIONS).astype(int)
    scores = inputs.scores_of(timelines)
    for rotation in range(ROTATIONS):
        first = ((phase + rotation) / ROTATIONS * lengths).astype(int)
        source = starts[owner] + (place + first[owner]) % lengths[owner]
        rotated = Timelines(features, rows[source], starts)
        for places, piece in inputs.encode(rotated, scores, drawn[source] == rotation):
            yield source[places], piece
