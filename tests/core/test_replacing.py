"""A run is replaced only by a whole one, and no worker outlives its command."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from wearfair.errors import UserError
from wearfair.settings import Settings
from wearfair.simulation.folder import Provenance, RunFolder

PROVENANCE = Provenance(description="", synthetic=True, data=None, digest="")


def contents(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*") if file.is_file()}


def write(folder, words, then=lambda draft: None):
    with folder.writing(Settings(), PROVENANCE.model_copy(update={"description": words})) as draft:
        draft.model.mkdir()
        for file in (draft.model / "manifest.json", draft.predictions):
            file.write_text(words)
        then(draft)


@pytest.fixture
def earlier(tmp_path):
    write(folder := RunFolder(tmp_path, overwrite=True), "old")
    for name in ("model/mine.onnx", "notes.txt", "explain.html"):
        (tmp_path / name).write_text(name)
    return folder


def test_an_interrupted_run_leaves_the_earlier_one_as_it_was(earlier):
    def interrupt(draft):
        assert earlier.newest == draft
        raise KeyboardInterrupt

    before = contents(earlier.path)
    with pytest.raises(KeyboardInterrupt):
        write(earlier, "new", interrupt)
    assert contents(earlier.path) == before


def test_a_whole_run_takes_its_place_even_if_interrupted_then(earlier, monkeypatch):
    def interrupt_the_first_move(_):
        def interrupt(*_):
            monkeypatch.undo()
            raise KeyboardInterrupt

        monkeypatch.setattr(Path, "replace", interrupt)

    with pytest.raises(KeyboardInterrupt):
        write(earlier, "new", interrupt_the_first_move)
    after = contents(earlier.path)
    assert (
        after["model/manifest.json"] == after["predictions.csv"] == earlier.provenance().description == "new"
    )
    assert {"model/mine.onnx", "notes.txt"} <= set(after)
    assert "explain.html" not in after


def test_a_second_run_is_refused_a_folder_that_is_being_written(earlier):
    def intrude(_):
        with pytest.raises(UserError, match="Another simulation is writing"):
            write(earlier, "second")

    write(earlier, "first", intrude)
    assert earlier.predictions.read_text() == "first"


def test_of_two_runs_that_found_a_folder_empty_the_later_replaces_nothing(tmp_path):
    first, second = (RunFolder.create(tmp_path, overwrite=False) for _ in range(2))
    write(first, "first")
    with pytest.raises(UserError, match="holds an earlier run"):
        write(second, "second")
    assert first.predictions.read_text() == "first"


WORKING = """
import os, time
from wearfair.simulation import workers
from wearfair.simulation.workers import as_a_command, shared_out

workers._prepare = int  # this work needs none of a run's imports

def work():
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(30)

with as_a_command():
    list(shared_out(work, [(), ()], 2))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("stop", "status"), [("SIGTERM", 143), ("SIGKILL", -9)])
def test_workers_end_with_their_command(stop, status):
    def running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    command = [sys.executable, "-c", WORKING]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(2)]
        os.kill(parent.pid, signal.Signals[stop])
    assert parent.returncode == status
    deadline = time.monotonic() + 10
    while any(map(running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(running, pids))
