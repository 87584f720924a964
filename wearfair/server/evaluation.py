"""An audit of models from a federation's sums. No attribute, label or prediction leaves a node."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wearfair.errors import UserError
from wearfair.fairness import counts, gate
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.cells import Cells, Cut
from wearfair.fairness.groupings import FIRST_ROWS
from wearfair.fairness.layout import Compared
from wearfair.fairness.result import Audit
from wearfair.fairness.scores import Floats
from wearfair.fairness.screening import Screened
from wearfair.fairness.summary import summarise
from wearfair.model.model import Model
from wearfair.roles import Role, spoken
from wearfair.server.screening import screen
from wearfair.server.worst_served import cutoffs
from wearfair.sums.cells import FAINT
from wearfair.sums.federation import Federation, Total
from wearfair.tasks.evaluation import AuditSum, Deviations, Members, Tallies

WEIGHTED = (
    "Each participant's counts carry a secret weight from 0.5 to 1.5 in each subgroup, so that none can "
    "be worked out. "
    "Subgroups' sizes are therefore approximate. A level of one or two people is counted with the "
    "smallest subgroup."
)


class Unscored(UserError):
    """Too few of the participants who answered have labelled rows."""


def evaluate(
    federation: Federation,
    model: Model,
    baseline: Model,
    attributes: Sequence[Attribute],
    specificity: float | None = None,
) -> Audit:
    """A run's final audit, on held-out participants. Where no attribute divides them, clusters do.

    With a `specificity`, three more surveys give the screening figures.
    """
    models: dict[Compared, Model] = {"model": model, "baseline": baseline, "pretrained": model.pretrained}
    cuts = [
        *map(Cut, attributes),
        Cut.by_cluster(model.clusters),
    ]
    delay = model.manifest.label_delay
    if not federation.ledger.budget:  # under which each figure asked for adds to the noise in all the others
        cuts += [Cut.by_history(FIRST_ROWS), *([Cut.by_known_labels()] if delay else [])]
    elif not model.adapted:
        del models["pretrained"]
    survey = Survey(federation, "held_out", models, delay)
    cells = survey.divide(cuts)
    if any(cut.kind == "attribute" for cut in cells.cuts):
        cells = Cells(tuple(cut for cut in cells.cuts if cut.kind != "cluster"))
    return survey.audit(cells, specificity, tenth=True)


def compare(
    federation: Federation, candidate: Model, in_use: Model, attributes: Sequence[Attribute]
) -> gate.GateResult:
    """On validation participants: overall, by subgroup, and by the candidate's clusters."""
    survey = Survey(federation, "validation", {"model": candidate, "baseline": in_use})
    cells = survey.divide([*map(Cut, attributes), Cut.by_cluster(candidate.clusters)])
    return gate.judge(survey.audit(cells))


class Survey:
    """Some models, scored on the labelled rows of one role."""

    def __init__(
        self,
        federation: Federation,
        role: Role,
        models: Mapping[Compared, Model],
        controls_delay: str | None = None,
    ) -> None:
        self.federation, self.role = federation, role
        noisy = federation.ledger.budget is not None
        self._terms: dict[str, Any] = {
            "role": role,
            "models": models,
            "noisy": noisy,
            "controls_delay": controls_delay,
        }
        self._people = 0.0
        self.notes: list[str] = []

    def divide(self, cuts: Sequence[Cut]) -> Cells:
        """Count the members of each level, and merge levels until each has enough."""
        declared, minimum = Cells(tuple(cuts)), self.federation.rules.minimum
        members = self.federation.sum(Members(**self._terms, cells=declared))
        if not members.cells.any():
            raise self._unscored()
        self._people = float(members.values[0, 0])
        cells = declared.merged(members.values, minimum + round(2 * members.noise), FAINT)
        kept = {cut.attribute.name for cut in cells.cuts if cut.kind == "attribute"}
        names = [cut.attribute.name for cut in cuts if cut.kind == "attribute"]
        if whole := [f"“{name}”" for name in names if name not in kept]:
            self.notes.append(
                f"Not asked about, for want of two subgroups of {minimum} {spoken(self.role)} participants "
                f"each: {', '.join(whole)}."
            )
        return cells

    def audit(self, cells: Cells, specificity: float | None = None, *, tenth: bool = False) -> Audit:
        summary, screened = self.federation.together(
            lambda: self._summary(cells, tenth), lambda: specificity and self._screened(cells, specificity)
        )
        audit: Audit = summary(screened=screened, positive=self._positive)
        audit.notes += self.notes if self._terms["noisy"] else [WEIGHTED, *self.notes]
        if thin := [f"“{subgroup.name}”" for subgroup in audit.subgroups if not subgroup.participants]:
            audit.notes.append(f"Left out to keep a few participants' figures private: {', '.join(thin)}.")
        return audit

    @property
    def _positive(self) -> str | None:
        model: Model = self._terms["models"]["model"]
        return model.manifest.classes[model.threshold.positive] if model.threshold else None

    def _screened(self, cells: Cells, specificity: float) -> Screened:
        if self._terms["noisy"]:  # noise adds up along a histogram, and asking would add to that in all else
            return Screened(specificity, (), {})
        return screen(self.federation, self.role, self._terms["models"]["model"], cells, specificity)

    def _cutoffs(self, models: int, wanted: bool) -> Floats:
        """NaN for a model that gets no worst-served tenth."""
        found = np.full(models, np.nan)
        if wanted and not self._terms["noisy"]:
            found[:2] = cutoffs(self.federation, self.role, self._terms["models"], self._people)
        return found

    def _summary(self, cells: Cells, tenth: bool) -> partial[Audit]:
        tallies = Tallies(**self._terms, cells=cells)
        first, searched = self.federation.together(
            lambda: self._sum(tallies), lambda: self._cutoffs(len(tallies.layout.models), tenth)
        )
        pooled = counts.pool(cells.gather(first.values, tallies.example))
        if not tallies.noisy:
            pooled["cutoff"] = searched
        sent = pooled | {"cutoff": np.nan_to_num(pooled["cutoff"])}
        deviations = Deviations(**self._terms, cells=cells, pooled=sent)
        second = self._sum(deviations)

        withheld = ~(first.cells & second.cells)[cells.places]
        for name in tallies.example.by_membership:
            pooled[name][withheld] = 0
        moves = cells.gather(second.values, deviations.example)
        return partial(summarise, tallies.layout, pooled, moves, noise=(first.noise, second.noise))

    def _sum(self, task: AuditSum) -> Total:
        total = self.federation.sum(task)
        total = replace(total, cells=np.broadcast_to(total.cells, task.cells.shape))
        if not total.cells[0, 0]:
            raise self._unscored()
        return total

    def _unscored(self) -> Unscored:
        return Unscored(
            f"Fewer than {self.federation.rules.minimum} of the {spoken(self.role)} participants who "
            "answered have labelled rows."
        )
