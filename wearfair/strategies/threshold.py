"""A model's threshold, for the specificity or sensitivity that the settings ask for."""

from dataclasses import replace

import numpy as np

from wearfair.data.values import listed
from wearfair.errors import UserError
from wearfair.fairness.scores import Floats
from wearfair.fairness.thresholds import (
    bin_at_sensitivity,
    bin_at_specificity,
    named_class,
    positive_class,
    public_edges,
    threshold_at,
)
from wearfair.model.model import Model
from wearfair.model.threshold import Threshold
from wearfair.roles import Role
from wearfair.settings import Settings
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
    named = None if settings.positive is None else named_class(settings.positive, classes)
    if not (settings.specificity or settings.sensitivity):
        return None
    if named is not None:
        return classes.index(named)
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
        low, high = np.transpose(
            [_bracket(settings, *each) for each in zip(total.values, edges, strict=True)]
        )
        edges = np.linspace(low, high, BINS - 1, axis=1)
    return [*map(float, high if settings.specificity else low)]


def _bracket(settings: Settings, counts: Floats, edges: Floats) -> tuple[float, float]:
    """The ends of the bin in which the rate is reached. `counts` are of the label that it is about."""
    below = np.maximum.accumulate(counts.cumsum() / counts.sum()).clip(0, 1)  # noisy counts may be negative
    histogram = np.tile(np.diff(below, prepend=0), (2, 1))
    place = (
        bin_at_sensitivity(histogram, settings.sensitivity)
        if settings.sensitivity
        else bin_at_specificity(histogram, settings.reported_specificity) - 1
    )
    return threshold_at(place, edges), min(threshold_at(place + 1, edges), 1)
