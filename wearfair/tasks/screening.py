"""The tasks behind a deployment's AUROC. Each class is scored against the rest, in each subgroup."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.fairness import curves, score_bins
from wearfair.fairness.cells import Cells
from wearfair.fairness.curves import Curve
from wearfair.fairness.scores import Floats, Ints
from wearfair.fairness.thresholds import bin_of
from wearfair.sums.budget import SHARES
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask, LabelCensus, SentModel
from wearfair.tasks.evaluation import Members, cut_codes
from wearfair.tasks.group import Group

BLUR = 0.25
"""How far a participant's secret weight varies from bin to bin."""


class _Scores(NamedTuple):
    """The labelled rows that a run of participants have in one cell."""

    cell: tuple[int, int]
    who: Ints  # [row]
    positive: NDArray[np.bool_]  # [class, row]
    leaf: Ints  # [class, row]


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfScores(GroupTask):
    protection = Protection.SUBGROUP_COUNTS
    bound = 1.0
    share = SHARES["none"]

    model: SentModel
    cells: Cells
    edges: Array
    """[class, leaves − 1]"""

    @property
    def census(self) -> GroupTask:
        return Members(
            role=self.role,
            models={"model": self.model},
            cells=self.cells,
            noisy=False,
            weighted_for=self.digest,
        )

    def scores(self, group: Group) -> Iterator[tuple[slice, Floats, list[_Scores]]]:
        """Runs of participants, their secret weights [participant, grouping, level], and their rows."""

        def classify() -> tuple[NDArray[np.float32], Ints]:
            probabilities, cluster, _ = self.model.classify(group.own)
            return probabilities[group.own.order], cluster[group.own.order]

        probabilities, cluster = group.remember("scores", self.model.digest, classify)
        labels, places = group.samples.y[group.rows], self.cells.places
        codes = [np.zeros_like(labels)]
        for cut in self.cells.cuts:
            found = cut_codes(cut, group, cluster, None)
            codes.append(found if cut.grouping.by_row else found[group.owner])
        weights = np.zeros((len(group), *self.cells.shape))
        weights[:, *places] = group.secret_weights(self.digest, len(places[0]))
        for people, rows in group.chunks(
            per_row=8 * len(self.edges), per_participant=int(np.prod(self.shape))
        ):
            scored = rows.start + np.flatnonzero(labels[rows] >= 0)
            who, positive = (
                group.owner[scored] - people.start,
                labels[scored] == np.arange(len(self.edges))[:, None],
            )
            leaf = np.stack(list(map(bin_of, probabilities[scored].T, self.edges)))
            inside = {cell: codes[cell[0]][scored] == cell[1] for cell in zip(*places, strict=True)}
            theirs = [_Scores(cell, who[own], positive[:, own], leaf[:, own]) for cell, own in inside.items()]
            yield people, weights[people], theirs


class ScoreStretches(_OfScores):
    """[groupings, levels, classes, stretches]: the participant's weight wherever they have a score."""

    name = "score_stretches"
    protection = Protection.HEAD_COUNT
    census = LabelCensus()

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.cells.shape, len(self.edges), 2 * (self.edges.shape[1] + 1)

    def answer(self, group: Group) -> Iterator[Tensor]:
        classes = np.arange(len(self.edges))[:, None]
        for _, weights, theirs in self.scores(group):
            occupied = np.zeros((len(weights), *self.shape[:-1], self.shape[-1] // 2), bool)
            for own in theirs:
                occupied[own.who, *own.cell, classes, own.leaf] = True
            yield torch.from_numpy(score_bins.stretches(occupied) * weights[..., None, None])


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfBins(_OfScores):
    bins: Array
    """[groupings, levels, classes, leaves]: the bin of each leaf."""

    def binned(self, own: _Scores) -> Ints:
        """[class, row]"""
        return np.take_along_axis(self.bins[own.cell], own.leaf, 1).astype(np.int64)


class ScoreHistogram(_OfBins):
    """[groupings, levels, classes, (negatives, positives), bins]"""

    name = "score_histogram"

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.bins.shape[:-1], 2, int(self.bins.max()) + 1

    def answer(self, group: Group) -> Iterator[Tensor]:
        classes = np.arange(len(self.edges))[:, None]
        seeds = (group.secret_weights(f"{self.digest}/bins", 4) * 2**32).astype(np.uint64)
        for people, weights, theirs in self.scores(group):
            counts = np.zeros((len(weights), *self.shape))
            for own in theirs:
                places: Any = own.who, *own.cell, classes, own.positive * 1, self.binned(own)
                np.add.at(counts, places, 1)
            # Under one weight, a person's rows would be known by it wherever they are alone in an entry.
            blur = [
                np.random.default_rng(seed).uniform(1 - BLUR, 1 + BLUR, self.shape) for seed in seeds[people]
            ]
            yield torch.from_numpy(counts * weights[..., None, None, None] * blur)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreMoves(_OfBins):
    """[groupings, levels, classes + 1, entries]: see `curves.spread`."""

    name = "score_moves"

    histograms: Array
    """The sum of `ScoreHistogram`."""
    specificity: float
    exact: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.cells.shape, len(self.edges) + 1, len(curves.FIGURES) + 4

    @cached_property
    def by_cell(self) -> dict[tuple[int, int], list[Curve | None]]:
        """Each class's curve."""
        return {
            cell: [curves.curve(each, self.specificity, exact=self.exact) for each in self.histograms[cell]]
            for cell in zip(*self.cells.places, strict=True)
        }

    def answer(self, group: Group) -> Iterator[Tensor]:
        for _, weights, theirs in self.scores(group):
            people = len(weights)
            answer = np.zeros((people, *self.shape))
            for own in theirs:
                found, bins = self.by_cell[own.cell], self.binned(own)
                moves = np.zeros((people, len(found), len(curves.FIGURES) + 2))
                weight = weights[own.who, *own.cell]
                for label, curve in enumerate(found):
                    if curve:
                        moves[:, label] = curves.moves(
                            curve, own.who, people, own.positive[label], bins[label], weight
                        )
                answer[:, *own.cell] = curves.spread(moves, np.array([each is not None for each in found]))
            yield torch.from_numpy(answer)
