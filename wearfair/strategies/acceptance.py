"""Do no harm: a cluster takes a new model only if validation participants show that it is better."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wearfair.errors import UserError
from wearfair.events import Decision
from wearfair.fairness.scores import macro_f1
from wearfair.model.model import Model
from wearfair.model.trunk import Trunk
from wearfair.strategies.job import Checkpoint, Job
from wearfair.tasks.counting import Confusion

MOST_OFFERS, MOST_WEIGHTS = 40, 1 << 22
"""All offers travel in one message, so past either limit only evenly spaced ones do."""


class Offer(NamedTuple):
    round: int
    candidate: Literal["checkpoint", "average"]
    heads: Tensor  # [clusters, members, size]


def accepted(
    job: Job,
    stage: str,
    trunk: Trunk,
    start: Tensor,
    offers: Sequence[Offer],
    rule: str = "pooled",
    patience: float = math.inf,
    *,
    trained: bool = True,
) -> Tensor:
    """Each cluster's best model, from `start` on, until `patience` rounds have passed without a gain.

    All are counted in one sum, and so on the same people. Each cluster then decides in turn, on the pooled
    counts as they stand. If `start` is not `trained` it is never kept, and of two equals the later wins: on a
    rare class every checkpoint may predict alike, while they rank rows ever better.
    """
    room = max(1, min(MOST_OFFERS, MOST_WEIGHTS // start.numel() - 1))
    offers = offers[:: -math.ceil(len(offers) / room) or 1][::-1]
    candidates = torch.stack([start, *(offer.heads for offer in offers)]).half().numpy()
    total = job.federation.sum(
        Confusion(role="validation", trunk=trunk, candidates=candidates, most_rows=job.most_rows)
    )
    if not (total.cells.any() or trunk.router):
        raise UserError(
            f"Fewer than {job.federation.rules.minimum} validation participants have labelled rows."
        )

    (standing, *counts), best, improved = total.values.clip(min=0).swapaxes(0, 1), start.clone(), 0
    for offer, offered in zip(offers, counts, strict=True):
        if offer.round - improved > patience:
            break
        for cluster in range(len(start)):
            swapped = np.concatenate([standing[:cluster], offered[cluster, None], standing[cluster + 1 :]])
            before, after = macro_f1(standing[cluster]), macro_f1(offered[cluster])
            pooled_before, pooled_after = macro_f1(standing.sum(0)), macro_f1(swapped.sum(0))
            # Under differential privacy a gain must stand clear of about what the noise does to F1.
            better = after > before + 4 * total.noise / max(standing[cluster].sum(), 1)
            better |= not trained and (not improved or after >= before)
            accepts = {"pooled": better and pooled_after >= pooled_before, "cluster": better, "always": True}[
                rule
            ]
            job.tell(
                Decision(
                    stage=stage,
                    round=offer.round,
                    cluster=cluster if trunk.router else None,
                    candidate=offer.candidate,
                    accepted=bool(accepts),
                    f1_before=_defined(before),
                    f1_after=_defined(after),
                    pooled_before=_defined(pooled_before),
                    pooled_after=_defined(pooled_after),
                )
            )
            if accepts:
                standing, best[cluster], improved = swapped, offer.heads[cluster], offer.round
    settings, model = job.settings, Model(job.manifest, trunk, best)
    job.observer(Checkpoint(settings.strategy, stage, improved, settings.training.rounds, model, kept=True))
    return best


def _defined(score: Any) -> float | None:
    return None if math.isnan(score) else float(score)
