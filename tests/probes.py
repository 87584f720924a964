"""Tasks for testing the engine, whose answers are easy to check by hand."""

import itertools
from dataclasses import dataclass, field, replace

import torch

from wearfair.sums.budget import Share
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask, present

_serials = itertools.count()


@dataclass(frozen=True, kw_only=True, eq=False)
class Labels(GroupTask):
    """The plainest thing to give away: each participant's rows in each class."""

    name = "labels"

    size: int = 2
    protection: Protection = Protection.SUMMARY
    norm: float = 100.0
    spends: Share = field(default_factory=lambda: Share("scaling", 0.01))
    gated: bool = False
    serial: int = 0
    gap: float | None = None

    shape = property(lambda self: (self.size,))
    bound = property(lambda self: self.norm)
    pause = property(lambda self: self.gap)
    share = property(lambda self: self.spends)

    @property
    def census(self):
        if not self.gated:
            return None
        return replace(self, gated=False, serial=0, protection=Protection.HEAD_COUNT)

    def again(self):
        """The same figures under a new question, which the journal doesn't hold."""
        return replace(self, serial=next(_serials) + 1)

    def answer(self, group):
        counts = [group.tally(slice(0, len(group)), slice(None), group.labels, self.size, group.labels >= 0)]
        return present(counts) if self.protection is Protection.HEAD_COUNT else counts


@dataclass(frozen=True, kw_only=True, eq=False)
class Constant(Labels):
    name = "constant"

    protection: Protection = Protection.UPDATE
    values: tuple[str, ...] = ("0",)
    """As text, since JSON has no NaN."""

    def answer(self, group):
        row = torch.tensor(list(map(float, self.values)), dtype=torch.float64)
        yield row.expand(len(group), self.size).clone()
