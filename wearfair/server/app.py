"""The one ServerApp, for simulations and deployments. Only the grid under it differs."""

from collections.abc import Callable
from typing import NamedTuple

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from wearfair.model.model import Model
from wearfair.strategies import strategy_named
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.fedavg import FedAvg
from wearfair.strategies.job import Job


class Trained(NamedTuple):
    model: Model
    baseline: Model
    """Benign FedAvg on the same participants, against which BHE is measured."""


def train(job: Job) -> Trained:
    """Train the baseline and the strategy that the settings name."""
    named = strategy_named(job.settings.strategy, simulated=job.pool is not None)

    def trained(kind: type[SumStrategy]) -> Model:
        (strategy := kind(job)).start(job.federation.grid)
        return strategy.model

    if named is FedAvg or named.holds_baseline:
        model = trained(named)
        return Trained(model, model.baseline or model)
    baseline, model = job.federation.together(lambda: trained(FedAvg), lambda: trained(named))
    return Trained(model, baseline)


def server_app(conduct: Callable[[Grid, Context], None]) -> ServerApp:
    """An app in which `conduct` sets up a federation on the grid, calls `train`, and keeps the result."""
    app = ServerApp()
    app.main()(conduct)
    return app
