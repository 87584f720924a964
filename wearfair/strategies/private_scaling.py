"""Each feature's centre and spread under differential privacy, where histograms would drown in noise.

A guess is improved pass by pass from clipped means, with the clipping narrowed each time, as in Biswas et
al., "CoinPress: practical private mean and covariance estimation" (2020).
"""

import numpy as np
import torch
from numpy.typing import NDArray

from wearfair.errors import UserError
from wearfair.model.inputs import Inputs
from wearfair.model.personal import VIEWS
from wearfair.strategies.job import Job
from wearfair.tasks.scaling import Offsets

REACH = 3.0
"""Scores are held within this many spreads."""
SEARCH = (7.0, 4.0, 2.5)
"""How far each of the first passes may move the logarithm of a spread that has no declared range."""


def fit_private_inputs(job: Job, columns: NDArray[np.int64] | None = None) -> Inputs:
    features, ranges = job.manifest.features, job.settings.privacy.ranges
    if unknown := sorted(ranges.keys() - set(features)):
        raise UserError(f"privacy.ranges names {', '.join(unknown)}, which the features do not include.")
    declared = np.array([name in ranges for name in features])
    low, high = np.array([ranges.get(name, (-20.0, 20.0)) for name in features]).T
    centre, spread = (low + high) / 2, (high - low) / 4

    # Most answers lie well within ±1, so where noise matters a tighter bound gains more than it clips.
    # Where it doesn't, there is budget to chase a narrow spread on a large value for longer.
    ease = job.signal() / len(features) ** 0.5
    tightness, passes = float(np.clip(ease / 200, 0.3, 1)), int(np.clip(ease / 20, 8, 16))
    search = () if declared.all() else SEARCH
    planned = len(search) + 2 * passes

    def mean_offsets(width: float, parts: int) -> tuple[NDArray[np.float64], float]:
        task = Offsets(
            columns=columns,
            centre=centre,
            spread=spread,
            width=width,
            parts=parts,
            tightness=tightness,
            planned_parts=planned,
        )
        total = job.federation.sum(task)
        return (total.values.T / total.participants).clip(-1, 1), total.noise / total.participants

    for width in search:
        (stretch,), noise = mean_offsets(width, 1)
        spread = spread * np.exp(width * stretch * ~declared / (1 + 5 * noise**2))
    # The doubt in the guess, in spreads: as in a Kalman filter, a pass is trusted as far as its noise allows.
    doubt = np.where(declared, 0.5, 1.0)
    for _ in range(passes):
        (stretch, shift), noise = mean_offsets(1.5, 2)
        gain = doubt**2 / (doubt**2 + (1.5 * noise) ** 2)
        centre, spread = centre + gain * 1.5 * shift * spread, spread * np.exp(gain * 1.5 * stretch)
        doubt = np.sqrt(doubt**2 * (1 - gain) + 0.1)

    knots = torch.from_numpy(centre[:, None] + spread[:, None] * [-REACH, REACH])
    levels = torch.tensor([-REACH, REACH]).repeat(len(features), 1)
    return Inputs(
        knots, levels, torch.zeros(0, dtype=torch.int64), VIEWS * job.settings.inputs.personal_baseline
    )
