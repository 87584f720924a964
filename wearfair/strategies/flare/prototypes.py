"""Federated k-means over descriptors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wearfair.events import Round
from wearfair.model.router import Router
from wearfair.strategies.job import Job
from wearfair.sums.federation import Total
from wearfair.tasks.clustering import PrototypeSums
from wearfair.tasks.descriptors import Descriptors

SPLITS, SETTLING = 6, 2
"""Rounds that double the prototypes, and rounds after the last of those."""
PRIVATE_SPLITS = 4
"""Under differential privacy, more prototypes would each have too little weight beside the noise."""


class Prototypes(NamedTuple):
    router: Router
    """With each prototype a cluster of its own, until they are grouped."""
    rows: NDArray[np.float64]


def find_prototypes(job: Job, descriptors: Descriptors) -> Prototypes | None:
    """None if too few participants have a descriptor.

    The server has no rows from which to draw first centres, so it starts from one and splits each in two,
    round by round (Linde, Buzo and Gray, 1980). A half that too few participants support is dropped,
    unless the round heard too few to tell.
    """
    if not (router := _standardiser(job, descriptors)):
        return None
    splits = PRIVATE_SPLITS if job.private else SPLITS
    generator = torch.Generator().manual_seed(job.seed("prototypes"))
    everyone = job.federation.size("training")
    for number in range(1, splits + SETTLING + 1):
        centres, final = router.prototypes, number == splits + SETTLING
        if number <= splits:
            nudge = 0.01 * torch.randn(centres.shape, generator=generator, dtype=centres.dtype)
            centres = torch.cat([centres + nudge, centres - nudge])
        total = _sums(job, descriptors, _with(router, centres), powers=1, final=final)
        job.tell(
            Round(stage="clustering", round=number, rounds=splits + SETTLING, participants=total.participants)
        )
        sums = torch.from_numpy(total.values[:, 0])
        supported = sums[:, 0] > 3 * total.noise
        centres = torch.where(supported[:, None], sums[:, 1:] / sums[:, :1], centres)
        if final:
            return (
                Prototypes(_with(router, centres[supported]), sums[supported, 0].numpy())
                if supported.any()
                else None
            )
        if total.participants < 0.75 * everyone:
            router = _with(router, centres)
        elif 2 * supported.sum() > len(router.prototypes):  # or else this split went too far
            router = _with(router, centres[supported])
    return None


def _standardiser(job: Job, descriptors: Descriptors) -> Router | None:
    """A router of one prototype, under which descriptors have mean 0, and their emphasis for a deviation."""
    zero = torch.zeros_like(descriptors.emphasis)
    router = Router(zero, zero + (1 if job.private else 10), zero[None], torch.zeros(1, dtype=torch.int64))
    total = _sums(job, descriptors, router, powers=2)
    if (rows := total.values[0, 0, 0]) <= 3 * total.noise:
        return None
    mean, square = torch.from_numpy(total.values[0, :, 1:] / rows)
    deviation = (square - mean.square()).clamp(min=1e-6 + 2 * total.noise / rows).sqrt()
    return replace(
        router, centre=mean * router.spread, spread=deviation * router.spread / descriptors.emphasis
    )


def _with(router: Router, prototypes: torch.Tensor) -> Router:
    return replace(router, prototypes=prototypes, cluster=torch.arange(len(prototypes)))


def _sums(job: Job, descriptors: Descriptors, router: Router, powers: int, final: bool = False) -> Total:
    planned = 1 + PRIVATE_SPLITS + SETTLING
    return job.federation.sum(
        PrototypeSums(descriptors=descriptors, router=router, powers=powers, planned=planned, final=final)
    )
