"""The audit of a strategy that a user's own ServerApp has trained."""

from pathlib import Path

from wearfair.errors import UserError
from wearfair.events import BASELINE
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.result import Audit
from wearfair.report import RunCard, write_report
from wearfair.roles import MIN_PARTICIPANTS
from wearfair.server.evaluation import evaluate
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.fedavg import FedAvg


def audit_on_nodes(strategy: SumStrategy, *, out: str | Path | None = None) -> Audit:
    """Score a trained strategy against FedAvg on the held-out participants, from masked sums.

    Subgroups are those of the settings' `[levels]` and `[edges]`. A strategy whose model doesn't hold the
    baseline has that trained now.

    Args:
        out: The folder for `report.html` and `report.json`.
    """
    if not hasattr(strategy, "model"):
        raise UserError("Give the strategy itself, after its `start` has ended.")
    job, model = strategy.given_job, strategy.model
    if (held_out := job.federation.size("held_out")) < MIN_PARTICIPANTS:
        raise UserError(f"An audit needs {MIN_PARTICIPANTS} held-out participants, and there are {held_out}.")
    events, baseline = list(strategy.events), model if strategy.name == BASELINE else model.baseline
    if baseline is None:
        (benign := FedAvg(job)).start(job.federation.grid)
        events, baseline = benign.events + events, benign.model
    declared = [
        *(Attribute(name, levels=levels) for name, levels in job.settings.levels.items()),
        *(Attribute(name, edges=tuple(sorted(set(edges)))) for name, edges in job.settings.edges.items()),
    ]
    audit = evaluate(job.federation, model, baseline, declared, job.settings.reported_specificity)
    audit.synthetic = job.manifest.synthetic
    if out is not None:
        privacy = "The server saw only masked sums."
        if budget := job.settings.privacy.budget:
            privacy += (
                f" They carry noise for differential privacy: ε = {budget.epsilon:g}, δ = {budget.delta:g}."
            )
        card = RunCard(
            data="The nodes of a Flower app",
            strategy=strategy.name,
            evaluation="Held-out participants, who took no part in training or in any choice within it",
            features=job.manifest.features,
            settings=strategy.job.settings.toml(),
            privacy=privacy,
            events=events,
        )
        write_report(audit, out, run=card)
    return audit
