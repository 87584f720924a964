import numpy as np
import polars as pl
import pytest

import wearfair
from wearfair.strategies.flare import clustering

SHORT = {
    "folds": 1,
    "network": {"encoder": [16, 8], "members": 2},
    "training": {"rounds": 15, "server_rate": 0.03},
}


@pytest.fixture(scope="package", autouse=True)
def _without_umap():
    """It takes long to import, and the first two figures of a wearer's descriptor say enough."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clustering, "embed", lambda prototypes, seed: prototypes[:, 1:3])
        yield


@pytest.fixture(scope="package")
def short():
    return wearfair.Settings.of(SHORT)


@pytest.fixture(scope="package")
def table():
    """Two kinds of people whose rows look alike. Hours pass unevenly, and some labels are missing."""
    random, owner = np.random.default_rng(0), np.repeat(np.arange(40), 50)
    a, b = random.normal(size=(2, len(owner)))
    high = a + np.where(owner % 2, 1.3, -1.3) + random.normal(0, 0.5, len(owner)) > 0
    hours = random.choice([0, 1, 1, 1, 2, 9], (40, 50)).cumsum(1).ravel()
    return pl.DataFrame(
        {
            "participant": [f"p{number:02}" for number in owner],
            "label": pl.Series(np.where(high, "high", "low")).set(
                pl.Series(random.random(len(a)) < 0.2), None
            ),
            "time": (np.datetime64("2024-03-01", "us") + hours.astype("timedelta64[h]")),
            "a": a,
            "b": pl.Series(np.where(b > 1, np.nan, b)).fill_nan(None),
        }
    )


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("delayed")


@pytest.fixture(scope="package")
def run(table, short, folder):
    return wearfair.simulate(table, label_delay="3h", config=short, out=folder)
