from functools import partial

import pytest
from programs import run_wearfair


@pytest.fixture
def write(tmp_path):
    """Write text or bytes under the test's folder, and return the path."""

    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def wearfair(tmp_path):
    """Run the command in a process of its own."""
    return partial(run_wearfair, cwd=tmp_path)


@pytest.fixture(scope="session")
def exports(shared):
    return shared / "exports"
