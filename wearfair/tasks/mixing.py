"""The task that says how much of a model to mix with the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from wearfair.sums.budget import SHARES
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask, LabelCensus, SentModel
from wearfair.tasks.group import Group


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureLosses(GroupTask):
    """[shares]: the participant's class-weighted log loss, were each of `shares` the model's."""

    name = "mixture_losses"
    protection = Protection.SUMMARY
    bound = 1.0
    share = SHARES["none"]
    census = LabelCensus()

    model: SentModel
    """With a share of 1."""
    shares: Array
    class_weights: Array
    most_rows: float | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shares.shape

    def answer(self, group: Group) -> Iterator[Tensor]:
        own, labels = group.own, group.labels.cpu().clamp(min=0)
        _, whole, baseline = (part[own.order] for part in self.model.shared_outputs(own))
        whole, baseline = (part.gather(1, labels[:, None]).double() for part in (whole, baseline))
        weights = torch.from_numpy(self.class_weights)[labels] * (group.labels >= 0).cpu()
        losses = -baseline.lerp(whole, torch.from_numpy(self.shares)).log() * weights[:, None]
        yield (
            group.totals(slice(0, len(group)), slice(None), losses)
            * group.discounts(self.most_rows).cpu()[:, None]
        )
