"""Fairness by round in a simulation, from rows. It is outside the job, whose nodes have no attributes."""

from functools import cached_property

import numpy as np
import torch

from wearfair.events import Listener
from wearfair.fairness.cells import Cells, Cut
from wearfair.fairness.counts import Rows
from wearfair.fairness.layout import Layout
from wearfair.fairness.local import audit_rows
from wearfair.fairness.scores import Ints
from wearfair.model.model import Model
from wearfair.server.checkpoints import Checkpoints, fairness
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.folds import Fold
from wearfair.strategies.job import Checkpoint
from wearfair.tasks.evaluation import levels
from wearfair.tasks.group import Group


class CheckpointAudit:
    """An observer that scores checkpoints on a fold's validation participants, in a study's subgroups."""

    def __init__(self, cohort: Cohort, fold: Fold, settings: Settings, listener: Listener) -> None:
        self._listener, self._checkpoints, self._told = listener, Checkpoints(), 0
        self._group = group = Group(
            cohort.samples,
            set(fold.members("validation")),
            cohort.attributes,
            torch.device("cpu"),
            None,
            None,
        )
        labelled = group.labelled_rows.numpy() > 0
        merged = (
            attribute.merged(np.eye(len(attribute.declared))[levels(attribute, group)[labelled]].sum(0))
            for attribute in cohort.declared(settings)
        )
        self._cells = Cells(tuple(Cut(attribute) for attribute in merged if attribute))

    def __call__(self, checkpoint: Checkpoint) -> None:
        self._checkpoints.take(checkpoint)
        if not self._checkpoints.baseline or not self._cells.cuts:
            return
        group = self._group
        layout = Layout(group.samples.classes, self._cells.groupings)
        for waiting in self._checkpoints.chosen[self._told :]:
            rows = Rows(
                len(group),
                group.owner[self._scored],
                group.labels.numpy()[self._scored],
                np.stack([self._predictions(waiting.model), self._baseline_predictions]),
                [levels(cut.attribute, group) for cut in self._cells.cuts],
            )
            self._listener(fairness(waiting, audit_rows(layout, rows)))
            self._told += 1

    @cached_property
    def _scored(self) -> Ints:
        return np.flatnonzero(self._group.labels.numpy() >= 0)

    @cached_property
    def _baseline_predictions(self) -> Ints:
        assert self._checkpoints.baseline
        return self._predictions(self._checkpoints.baseline)

    def _predictions(self, model: Model) -> Ints:
        own = self._group.own
        return np.asarray(model.classify(own).prediction[own.order][self._scored])
