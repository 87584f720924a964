"""A strategy's events and checkpoints, as the rounds that Flower's `Result` and hooks expect."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from flwr.app import Array, ArrayRecord, MetricRecord
from flwr.serverapp.strategy import Result

from wearfair.events import BASELINE, Decision, Event, Round
from wearfair.model.model import Model
from wearfair.strategies.job import Checkpoint, Job

EvaluateFn = Callable[[int, ArrayRecord], MetricRecord | None]


def record_of(model: Model) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in model.arrays.items()})


@dataclass
class History:
    """Rounds are numbered from 1, through all of a strategy's stages. Those of its baseline are left out."""

    strategy: str
    trained: Callable[[int, ArrayRecord | None, MetricRecord], MetricRecord | None]
    validated: Callable[[int, MetricRecord], MetricRecord | None]
    """Each is given a round's results, and gives the metrics to keep."""
    evaluate_fn: EvaluateFn | None
    result: Result = field(default_factory=Result)
    events: list[Event] = field(default_factory=list)
    _rounds: list[Round] = field(default_factory=list)
    _open: bool = False
    """Whether the last round may yet have a checkpoint."""
    _scores: dict[int, float] = field(default_factory=dict)

    def following(self, job: Job) -> Job:
        """The job, with this among those whom it tells."""

        def listen(event: Event) -> None:
            job.listener(event)
            self._hear(event)

        def observe(checkpoint: Checkpoint) -> None:
            job.observer(checkpoint)
            if self._is_own(checkpoint.strategy):
                self._end_round(record_of(checkpoint.model))

        return replace(job, listener=listen, observer=observe)

    def finish(self, model: Model) -> Result:
        self._end_round(None)
        for number, score in sorted(self._scores.items()):
            if (metrics := self.validated(number, MetricRecord({"f1": score}))) is not None:
                self.result.evaluate_metrics_clientapp[number] = metrics
        self.result.arrays = record_of(model)
        self._evaluate(len(self._rounds) + 1, self.result.arrays)
        return self.result

    def _is_own(self, strategy: str) -> bool:
        return strategy != BASELINE or self.strategy == BASELINE

    def _hear(self, event: Event) -> None:
        self.events.append(event)
        if not self._is_own(event.strategy):
            return
        if isinstance(event, Round):
            self._end_round(None)
            self._rounds.append(event)
            self._open = True
        elif isinstance(event, Decision) and event.candidate == "checkpoint":
            numbers = {(each.stage, each.round): number for number, each in enumerate(self._rounds, 1)}
            if event.pooled_after is not None and (number := numbers.get((event.stage, event.round))):
                self._scores[number] = event.pooled_after

    def _end_round(self, checkpoint: ArrayRecord | None) -> None:
        if not self._open:
            return
        self._open, number, last = False, len(self._rounds), self._rounds[-1]
        figures = last.model_dump(include={"participants", "loss"}, exclude_none=True)
        if (metrics := self.trained(number, checkpoint, MetricRecord(figures))) is not None:
            self.result.train_metrics_clientapp[number] = metrics
        if checkpoint is not None:
            self._evaluate(number, checkpoint)

    def _evaluate(self, number: int, arrays: ArrayRecord) -> None:
        if self.evaluate_fn and (metrics := self.evaluate_fn(number, arrays)) is not None:
            self.result.evaluate_metrics_serverapp[number] = metrics
