from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.engine import fold_job
from wearfair.simulation.folds import Fold
from wearfair.simulation.pooling import attributes_for, pool_for
from wearfair.simulation.shards import Shard
from wearfair.strategies import strategy_named

PEOPLE, ROWS = 60, 80
# One checkpoint, at the end: a choice by pooled F1 would undo the trade that these methods are meant to make.
SMALL = Settings().but(
    network={"encoder": (16, 8), "members": 2},
    training={"rounds": 40, "check_every": 40, "server_rate": 0.04, "weight_decay": 0.1},
)


def tables(share_ill=(0.5, 0.5)):
    """A strong sensor shows illness, but not through the skin of one in five. A weak one shows it in all."""
    random, owner = np.random.default_rng(0), np.repeat(np.arange(PEOPLE), ROWS)
    names, dark = np.array([f"p{number:02}" for number in range(PEOPLE)]), np.arange(PEOPLE) % 5 == 0
    ill = random.random(len(owner)) < np.take(share_ill, dark[owner].astype(int))
    samples = {
        "participant": names[owner],
        "label": np.where(ill, "ill", "healthy"),
        "strong": random.normal(4 * (ill & ~dark[owner]), 0.5),
        "weak": random.normal(1.2 * ill, 1),
    }
    return pl.DataFrame(samples), pl.DataFrame(
        {"participant": names, "skin": np.where(dark, "dark", "light")}
    )


class Planted:
    """A cohort of whom 35 train, 5 validate and 20 are held out."""

    def __init__(self, samples, attributes):
        self.cohort = load_cohort(samples, attributes)
        roles = ["training"] * 35 + ["validation"] * 5 + ["held_out"] * 20
        self.fold = Fold.of(
            0, dict(zip(self.cohort.samples.participants, roles, strict=True)), self.cohort.samples
        )
        self.held_out = self.cohort.samples.select(self.fold.members("held_out"))
        self.ill, self.dark = self.held_out.y == 1, self.held_out.owner % 5 == 0

    def strategy(self, name, settings=SMALL, **tuning):
        kind = strategy_named(name, simulated=True)
        settings = settings.but(tuning={kind.method(): tuning})
        roles = {name: role for name, role in self.fold.roles.items() if role != "held_out"}
        grid = Shard(self.cohort.samples, roles, 1, "cpu", None, settings.seed).grid()
        job = fold_job(grid, self.cohort, self.fold, settings, lambda event: None)
        return kind(replace(job, pool=pool_for(kind, self.cohort, self.fold)))

    def risk(self, name, settings=SMALL, **tuning):
        """The probability of illness in each held-out row."""
        strategy = self.strategy(name, settings, **tuning)
        return strategy.predictor()(
            self.held_out, attributes_for(type(strategy), self.cohort, self.held_out)
        )[:, 1]


@pytest.fixture(scope="session")
def small():
    return SMALL


@pytest.fixture(scope="session")
def frames():
    return tables()


@pytest.fixture(scope="session")
def planted(frames):
    return Planted(*frames)


@pytest.fixture(scope="session")
def benign(planted):
    return planted.risk("fedavg")


@pytest.fixture(scope="session")
def unequal_rates():
    """Illness is far commoner in the minority, and a feature gives away who they are."""
    samples, attributes = tables(share_ill=(0.3, 0.8))
    tone = samples.join(attributes, "participant", maintain_order="left")["skin"] == "dark"
    return Planted(samples.drop("strong").with_columns(tone=tone.cast(pl.Float64)), attributes)
