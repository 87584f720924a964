import joblib
import numpy as np
import polars as pl
import pytest

import wearfair


@pytest.fixture(scope="session")
def brief():
    """A few rounds of a small network, without clusters, whose first use costs seconds."""
    return {
        "network": {"encoder": [8], "members": 1},
        "training": {"rounds": 5, "server_rate": 0.1, "smoothing": 0.3},
        "flare": {"adaptation_rounds": 1, "most_clusters": 1},
    }


@pytest.fixture(scope="session")
def table():
    """30 people, whose label follows how far `a` is above their own level."""
    rng = np.random.default_rng(0)
    owner = np.repeat(np.arange(30), 20)
    own, b, noise = rng.normal(size=(3, len(owner)))
    return pl.DataFrame(
        {
            "participant": [f"p{number:02}" for number in owner],
            "time": np.tile(np.arange(20), 30),
            "label": np.where(own + noise / 2 > 0, "yes", "no"),
            "a": own + rng.normal(size=30)[owner] / 2,
            "b": b,
        }
    )


@pytest.fixture(scope="session")
def people(table):
    return (
        table.select("participant")
        .unique(maintain_order=True)
        .with_columns(site=pl.Series(["<script>north</script>", "south"] * 15))
    )


@pytest.fixture(scope="session")
def one_split(table, people, brief, tmp_path_factory):
    return wearfair.simulate(
        table, attributes=people, config=brief, folds=1, out=tmp_path_factory.mktemp("run")
    )


@pytest.fixture(autouse=True, scope="module")
def in_turns():
    """Starting workers takes longer than these runs do."""
    with joblib.parallel_config("sequential"):
        yield
