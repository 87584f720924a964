"""What a researcher sees in Python: summaries, progress, the API's page and the tutorial."""

import json
import os
import re
import threading
from pathlib import Path

import joblib
import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient

import wearfair

ROOT = Path(__file__).parents[2]
API = (ROOT / "docs/api.md").read_text()


def test_dir_and_the_page_list_the_api():
    listed = re.findall(r"^\| `(\w+)` \|", API, re.M)
    assert sorted(listed) == sorted(wearfair.__all__) == [n for n in dir(wearfair) if not n.startswith("_")]
    assert all(callable(getattr(wearfair, name)) for name in listed)


def test_results_are_short_and_users_words_stay_text(one_split, table, brief, tmp_path):
    hostile = table.with_columns(pl.col("label").replace("yes", "<script>\x1b[2J"))
    hostile.write_csv(path := tmp_path / "<script>.csv")
    comparison = wearfair.compare(path, strategies="fedavg", seeds=1, folds=1, config=brief)
    model = wearfair.simulate(hostile, config=brief, folds=1).model
    prepared = wearfair.prepare(path, wearfair.Recipe(kind="table"))
    for result in (one_split, one_split.audit, model, comparison, prepared, wearfair.check(hostile)):
        text, page = repr(result), result._repr_html_()
        assert str(result) == text
        assert len(text) < 800
        assert len(page) < 6000
        assert "&lt;script&gt;" in page
        assert "<script" not in page
        assert "\x1b" not in text + page
    for result in (one_split, one_split.audit):
        assert f"F1: {one_split.audit.f1.value:.3f} (" in repr(result)


def test_progress_is_quiet_off_a_terminal_unless_asked_for(table, brief, capsys, monkeypatch):
    def said(**options):
        wearfair.simulate(table, config=brief, folds=1, **options)
        return "".join(capsys.readouterr())

    assert not said()
    assert "Fold 0: flare pretraining" in said(progress=True)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Fold 0: flare" in said()
    assert not said(progress=False)


def test_a_callback_hears_every_event_of_the_workers_here(table, brief, monkeypatch):
    monkeypatch.setattr("wearfair.simulation.run.cpu_count", lambda: 2)
    heard, lock = [], threading.Lock()  # which can't travel to a worker

    def callback(event):
        with lock:
            heard.append((os.getpid(), event))

    with joblib.parallel_config("loky"):
        run = wearfair.simulate(table, config=brief, folds=2, callback=callback)
    assert {pid for pid, _ in heard} == {os.getpid()}
    assert sorted((event for _, event in heard), key=lambda e: (e.fold is None, e.fold)) == run.events


def test_a_callbacks_exception_ends_the_run(table, brief, tmp_path):
    with pytest.raises(ZeroDivisionError):
        wearfair.simulate(table, config=brief, folds=1, callback=lambda event: 1 / 0, out=tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_the_pages_examples_run(table, brief, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.write_csv("samples.csv")
    of = wearfair.Settings.of
    monkeypatch.setattr(
        wearfair.Settings, "of", lambda c: of(brief).but(**c) if isinstance(c, dict) else of(c or brief)
    )
    names = {}
    for example in re.findall(r"^```python\n(.*?)^```", API, re.M | re.S):
        exec(example, names)
    assert names["run"].validation == names["best"]
    assert len({each.f1 for each in names["tried"]}) > 1
    assert len(names["run"].by_seed) == 3
    assert len(names["losses"]) >= 10
    assert min(names["scores"]) > 0.6
    assert len(set(names["search"].cv_results_["mean_test_score"])) == 2


def test_the_tutorial_runs_in_a_kernel(shared, brief, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    export = shared.resolve() / "exports/lifesnaps/daily_fitbit_sema_df_unprocessed.csv"
    code[0].source += f"\nexport, config = {str(export)!r}, {brief | {'folds': 2}!r}"
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    assert all(cell.outputs[-1].data["text/html"] for cell in code[1:])
    *before, progress, summary = code[3].outputs
    assert "71 participants" in before[0].text
    assert progress.data["text/plain"].startswith("Trained in")
    report = json.loads((tmp_path / "lifesnaps-run/report.json").read_text())
    assert f"{report['f1']['value']:.3f}" in summary.data["text/html"]
    assert "gender" in summary.data["text/html"]
