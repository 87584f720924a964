"""One fold's federation: its nodes, the grid that reaches them, and the ServerApp on top."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Literal

import torch
from flwr.app import Context, RecordDict
from flwr.serverapp import Grid

from wearfair.errors import UserError
from wearfair.events import Listener
from wearfair.model.threads import one_thread
from wearfair.server.app import Trained, server_app, train
from wearfair.settings import Settings
from wearfair.simulation.checkpoints import CheckpointAudit
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.folds import Fold
from wearfair.simulation.grid import LocalGrid
from wearfair.simulation.pooling import pool_for
from wearfair.simulation.ray_grid import RayGrid, capacity
from wearfair.simulation.shards import Shard
from wearfair.simulation.worker_grid import WorkerGrid
from wearfair.strategies import strategy_named
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.job import Job
from wearfair.study.folder import SAMPLE
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import Ledger

SHARD_PARTICIPANTS, SHARD_VALUES, MOST_SHARDS = 40, 500_000, 8
"""A core of its own pays for so many training participants, or so many feature values."""


@dataclass(frozen=True)
class Engine:
    """Where nodes run. It changes how long a run takes, and the result only by rounding."""

    name: Literal["local", "ray"] = "local"
    device: str = "cpu"
    cores: int = 1
    """How many the local engine may use for one fold."""

    def __post_init__(self) -> None:
        if self.name not in ("local", "ray"):
            raise UserError(f"There is no engine {self.name!r}. Choose local or ray.")
        if self.name == "ray" and not find_spec("ray"):
            raise UserError('The Ray engine needs Ray. In a clone, run: pip install ".[ray]"')
        if self.device not in ("cpu", "cuda"):
            raise UserError(f"There is no device {self.device!r}. Choose cpu or cuda.")
        if self.device == "cuda" and self.name == "local" and not torch.cuda.is_available():
            raise UserError(
                "PyTorch sees no CUDA device here. Install a CUDA build of it, or use --device cpu."
            )

    @contextmanager
    def grid(self, cohort: Cohort, fold: Fold, settings: Settings) -> Iterator[Grid]:
        """Nodes get neither attributes nor a role for held-out participants, so no task can read those."""
        roles = {name: role for name, role in fold.roles.items() if role != "held_out"}
        minimum = fold.minimum if settings.privacy.secure else None
        sampled = (_sample(fold, settings) or math.inf) / len(fold.members("training"))
        whole = Shard(cohort.samples, roles, 1, self.device, minimum, settings.seed, sampled=sampled)
        worth = max(
            len(fold.members("training")) // SHARD_PARTICIPANTS, cohort.samples.x.size // SHARD_VALUES
        )
        grid: LocalGrid | RayGrid | WorkerGrid
        if self.name == "ray":
            grid = RayGrid(whole.divided(capacity(self.device)))
        elif minimum or self.device == "cuda" or (parts := min(self.cores, worth, MOST_SHARDS)) <= 1:
            grid = whole.grid()
        else:
            grid = WorkerGrid([*whole.divided(parts)])
        with one_thread(), closing(grid):
            yield grid


def _sample(fold: Fold, settings: Settings) -> int | None:
    """As a study's, but 100 at least, since traffic is free. Under a budget it would only lose signal."""
    quarter = min(max(round(Rules.sampled_share * len(fold.members("training"))), 100), SAMPLE)
    return None if settings.privacy.epsilon else settings.training.sample or quarter


def fold_federation(grid: Grid, fold: Fold, settings: Settings, journal: Journal | None = None) -> Federation:
    secure = settings.privacy.secure  # only then is each participant a node, for the server to choose among
    sample = _sample(fold, settings) if secure else None
    rules = Rules(fold.minimum, sample=sample, sampled_share=1, masked=secure, seed=settings.seed)
    ledger = Ledger(budget=settings.privacy.budget)
    return Federation(grid, rules, journal, ledger)


def fold_job(
    grid: Grid,
    cohort: Cohort,
    fold: Fold,
    settings: Settings,
    listener: Listener,
    journal: Journal | None = None,
    strategy: type[SumStrategy] | None = None,
) -> Job:
    """For `strategy`, or else for the one that the settings name."""
    return Job(
        fold_federation(grid, fold, settings, journal),
        cohort.manifest,
        settings,
        listener,
        pool_for(strategy or strategy_named(settings.strategy, simulated=True), cohort, fold),
    )


def train_fold(cohort: Cohort, fold: Fold, settings: Settings, engine: Engine, listener: Listener) -> Trained:
    results: list[Trained] = []

    def conduct(grid: Grid, _: Context) -> None:
        job = fold_job(grid, cohort, fold, settings, listener)
        if fold.number in (0, None) and not job.private:  # the first to train, and the one that is kept
            job = replace(job, observer=CheckpointAudit(cohort, fold, settings, listener))
        results.append(train(job))

    with engine.grid(cohort, fold, settings) as grid:
        server_app(conduct)(grid, Context(grid.run.run_id, 0, {}, RecordDict(), {}))
    return results[0]
