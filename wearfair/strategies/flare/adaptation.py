"""Stage 3: a model for each cluster, by FedAvg with the do-no-harm loss and conditional acceptance."""

from dataclasses import replace

from wearfair.model.model import Model
from wearfair.model.trunk import Trunk
from wearfair.strategies.acceptance import Offer, accepted
from wearfair.strategies.job import Job
from wearfair.strategies.training import Objective, Trainer


def adapt(job: Job, trunk: Trunk) -> Model:
    """θ* is each cluster's first checkpoint, so none ends below it on validation participants."""
    assert trunk.pretrained is not None
    settings = job.settings.flare
    heads = trunk.pretrained[:, -trunk.head.size :].repeat(trunk.clusters, 1, 1)
    if not settings.adaptation_rounds:
        return Model(job.manifest, trunk, heads)

    schedule = {"rounds": settings.adaptation_rounds, "server_rate": settings.adaptation_rate}
    job = replace(job, settings=job.settings.but(training=schedule))
    options = {"beta": settings.fisher, "lambda": settings.no_harm}
    objective = Objective("adaptation", options, half=1 if settings.disjoint_rows else None)
    trainer = Trainer(job, "adaptation", trunk, objective, heads)
    offers = []
    for number in trainer.rounds():
        if trainer.due(job.settings.training.check_every):
            offers.append(Offer(number, "checkpoint", trainer.heads))
        if trunk.clusters > 1 and number % settings.share_every == 0:
            offers.append(Offer(number, "average", trainer.heads.mean(0).expand_as(heads)))
    best = accepted(job, "adaptation", trunk, heads, offers, settings.acceptance, settings.patience)
    return Model(job.manifest, trunk, best)
