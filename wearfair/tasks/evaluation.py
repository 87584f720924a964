"""Tasks that score models by subgroup. Only these, screening's and monitoring's read attributes."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor

from wearfair.data.delay import KnownLabels
from wearfair.fairness import vectors
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.cells import Cells, Cut
from wearfair.fairness.controls import label_controls
from wearfair.fairness.counts import Counts, Parts, Rows, count
from wearfair.fairness.layout import LABEL_CONTROLS, Compared, Layout
from wearfair.fairness.scores import Ints
from wearfair.model.model import Model
from wearfair.sums.budget import SHARES, Share
from wearfair.sums.cells import census_weights
from wearfair.sums.packing import Array
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask, LabelCensus, SentModel
from wearfair.tasks.group import Group


class HeadsByCell(GroupTask):
    """[groupings, levels]: a head count of subgroups."""

    protection = Protection.HEAD_COUNT

    cells: Cells

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    @property
    def bound(self) -> float:
        return math.sqrt(self.cells.memberships)


@dataclass(frozen=True, kw_only=True, eq=False)
class Scoring(GroupTask):
    protection = Protection.SUBGROUP_COUNTS

    models: Mapping[Compared, SentModel]
    cells: Cells
    noisy: bool
    """Under differential privacy, where every participant weighs the same."""
    controls_delay: str | None = None
    """With it, the controls that read known labels are scored too."""

    @property
    def layout(self) -> Layout:
        classes = self.models["model"].manifest.classes
        compared = (*self.models, *(LABEL_CONTROLS if self.controls_delay else ()))
        return Layout(classes, self.cells.groupings, compared, most_rows=1 if self.noisy else None)

    def counts(self, group: Group, occasion: str = "") -> Iterator[Counts]:
        """With an `occasion`, under the secret weights that are drawn for it."""
        layout = self.layout
        classes, clusters = zip(*classified(group, list(self.models.values())), strict=True)
        if self.controls_delay:
            own, baseline = group.own, self.models["baseline"]
            controls = label_controls(
                own, self.controls_delay, baseline.classify(own).probabilities, baseline.class_weights
            )
            classes += tuple(controls[name][own.order] for name in LABEL_CONTROLS)
        labels, predictions = group.samples.y[group.rows], np.stack(classes)
        codes = [cut_codes(cut, group, clusters[0], self.controls_delay) for cut in self.cells.cuts]
        weights = group.secret_weights(occasion, layout.subgroups) if occasion else None
        for people, rows in group.chunks(per_row=16, per_participant=500 * math.prod(self.cells.shape)):
            scored = rows.start + np.flatnonzero(labels[rows] >= 0)
            theirs = [
                code[scored if grouping.by_row else people]
                for grouping, code in zip(layout.groupings, codes, strict=True)
            ]
            owner = group.owner[scored] - people.start
            counts = count(
                layout,
                Rows(people.stop - people.start, owner, labels[scored], predictions[:, scored], theirs),
            )
            yield counts if weights is None else counts.weighted(weights[people])


@dataclass(frozen=True, kw_only=True, eq=False)
class Members(HeadsByCell, Scoring):
    """1 for each subgroup in which the participant has labelled rows."""

    name = "members"
    census = LabelCensus()

    weighted_for: str = ""
    """As another task's census, it has `census_weights` of that one's weights in place of ones."""

    @property
    def share(self) -> Share:
        return SHARES["members"]

    def answer(self, group: Group) -> Iterator[Tensor]:
        for counts in self.counts(group, self.weighted_for):
            heads = self.cells.spread(counts.tallies())[..., 0]
            yield torch.from_numpy(census_weights(heads) if self.weighted_for else heads.copy())


class AuditSum(Scoring):
    """[groupings, levels, entries]"""

    @abstractmethod
    def parts(self, counts: Counts) -> Parts: ...

    @cached_property
    def example(self) -> Parts:
        """Those of a participant of one row, which have the shapes of everyone's."""
        layout, zero = self.layout, np.zeros(1, np.int64)
        predictions = np.zeros((len(layout.models), 1), np.int64)
        return self.parts(count(layout, Rows(1, zero, zero, predictions, [zero] * len(layout.groupings))))

    @property
    def census(self) -> Members:
        return Members(
            role=self.role,
            models=self.models,
            cells=self.cells,
            noisy=self.noisy,
            controls_delay=self.controls_delay,
            weighted_for=self.digest,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.spread(self.example).shape[1:]

    def answer(self, group: Group) -> Iterator[Tensor]:
        for counts in self.counts(group, "" if self.noisy else self.digest):
            yield torch.from_numpy(self.cells.spread(self.parts(counts)))


class Tallies(AuditSum):
    """The first sum of an audit."""

    name = "tallies"

    @property
    def bound(self) -> float:
        # Only someone whose rows are nearly all the same mistake comes near the worst case.
        return 0.78 * vectors.first_bound(self.layout)

    @property
    def share(self) -> Share:
        return SHARES["tallies"]

    def parts(self, counts: Counts) -> Parts:
        # Only privacy noise hides the worst-served person in a histogram of participants' own F1.
        return counts.tallies() if self.noisy else replace(counts.tallies(), by_participant={})


@dataclass(frozen=True, kw_only=True, eq=False)
class Deviations(AuditSum):
    """The second."""

    name = "deviations"

    pooled: Mapping[str, Array]
    """The first."""

    @property
    def bound(self) -> float:
        # Entries are near 1 or below. A tighter bound would clip them, and so narrow the intervals.
        entries = sum(values[0].size for values in self.example.by_membership.values())
        return math.sqrt(self.cells.memberships * entries)

    @property
    def share(self) -> Share:
        return SHARES["deviations"]

    def parts(self, counts: Counts) -> Parts:
        return counts.deviations(self.pooled)


def classified(group: Group, models: Sequence[Model]) -> list[tuple[Ints, Ints]]:
    """The class and the cluster that each model gives to each of the group's rows."""

    def compute() -> list[tuple[Ints, Ints]]:
        own = group.own
        results = (model.classify(own) for model in models)
        return [(result.prediction[own.order], result.cluster[own.order]) for result in results]

    return group.remember("classified", [model.digest for model in models], compute)


def levels(attribute: Attribute, group: Group) -> Ints:
    """[participants]. Where the node holds no value, the level is `unknown`."""
    known = pl.DataFrame() if group.attributes is None else group.attributes
    values = {}
    for column in known:
        if column.name.casefold() == attribute.name.casefold():
            typed = column.cast(pl.Float64, strict=False) if attribute.edges else column
            values = dict(zip(known["participant"], typed, strict=True))
    return attribute.codes([values.get(name) for name in group.participants])


def cut_codes(cut: Cut, group: Group, cluster: Ints, delay: str | None) -> Ints:
    """[rows] where the level can change within a person, else [participants]."""
    if cut.kind == "cluster":
        return cut.attribute.codes(cut.attribute.levels)[cluster]
    if cut.kind == "history":
        return cut.attribute.codes(group.places.astype(float))
    if cut.kind == "labels":
        return cut.attribute.codes(KnownLabels(group.own, delay).count[group.own.order].astype(float))
    return levels(cut.attribute, group)
