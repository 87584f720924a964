"""Stages 2 and 3 where labels come back: clusters of people, and a correction that each wearer fits."""

from dataclasses import replace

import torch
from torch import Tensor

from wearfair.data.delay import SECONDS, in_seconds
from wearfair.events import Round
from wearfair.model.learner import MOST_STAKE, Learner
from wearfair.model.model import Model
from wearfair.strategies.flare.clustering import find_router
from wearfair.strategies.job import Job
from wearfair.strategies.training import class_balance
from wearfair.sums.federation import Total
from wearfair.tasks.descriptors import WearerDescriptors
from wearfair.tasks.wearers import CandidateLosses, ClusterSteps, GainSteps

TRUSTS = (1.0, 0.6, 0.3, 0.0)
"""Validation weighs them, since the networks fit training participants too well for those to tell."""
GAINS, GAIN_PRECISION = (0.4, 0.5, 0.3, 0.3, 0.3), 5.0
"""The prior on the correction's gains."""
NEWTON_STEPS = 3
FEWEST_CLUSTERS = 3
"""People lie along a line from one class to another, which BIC alone would often leave whole."""
SOFTNESS = 6.0
"""A candidate whose summed validation loss is this much higher counts e times less."""
TOLERANCE = 0.02
"""Clusters are refused if they raise the validation participants' loss by more than this share."""


def learn_wearers(job: Job, model: Model) -> Model:
    alone = _prior_learner(job, model)
    if job.private:
        job.note(
            "Wearers learn from their own labels alone: under a budget, no clusters of people are fitted."
        )
        return replace(model, learner=alone)
    trusts = torch.tensor(TRUSTS if job.settings.wearer.correction else (1.0,), dtype=torch.float64)
    candidates = _each(replace(alone, trust=trusts[:, None]), len(trusts))
    if clustered := _adapt_clusters(job, model, candidates):
        offsets = torch.cat([clustered.offsets, torch.zeros_like(clustered.offsets)])
        candidates = _each(
            replace(clustered, trust=clustered.trust.repeat(2, 1), offsets=offsets), len(offsets)
        )
    if job.settings.wearer.correction:
        candidates = _fit_gains(job, model, candidates)

    task = CandidateLosses(role="validation", model=model, candidates=candidates, most_rows=job.most_rows)
    losses = torch.from_numpy(job.federation.sum(task).values).view(-1, len(trusts))
    best = losses.amin(1)
    refused = bool(
        clustered and job.settings.flare.acceptance != "always" and best[0] > (1 + TOLERANCE) * best[1]
    )
    weights = torch.zeros_like(losses)
    weights[int(refused)] = (-losses[int(refused)] / SOFTNESS).softmax(0)
    trust, offsets, gains = (
        torch.tensordot(weights.flatten(), each, 1)
        for each in (candidates.trust, candidates.offsets, candidates.gains)
    )
    chosen = replace(candidates, trust=trust, offsets=offsets, gains=gains)
    if refused:
        job.note("The clusters of people are refused: they raised the loss of validation participants.")
        chosen = replace(chosen, offsets=alone.offsets, cluster_shares=alone.cluster_shares)
    return replace(model, learner=chosen)


def _prior_learner(job: Job, model: Model) -> Learner:
    def tensor(*values: float) -> Tensor:
        return torch.tensor(values, dtype=torch.float64)

    balance, settings = class_balance(job), job.settings.wearer
    # A plain number of this size is taken for seconds. If it isn't, the fitted gain leaves the term idle.
    delay = str(job.manifest.label_delay)
    zeros = torch.zeros(len(balance.shares), dtype=torch.float64)
    return Learner(
        class_weights=torch.from_numpy(balance.weights).double(),
        class_shares=torch.from_numpy(balance.shares),
        trust=tensor(1),
        offsets=zeros[None],
        cluster_shares=tensor(1),
        gains=torch.cat([tensor(*GAINS) * settings.correction, zeros]),
        follows_clock=tensor(60 <= (in_seconds(delay) or float(delay)) < SECONDS["d"]),
        most_stake=tensor(MOST_STAKE if settings.acceptance else 1e15),
    )


def _each(learner: Learner, count: int) -> Learner:
    """With offsets and gains of its own for each of `count` candidates."""
    return replace(
        learner,
        offsets=learner.offsets.expand(count, -1, -1),
        gains=learner.gains.view(-1, learner.gains.shape[-1])[:1].expand(count, -1),
    )


def _adapt_clusters(job: Job, model: Model, candidates: Learner) -> Learner | None:
    """Each cluster's offset, from its members' summed steps. None if there is one cluster."""
    descriptors = WearerDescriptors(model, candidates.class_weights.numpy(), job.settings.wearer.fisher)
    found = find_router(job, descriptors, fewest=FEWEST_CLUSTERS)
    if not found or found.router.clusters == 1 or not job.settings.flare.adaptation_rounds:
        return None
    router = found.router
    offsets = candidates.offsets.repeat(1, router.clusters, 1)
    shares = torch.zeros(router.clusters, dtype=torch.float64).index_add(
        0, router.cluster, torch.from_numpy(found.rows)
    )
    candidates = replace(candidates, offsets=offsets, cluster_shares=shares / shares.sum())
    newton = _Newton(job, precision=1.0)
    for number in range(1, NEWTON_STEPS + 1):
        task = ClusterSteps(
            descriptors=descriptors,
            router=router,
            candidates=candidates,
            most_rows=job.most_rows,
            no_harm=job.settings.flare.no_harm,
        )
        total = job.federation.sum(task)
        step = newton.step(total, candidates.offsets.transpose(0, 1))
        candidates = replace(candidates, offsets=candidates.offsets + step.transpose(0, 1))
        job.tell(
            Round(stage="adaptation", round=number, rounds=NEWTON_STEPS, participants=total.participants)
        )
    return candidates


def _fit_gains(job: Job, model: Model, candidates: Learner) -> Learner:
    prior, newton = candidates.gains, _Newton(job, GAIN_PRECISION)
    for number in range(1, NEWTON_STEPS + 1):
        total = job.federation.sum(GainSteps(model=model, candidates=candidates, most_rows=job.most_rows))
        step = newton.step(total, candidates.gains - prior)
        candidates = replace(candidates, gains=candidates.gains + step)
        job.tell(
            Round(stage="correction", round=number, rounds=NEWTON_STEPS, participants=total.participants)
        )
    return candidates


class _Newton:
    """Newton's method under a Gaussian prior. The fewer that a round hears, the more earlier rounds count."""

    def __init__(self, job: Job, precision: float) -> None:
        self._everyone, self._precision = job.federation.size("training"), precision
        self._curvature = torch.zeros(())

    def step(self, total: Total, departure: Tensor) -> Tensor:
        """The coefficients lie `departure` from the prior's mean. None moves by more than 1."""
        sums, heard = torch.from_numpy(total.values), min(total.participants / max(self._everyone, 1), 1)
        self._curvature = sums[..., 1:, :] + (1 - heard) * self._curvature
        curvature = self._curvature + self._precision * torch.eye(sums.shape[-1])
        slope = sums[..., 0, :] - heard * self._precision * departure
        step: Tensor = torch.linalg.solve(curvature, slope[..., None])[..., 0]
        return step / step.abs().amax(-1, keepdim=True).clamp(min=1)
