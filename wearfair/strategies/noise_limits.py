"""What a strategy can afford under differential privacy."""

import math
from dataclasses import replace

from wearfair.strategies.job import Job
from wearfair.sums.budget import SHARES, Budget, Share

USEFUL = 10
"""The least signal, for each square root of the number of features, at which a model clearly beats chance."""
PERSONAL = 40
"""The same, for the personal baseline's further inputs to be worth their weights."""
CLUSTERS = 500
"""The least signal at which prototypes stand out from their noise."""


def without_noisy_parts(job: Job) -> Job:
    """The job, less the parts that would cost more in noise than they give."""
    if not job.private:
        return job
    settings, signal = job.settings, job.signal()
    if settings.inputs.personal_baseline and signal < PERSONAL * math.sqrt(len(job.manifest.features)):
        job.note("The personal baseline is left out: at this ε and cohort size, its inputs add only noise.")
        settings = settings.but(inputs={"personal_baseline": False})
    if signal < CLUSTERS:
        job.note("There is one cluster: at this ε and cohort size, prototypes would be lost in the noise.")
        settings = settings.but(flare={"most_clusters": 1, "adaptation_rounds": 0})
    return replace(job, settings=settings)


def round_share(job: Job, stage: str) -> Share:
    """One round's share of the budget for updates. The baseline has half of it, and the strategy half."""
    if stage == "pretraining" and job.settings.flare.adaptation_rounds and not _learns_wearers(job):
        stage = "pretraining before adaptation"
    return SHARES.get(stage, SHARES["one network"]) / job.settings.training.rounds


def _learns_wearers(job: Job) -> bool:
    """Flare then adapts no network."""
    return bool(job.manifest.label_delay) and job.settings.strategy == "flare"


def noise_warning(budget: Budget | None, participants: int, features: int) -> str | None:
    """A warning, if the noise would leave a model of this many training participants and features no use."""
    needed = USEFUL * math.sqrt(features)
    if not budget or budget.signal(participants) >= needed:
        return None
    shortfall = needed / budget.signal(participants)
    return (
        f"At ε = {budget.epsilon:g}, {participants:,} training participants will leave little but noise. "
        f"A useful model of {features} features needs about {math.ceil(participants * shortfall):,} of them, "
        f"or an ε of about {math.ceil(budget.epsilon_at(budget.total * shortfall**2)):,}."
    )
