"""Fairness by round: which checkpoints are scored by subgroup, and what is kept of each one's audit."""

from wearfair.events import BASELINE, Fairness, Figure
from wearfair.fairness.result import Audit
from wearfair.model.model import Model
from wearfair.strategies.job import Checkpoint

PER_STAGE = 4
STAGES = ("training", "pretraining", "adaptation")
"""Any other trains a network that only helps to make the model."""


class Checkpoints:
    """A few of each stage's, evenly spaced, then the one that it keeps; and the baseline to compare with."""

    def __init__(self) -> None:
        self.baseline: Model | None = None
        self.chosen: list[Checkpoint] = []
        self._places: set[tuple[str, int]] = set()

    def take(self, checkpoint: Checkpoint) -> None:
        place = checkpoint.stage, PER_STAGE * checkpoint.round // checkpoint.rounds
        if checkpoint.strategy == BASELINE:
            self.baseline = checkpoint.model if checkpoint.kept else self.baseline
        elif checkpoint.stage in STAGES and (checkpoint.kept or (place[1] and place not in self._places)):
            self._places.add(place)
            self.chosen.append(checkpoint)


def fairness(checkpoint: Checkpoint, audit: Audit) -> Fairness:
    figures = {
        "worst_f1": audit.disparities.worst_f1,
        "baseline_worst_f1": audit.baseline_disparities.worst_f1,
        **dict(audit.bhe),
    }
    return Fairness(
        strategy=checkpoint.strategy,
        stage=checkpoint.stage,
        round=checkpoint.round,
        kept=checkpoint.kept,
        participants=audit.participants,
        subgroups=sum(not subgroup.too_small for subgroup in audit.subgroups),
        worst_group=audit.disparities.worst_group,
        **{name: Figure.model_validate(figure, from_attributes=True) for name, figure in figures.items()},
    )
