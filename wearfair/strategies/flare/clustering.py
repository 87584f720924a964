"""Stage 2: latent subgroups, from prototypes of how the pretrained model treats rows, or errs on wearers."""

from dataclasses import replace

import numpy as np
import torch

from wearfair.events import Clusters
from wearfair.model.router import Router
from wearfair.model.trunk import Trunk
from wearfair.strategies.flare.mixture import FEWEST_PROTOTYPES, embed, partitions
from wearfair.strategies.flare.prototypes import Prototypes, find_prototypes
from wearfair.strategies.job import Job
from wearfair.tasks.clustering import Profile
from wearfair.tasks.descriptors import Descriptors, RowDescriptors


def find_clusters(job: Job, trunk: Trunk) -> Trunk:
    """The trunk with a router of rows."""
    descriptors = RowDescriptors(trunk, 0 if job.settings.flare.disjoint_rows else None)
    found = find_router(job, descriptors)
    return replace(trunk, router=found.router) if found else trunk


def find_router(
    job: Job,
    descriptors: Descriptors,
    *,
    fewest: int = 1,
) -> Prototypes | None:
    """The best partition by BIC, into `fewest` clusters or more if the prototypes can bear them."""
    most = job.settings.flare.most_clusters
    if most == 1:
        return None
    prototypes = find_prototypes(job, descriptors)
    if not prototypes or len(prototypes.rows) < FEWEST_PROTOTYPES:
        lack = "were classified correctly" if descriptors.kind == "rows" else "come after a known label"
        job.note(f"There is one cluster: too few rows {lack} to look for more.")
        return None

    seed = job.seed("mixture")
    points = embed(prototypes.router.prototypes.numpy(), seed)
    candidates = partitions(points, prototypes.rows, most, seed)
    partition = min(candidates[min(fewest, len(candidates)) - 1 :], key=lambda partition: partition.bic)
    router = replace(prototypes.router, cluster=torch.from_numpy(partition.cluster))

    job.tell(
        Clusters(
            of=descriptors.kind,
            points=points.tolist(),
            rows=prototypes.rows.tolist(),
            cluster=partition.cluster.tolist(),
            bic=[candidate.bic for candidate in candidates],
            profile=_profile(job, descriptors, router),
            residuals=_residuals(job, router, prototypes) if descriptors.kind == "wearers" else [],
        )
    )
    return Prototypes(router, prototypes.rows)


def _profile(job: Job, descriptors: Descriptors, router: Router) -> list[list[float]]:
    """[clusters, features]: the mean percentile, which tells a reader what sets a cluster apart."""
    sums = job.federation.sum(Profile(descriptors=descriptors, router=router)).values
    percentiles = np.clip(0.5 + sums[:, 1:] / sums[:, :1].clip(min=1) / 12**0.5, 0, 1)
    return [list(cluster) for cluster in percentiles]


def _residuals(job: Job, router: Router, prototypes: Prototypes) -> list[dict[str, float]]:
    weights = (router.cluster.numpy() == np.arange(router.clusters)[:, None]) * prototypes.rows
    means = (
        weights @ (router.centre + router.spread * router.prototypes).numpy() / weights.sum(1, keepdims=True)
    )
    return [dict(zip(job.manifest.classes, cluster, strict=False)) for cluster in means.tolist()]
