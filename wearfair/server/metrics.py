"""A snapshot as Prometheus metrics. Scores run from 0 to 1, and one that is undefined has no sample."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from wearfair.events import Figure
from wearfair.fairness.alarms import Kind
from wearfair.study.snapshot import Snapshot
from wearfair.study.status import State, Status


@dataclass(frozen=True)
class Metrics:
    """A collector for `prometheus_client.generate_latest`."""

    now: Snapshot

    def collect(self) -> Iterator[Metric]:
        now = self.now
        states = get_args(State) if now.status else ("training", "silent", "finished")
        yield _gauge(
            "state", "1 for the present state", {state: state == now.state for state in states}, "state"
        )
        yield _gauge("epsilon_budget", "The budget of differential privacy", now.epsilon)
        yield from self._training()
        yield from self._checkpoints()
        yield from self._audit()
        if now.status:
            yield _gauge("problems", "Of nodes and of the study's files", len(now.problems))
            yield _gauge("nodes_enrolled", "Without the revoked", len(now.nodes))
            yield from _fleet(now.status)
            yield from self._releases(now.status)
            yield from self._monitoring()

    def _training(self) -> Iterator[Metric]:
        fold, step = next(reversed(self.now.progress.items()), (None, None))
        rounds = {(step.strategy, step.stage): step.round} if step else {}
        yield _gauge("round", "The latest round of training", rounds, "strategy", "stage")
        series = {
            (part, "all" if cluster is None else cluster): made
            for (part, cluster), made in self.now.decisions(fold).items()
        }
        best = {
            key: made[-1].f1_after if made[-1].accepted else made[-1].f1_before
            for key, made in series.items()
        }
        yield _gauge("validation_f1", "Of the best model so far", best, "model", "cluster")
        outcomes = Counter(
            (*key, "accepted" if one.accepted else "refused") for key, made in series.items() for one in made
        )
        yield _gauge("decisions", "On candidates, in this run", outcomes, "model", "cluster", "outcome")

    def _checkpoints(self) -> Iterator[Metric]:
        points = self.now.checkpoints
        ends = {
            (point.stage, point.round, name, end): value
            for point in points
            for name, figure in point
            if isinstance(figure, Figure)
            for end, value in figure
        }
        meaning = "The worst subgroup's F1 and BHE on validation participants, with 95% intervals"
        yield _gauge("checkpoint", meaning, ends, "stage", "round", "figure", "end")
        worst = {(point.stage, point.round, point.worst_group): 1 for point in points if point.worst_group}
        yield _gauge(
            "checkpoint_worst", "1 for the worst-served subgroup", worst, "stage", "round", "subgroup"
        )

    def _audit(self) -> Iterator[Metric]:
        if audit := self.now.audit:
            figures = {"f1": audit.f1, "baseline_f1": audit.baseline_f1, **dict(audit.bhe)}
            ends = {(name, end): value for name, estimate in figures.items() for end, value in estimate}
            yield _gauge(
                "held_out", "F1 and BHE of the latest audit, with 95% intervals", ends, "figure", "end"
            )
            yield _gauge("harmed_subgroups", "Shown to be harmed in the latest audit", len(audit.harmed))

    def _releases(self, status: Status) -> Iterator[Metric]:
        history = self.now.history
        yield _gauge("run", "The number of the present run", status.run)
        in_use = {history.in_use.part: history.in_use.run} if history.in_use else {}
        yield _gauge("run_in_use", "The run whose model phones use", in_use, "model")
        holding = sum(node.model == history.in_use for node in self.now.nodes) if history.in_use else None
        yield _gauge("nodes_up_to_date", "That hold the model in use", holding)
        kept_back = bool(history.entries) and history.entries[-1].action == "keep_back"
        yield _gauge("kept_back", "1 if the gate kept the newest model back", kept_back)
        yield _gauge("epsilon_spent", "By the participants who have spent most", self.now.epsilon_spent)

    def _monitoring(self) -> Iterator[Metric]:
        checks, measured = self.now.checks, self.now.measured
        raised = Counter(alarm.kind for _, alarm in self.now.alarms)
        yield _gauge("alarms", "That stand", {kind: raised[kind] for kind in get_args(Kind)}, "kind")
        scores = {name: subgroup.f1 for name, subgroup in measured.subgroups.items()} if measured else {}
        yield _gauge("new_rows_f1", "In the latest round that had new rows", scores, "subgroup")
        yield _gauge("evaluation_interval_seconds", "0 if monitoring is off", 3600 * self.now.every_hours)
        since = (measured or checks[0]).time.timestamp() if checks else None
        yield _gauge(
            "evaluation_timestamp_seconds",
            "When new rows were last measured, or else monitoring began",
            since,
        )
        yield _gauge(
            "monitoring_stopped", "1 once its privacy budget is spent", bool(checks) and checks[-1].last
        )


def _fleet(status: Status) -> Iterator[Metric]:
    yield _gauge("nodes_online", "Connected now", status.nodes_online)
    yield _gauge("nodes_asked", "For the latest sum", status.nodes_asked)
    yield _gauge("nodes_dropped", "Out of the latest sum", status.nodes_dropped)
    yield _gauge("participants_online", "Seen lately, as last counted", status.participants, "role")
    yield _gauge("participants_needed", "For the run to go on", status.needed, "role")
    yield CounterMetricFamily("wearfair_sums", "Secure sums completed", status.sums)
    yield CounterMetricFamily("wearfair_sums_abandoned", "Secure sums left masked", status.sums_abandoned)
    yield CounterMetricFamily("wearfair_dropouts", "Nodes that dropped out of a sum", status.dropouts)


def _gauge(
    name: str, meaning: str, values: Mapping[Any, float | None] | float | None, *labels: str
) -> Metric:
    gauge = GaugeMetricFamily(f"wearfair_{name}", meaning, labels=labels)
    for key, value in (values if isinstance(values, Mapping) else {(): values}).items():
        if value is not None:
            gauge.add_metric([*map(str, key if isinstance(key, tuple) else [key])], value)
    return gauge
