"""A model's threshold, for the specificity or sensitivity that the settings ask for."""

from dataclasses import replace

import numpy as np

from wearfair.data.values import listed, value_key
from wearfair.errors import UserError
from wearfair.fairness.thresholds import positive_class, public_edges
from wearfair.model.model import Model
from wearfair.model.threshold import Threshold
from wearfair.roles import Role
from wearfair.strategies.job import Job
from wearfair.strategies.training import class_balance
from wearfair.tasks.thresholds import PASSES, ScoreCounts

BINS = 32
ROLES: tuple[Role, ...] = ("validation", "training")
"""Training participants stand in where too few others have such rows. They have no budget for it."""
CLEARLY_RARER = 0.4
"""Nearer to a half, the rarer class could differ from fold to fold."""


def flagged_class(job: Job) -> int | None:
    """None if the settings ask for no threshold."""
    settings, classes = job.settings, job.manifest.classes
    if settings.positive is not None and value_key(settings.positive) not in map(value_key, classes):
        raise UserError(f"The positive class {settings.positive!r} is none of {listed(classes, 20)}.")
    if not (settings.specificity or settings.sensitivity):
        return None
    if settings.positive is not None:
        return [*map(value_key, classes)].index(value_key(settings.positive))
    shares = class_balance(job).shares
    positive = positive_class(classes, shares)
    if positive is None or (
        positive != positive_class(classes, -shares) and shares[positive] > CLEARLY_RARER
    ):
        raise UserError(f"Say which class the threshold is to flag, with --positive: {listed(classes, 20)}.")
    return positive


def with_thresholds(job: Job, model: Model, positive: int) -> Model:
    """Each of the model's stages gets its own, so that a report compares them at one rate."""
    rate = "specificity" if job.settings.specificity else "sensitivity"
    for role in ROLES[:1] if job.private else ROLES:
        if found := _search(job, model, positive, role):
            break
    else:
        raise UserError(
            f"Fewer than {job.federation.rules.minimum} participants have rows that set a {rate}."
        )
    own, pretrained, *baseline = found
    job.note(
        f"The threshold of {job.settings.strategy}: it predicts {job.manifest.classes[positive]!r} from a "
        f"probability of {own:.3g}, for a {rate} of {100 * getattr(job.settings, rate):g}% "
        f"on {role} participants." + " Too few validation participants have such rows." * (role == "training")
    )
    plain = model.baseline and replace(
        model.baseline, threshold=Threshold(positive, baseline[0], baseline[0])
    )
    return replace(model, threshold=Threshold(positive, own, pretrained), baseline=plain)


def _search(job: Job, model: Model, positive: int, role: Role) -> list[float] | None:
    """Each pass divides the bin in which the last one reached the rate. None if too few people have rows."""
    settings, edges = job.settings, np.tile(public_edges(BINS), (len(model.stages), 1))
    below = settings.specificity or 1 - (settings.sensitivity or 0)
    for _ in range(PASSES):
        task = ScoreCounts(
            role=role,
            positive=positive,
            of_positives=not settings.specificity,
            model=model,
            edges=edges,
            most_rows=job.most_rows or 1,
        )
        if not (total := job.federation.sum(task)).cells or (total.values.sum(1) <= 0).any():
            return None
        shares = np.maximum.accumulate(total.values.cumsum(1) / total.values.sum(1, keepdims=True), 1)
        ends = np.pad(edges, ((0, 0), (1, 1)), constant_values=(0, 1))
        # A specificity is kept by the first edge that reaches it, and a sensitivity by the last.
        bins = np.sum(shares[:, :-1] < below if settings.specificity else shares[:, :-1] <= below, 1)
        low, high = np.take_along_axis(ends, bins[:, None] + [0, 1], 1).T
        edges = np.linspace(low, high, BINS - 1, axis=1)
    return [*map(float, high if settings.specificity else low)]
