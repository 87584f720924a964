"""Stage 2: latent subgroups, from prototypes of how the pretrained model treats rows."""

from dataclasses import replace

import numpy as np
import torch

from wearfair.events import Clusters
from wearfair.model.trunk import Trunk
from wearfair.strategies.flare.mixture import FEWEST_PROTOTYPES, embed, partitions
from wearfair.strategies.flare.prototypes import find_prototypes
from wearfair.strategies.job import Job
from wearfair.tasks.clustering import Profile
from wearfair.tasks.counting import ClusterCensus


def find_clusters(job: Job, trunk: Trunk) -> Trunk:
    """The trunk with a router: the best partition by BIC in which every cluster has enough participants."""
    most = job.settings.flare.most_clusters
    if most == 1:
        return trunk
    prototypes = find_prototypes(job, trunk)
    if not prototypes or len(prototypes.rows) < FEWEST_PROTOTYPES:
        job.note("There is one cluster: too few rows were classified correctly to look for more.")
        return trunk

    seed = job.seed("mixture")
    points = embed(prototypes.router.prototypes.numpy(), seed)
    candidates = partitions(points, prototypes.rows, most, seed)
    for partition in sorted(candidates, key=lambda partition: partition.bic):
        trunk = replace(trunk, router=replace(prototypes.router, cluster=torch.from_numpy(partition.cluster)))
        if trunk.clusters == 1 or _has_enough_participants(job, trunk):
            break

    job.tell(
        Clusters(
            points=points.tolist(),
            rows=prototypes.rows.tolist(),
            cluster=partition.cluster.tolist(),
            bic=[candidate.bic for candidate in candidates],
            profile=_profile(job, trunk),
        )
    )
    return trunk


def _has_enough_participants(job: Job, trunk: Trunk) -> bool:
    counts = (
        job.federation.sum(ClusterCensus(role=role, trunk=trunk)) for role in ("validation", "training")
    )
    return all(count.values.min() >= job.federation.rules.minimum + count.noise for count in counts)


def _profile(job: Job, trunk: Trunk) -> list[list[float]]:
    """[clusters, features]: the mean percentile, which tells a reader what sets a cluster apart."""
    sums = job.federation.sum(Profile(trunk=trunk)).values
    percentiles = np.clip(0.5 + sums[:, 1:] / sums[:, :1].clip(min=1) / 12**0.5, 0, 1)
    return [list(cluster) for cluster in percentiles]
