"""Do no harm: a cluster takes a new model only if validation participants show that it is better."""

import math
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.errors import UserError
from wearfair.events import Decision
from wearfair.fairness.scores import macro_f1
from wearfair.model.trunk import Trunk
from wearfair.strategies.job import Job
from wearfair.tasks.counting import Confusion


class Checkpoints:
    """Each cluster's best model so far, starting from `heads` [clusters, members, size]."""

    def __init__(self, job: Job, stage: str, trunk: Trunk, heads: Tensor, rule: str = "pooled") -> None:
        self.job, self.stage, self.trunk, self.rule = job, stage, trunk, rule
        self.best = heads.clone()

    def offer(self, heads: Tensor, candidate: Literal["checkpoint", "average"], number: int) -> list[int]:
        """The clusters that accept `heads`. Each decides in turn, on the pooled counts as they then stand."""
        (standing, offered), noise = self._confusions(heads)
        accepting = []
        for cluster in range(len(heads)):
            swapped = standing.copy()
            swapped[cluster] = offered[cluster]
            before, after = macro_f1(standing[cluster]), macro_f1(offered[cluster])
            pooled_before, pooled_after = macro_f1(standing.sum(0)), macro_f1(swapped.sum(0))
            # Under differential privacy a gain must stand clear of about what the noise does to F1.
            better = after > before + 4 * noise / max(standing[cluster].sum(), 1)
            accepted = {
                "pooled": better and pooled_after >= pooled_before,
                "cluster": better,
                "always": True,
            }[self.rule]
            self.job.tell(
                Decision(
                    stage=self.stage,
                    round=number,
                    cluster=cluster if self.trunk.router else None,
                    candidate=candidate,
                    accepted=bool(accepted),
                    f1_before=_defined(before),
                    f1_after=_defined(after),
                    pooled_before=_defined(pooled_before),
                    pooled_after=_defined(pooled_after),
                )
            )
            if accepted:
                standing, self.best[cluster] = swapped, heads[cluster]
                accepting.append(cluster)
        return accepting

    def _confusions(self, heads: Tensor) -> tuple[NDArray[np.float64], float]:
        """[2, clusters, label, prediction], of the best models and `heads`; and the noise in each count.

        Both are counted in one sum, so that they are compared on the same people whoever drops out.
        """
        candidates = torch.stack([self.best, heads]).numpy()
        task = Confusion(
            role="validation",
            trunk=self.trunk,
            candidates=candidates,
            planned=self._offers(),
            most_rows=self.job.most_rows,
        )
        total = self.job.federation.sum(task)
        if not (total.cells.any() or self.trunk.router):
            raise UserError(
                f"Fewer than {self.job.federation.rules.minimum} validation participants have labelled rows."
            )
        return total.values.clip(min=0).swapaxes(0, 1), total.noise

    def _offers(self) -> int:
        """The most that a stage makes."""
        settings = self.job.settings
        rounds = settings.training.rounds
        return math.ceil(rounds / settings.training.check_every) + rounds // settings.flare.share_every


def _defined(score: Any) -> float | None:
    return None if math.isnan(score) else float(score)
