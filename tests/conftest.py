import os
from pathlib import Path

import pytest
from hypothesis import settings

from wearfair.garbage import collect_seldom

# The suite's own processes fill the cores, and results depend on their number. See `two_cores`.
os.environ.update(OMP_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")
collect_seldom()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


SLOWEST = ("test_phones_over_tls", "test_real_life", "test_stock", "test_ray", "test_encoders", "test_docs")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no process is left to finish one alone."""
    items.sort(key=lambda item: item.path.stem not in SLOWEST)


@pytest.fixture
def two_cores(monkeypatch):
    """Folds then go to a worker too, and so does a part of a lone fold that is large enough."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")


@pytest.fixture(scope="session")
def shared():
    """The folder of real cohorts and device exports, which is not part of the project."""
    folder = Path(os.environ.get("WEARFAIR_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no real data at {folder}; set WEARFAIR_SHARED")
    return folder
