"""An audit's two sums for several checkpoints at once, cut down to what the worst subgroup and BHE need.

One secret weight serves all the checkpoints of an answer, so more of them give nothing more to average.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from wearfair.fairness.cells import Cells
from wearfair.fairness.counts import Parts, Sums
from wearfair.fairness.scores import Floats
from wearfair.sums.budget import SHARES
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask, SentModel
from wearfair.tasks.evaluation import AuditSum, Deviations, Members, Tallies
from wearfair.tasks.group import Group


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckpointTallies(GroupTask):
    """[groupings, levels, checkpoints, entries]. It is never asked under differential privacy."""

    name = "checkpoint_tallies"
    protection = Protection.SUBGROUP_COUNTS
    bound = 1.0
    share = SHARES["tallies"]
    wanted: ClassVar[tuple[str, ...]] = ("participants", "outcomes")

    checkpoints: tuple[SentModel, ...]
    baseline: SentModel
    cells: Cells

    @cached_property
    def audits(self) -> list[AuditSum]:
        return [Tallies(**self._terms(model=model, baseline=self.baseline)) for model in self.checkpoints]

    @property
    def census(self) -> Members:
        return Members(**self._terms(model=self.baseline), weighted_for=self.digest)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        entries = self.cells.spread(self._cut_down(self.audits[0].example)).shape[-1]
        return *self.cells.shape, len(self.checkpoints), entries

    def answer(self, group: Group) -> Iterator[Tensor]:
        for chunk in zip(*(audit.counts(group, self.digest) for audit in self.audits), strict=True):
            parts = (audit.parts(counts) for audit, counts in zip(self.audits, chunk, strict=True))
            yield torch.from_numpy(np.stack([self.cells.spread(self._cut_down(one)) for one in parts], 3))

    def sums(self, total: Floats) -> list[Sums]:
        """For each checkpoint, as an audit has them, with zeros for what was not asked."""
        example = self.audits[0].example
        zeros = {name: np.zeros_like(values) for name, values in example.total().items()}
        return [zeros | self.cells.gather(own, self._cut_down(example)) for own in np.moveaxis(total, 2, 0)]

    def _terms(self, **models: SentModel) -> dict[str, Any]:
        return {"role": self.role, "models": models, "cells": self.cells, "noisy": False}

    def _cut_down(self, parts: Parts) -> Parts:
        by_membership, by_participant = (
            {name: sums[name] for name in self.wanted if name in sums}
            for sums in (parts.by_membership, parts.by_participant)
        )
        return replace(parts, by_membership=by_membership, by_participant=by_participant)


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckpointDeviations(CheckpointTallies):
    name = "checkpoint_deviations"
    share = SHARES["deviations"]
    wanted = ("f1", "change", "rows", "answered", "bhe")

    pooled: tuple[Mapping[str, Array], ...]
    """The tallies of each checkpoint."""

    @cached_property
    def audits(self) -> list[AuditSum]:
        return [
            Deviations(**self._terms(model=model, baseline=self.baseline), pooled=pooled)
            for model, pooled in zip(self.checkpoints, self.pooled, strict=True)
        ]
