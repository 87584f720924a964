"""Tasks of the evaluation rounds that follow training. They are about rows that are new since the last."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wearfair.fairness import drift
from wearfair.fairness.cells import Cells
from wearfair.fairness.drift import Series, Spans
from wearfair.fairness.scores import Floats, Ints
from wearfair.sums.budget import SHARES, Share
from wearfair.sums.cells import census_weights
from wearfair.sums.task import Protection
from wearfair.tasks.base import Census, GroupTask, SentModel
from wearfair.tasks.bookmarks import Period, spans
from wearfair.tasks.evaluation import HeadsByCell, classified, levels
from wearfair.tasks.group import Group


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfNewRows(GroupTask):
    protection = Protection.SUBGROUP_COUNTS

    cells: Cells
    period: Period
    planned: int
    """The rounds over which monitoring's budget is spread."""

    def spans(self, group: Group) -> tuple[Spans, Spans]:
        """Of all rows, and of the labelled ones, which keep their own bookmark since labels come late."""
        # The model is better on rows that it was trained on, so F1 would seem to fall on any others.
        trained = self.period.trained if self.role == "training" else None
        return (
            spans(self.period, group, np.arange(len(group.rows)), f"{self.role}-rows"),
            spans(self.period, group, _scored(group), f"{self.role}-labels", after=trained),
        )

    def membership(self, group: Group) -> Floats:
        """[participants, groupings, levels]"""
        codes = [np.zeros(len(group), np.int64), *(levels(cut.attribute, group) for cut in self.cells.cuts)]
        return np.asarray(np.stack(codes, 1)[..., None] == np.arange(self.cells.shape[1]), np.float64)


class ArrivalCensus(_OfNewRows, Census):
    """1 if the participant has new rows or labels."""

    shape = ()

    def answer(self, group: Group) -> Iterator[Tensor]:
        rows, labelled = self.spans(group)
        yield torch.from_numpy((rows.end > rows.new) | (labelled.end > labelled.new)).double()


class Arrivals(HeadsByCell, _OfNewRows):
    """1 for each of the participant's subgroups, if they have new rows or labels."""

    name = "arrivals"

    @property
    def census(self) -> ArrivalCensus:
        return ArrivalCensus(role=self.role, cells=self.cells, period=self.period, planned=self.planned)

    @property
    def share(self) -> Share:
        return SHARES["arrivals"] / self.planned

    def answer(self, group: Group) -> Iterator[Tensor]:
        [arrived] = self.census.answer(group)
        yield torch.from_numpy(self.membership(group)) * arrived[:, None, None]


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfShifts(_OfNewRows):
    model: SentModel
    noisy: bool
    """Under differential privacy, where each participant's figures are bounded."""

    @property
    def columns(self) -> int:
        return drift.columns(len(self.model.manifest.features), len(self.model.manifest.classes))

    @property
    def share(self) -> Share:
        return SHARES["shifts"] / self.planned

    def shifts(self, group: Group, occasion: str) -> Iterator[tuple[Floats, Floats]]:
        """For runs of participants, `drift.answer` and what they count for in each subgroup."""
        [(predictions, _)], manifest = classified(group, [self.model]), self.model.manifest
        labels, classes, scored = group.samples.y[group.rows], len(manifest.classes), _scored(group)
        (every, labelled), membership = self.spans(group), self.membership(group)
        heads = membership.copy()
        if not self.noisy:
            membership *= group.secret_weights(occasion, math.prod(self.cells.shape)).reshape(
                membership.shape
            )
            heads[:, 1:] = membership[:, 1:]
        width = 2 * len(manifest.features) + 3 * classes
        for people, rows in group.chunks(
            per_row=width, per_participant=drift.STRETCHES * width + math.prod(self.shape)
        ):
            start, stop = np.searchsorted(scored, [rows.start, rows.stop])
            theirs = scored[start:stop]
            own = drift.answer(
                Series.of_inputs(drift.tamed(group.samples.x[group.rows[rows]], *self.model.feature_ranges)),
                Spans(*(places[people] - rows.start for places in every)),
                Series.of_outcomes(labels[theirs], predictions[theirs], classes),
                Spans(*(places[people] - start for places in labelled)),
                bounded=self.noisy,
            )
            # Among everyone only the counts of labels are weighted, which keeps its head count exact.
            yield (
                own,
                np.stack([heads[people]] * (self.columns - classes) + [membership[people]] * classes, 1),
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class ShiftCensus(_OfShifts):
    """[columns, groupings, levels]: the participant's weight in the census of each cell of `Shifts`."""

    weighted_for: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns, *self.cells.shape

    @property
    def bound(self) -> float:
        return math.sqrt(self.cells.memberships * self.columns)

    def answer(self, group: Group) -> Iterator[Tensor]:
        for own, weights in self.shifts(group, self.weighted_for):
            yield torch.from_numpy(~np.isnan(own[:, :, :1, None]) * census_weights(weights))


class Shifts(_OfShifts):
    """[columns, groupings, levels, 3]: `drift.answer`, in each of the participant's subgroups."""

    name = "shifts"

    @property
    def census(self) -> ShiftCensus:
        return ShiftCensus(
            role=self.role,
            cells=self.cells,
            period=self.period,
            planned=self.planned,
            model=self.model,
            noisy=False,
            weighted_for=self.digest,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns, *self.cells.shape, 3

    @property
    def bound(self) -> float:
        return math.sqrt(self.cells.memberships) * drift.bound(len(self.model.manifest.features))

    def answer(self, group: Group) -> Iterator[Tensor]:
        for own, weights in self.shifts(group, self.digest):
            yield torch.from_numpy(np.nan_to_num(own)[:, :, None, None] * weights[..., None])


def _scored(group: Group) -> Ints:
    return np.flatnonzero(group.samples.y[group.rows] >= 0)
