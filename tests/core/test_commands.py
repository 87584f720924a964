import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from programs import run_wearfair

import wearfair
from wearfair.errors import UserError
from wearfair.simulation.synthetic import synthetic_cohort


def command(*words, cwd=None):
    """An installed program, with a worker."""
    program, two = Path(sys.executable).with_name(words[0]), os.environ | {"LOKY_MAX_CPU_COUNT": "2"}
    return subprocess.run(
        [program, *map(str, words[1:])], cwd=cwd, env=two, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def simulated(tmp_path_factory, quick):
    """The folder of a run of the synthetic cohort, and what the terminal showed."""
    home = tmp_path_factory.mktemp("home")
    (home / "quick.toml").write_text(quick.toml())
    done = command("flower-simulation", "--num-clients", 30, "--folds", 2, "--config", "quick.toml", cwd=home)
    assert done.returncode == 0, done.stderr
    [folder] = (home / "runs").iterdir()
    return folder, done


def test_a_run_writes_its_files_and_says_where(simulated, quick):
    folder, done = simulated
    assert not done.stderr
    for words in (
        "Fold 1: flare pretraining",
        "Final model",
        "device: band",
        "ΔB",
        f"{folder.name}/report.html",
    ):
        assert words in done.stdout
    predictions = pl.read_csv(folder / "predictions.csv")
    assert {
        "participant",
        "row",
        "fold",
        "label",
        "prediction",
        "baseline_prediction",
        "cluster",
        "p_low_mood",
    } <= set(predictions.columns)
    assert predictions["row"].to_list() == list(range(len(predictions)))
    assert predictions.group_by("participant").agg(pl.col("fold").n_unique())["fold"].to_list() == [1] * 30
    report = json.loads((folder / "report.json").read_text())
    assert (
        report["bhe"]["benefit"]["low"] < report["bhe"]["benefit"]["value"] < report["bhe"]["benefit"]["high"]
    )
    assert wearfair.Settings.of(folder / "settings.toml").toml() == quick.but(folds=2).toml()
    assert {json.loads(line)["event"] for line in (folder / "events.jsonl").read_text().splitlines()} == {
        "round",
        "decision",
    }


def test_every_output_calls_the_generated_cohort_synthetic(simulated):
    folder, done = simulated
    files = ["report.html", "report.json", "predictions.csv", "run.json", "model/manifest.json"]
    assert all(
        "synthetic" in text.lower()
        for text in [done.stdout, *((folder / name).read_text() for name in files)]
    )
    assert wearfair.load(folder).manifest.synthetic


def test_predict_matches_python_and_keeps_the_order_of_the_input(simulated, tmp_path):
    samples = synthetic_cohort(3, seed=9)[0].sample(fraction=1, shuffle=True, seed=0)
    samples.select(reversed(samples.columns)).write_csv(tmp_path / "in.csv")
    done = command(
        "wearfair", "predict", simulated[0] / "model", tmp_path / "in.csv", "--out", tmp_path / "out.csv"
    )
    assert done.returncode == 0, done.stderr
    written = pl.read_csv(tmp_path / "out.csv")
    assert written.select("participant", "time", "label").equals(
        samples.select("participant", "time", "label")
    )
    assert written["history_rows"].equals(samples["time"], check_names=False)

    frame = pd.read_csv(tmp_path / "in.csv").set_index(pd.RangeIndex(len(samples))[::-1])
    predictions = wearfair.load(simulated[0]).predict(frame)
    assert predictions.index.equals(frame.index)
    assert predictions["p_low_mood"].to_list() == written["p_low_mood"].to_list()


def test_predict_keeps_a_runs_own_predictions_and_says_who_has_no_history(simulated, tmp_path):
    samples = synthetic_cohort(3, seed=9)[0]
    samples.filter(pl.col("time") == 5).write_csv(tmp_path / "new.csv")
    samples.filter(pl.col("time") < 5, pl.col("participant") != samples["participant"][0]).write_csv(
        tmp_path / "old.csv"
    )
    predict = "predict", simulated[0], "new.csv", "--history", "old.csv", "--out"
    assert "1 of 3. old.csv has none" in run_wearfair(*predict, "out.csv", cwd=tmp_path).stdout

    held_out = simulated[0] / "predictions.csv"
    before = held_out.read_bytes()
    assert "held-out predictions" in run_wearfair(*predict, held_out, cwd=tmp_path).stderr
    assert held_out.read_bytes() == before


def test_an_earlier_run_is_replaced_only_when_asked(make_table, quick, tmp_path):
    wearfair.simulate(make_table(), config=quick, out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    first = (tmp_path / "predictions.csv").read_bytes()
    with pytest.raises(UserError, match="holds an earlier run"):
        wearfair.simulate(make_table(), config=quick, out=tmp_path, seed=1)
    assert (tmp_path / "predictions.csv").read_bytes() == first
    wearfair.simulate(make_table(), config=quick, out=tmp_path, seed=1, overwrite=True)
    assert (tmp_path / "predictions.csv").read_bytes() != first
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(UserError, match="is not an earlier run"):
        wearfair.simulate(make_table(), config=quick, out=tmp_path / "model", overwrite=True)


def test_a_mistake_ends_in_one_message(tmp_path):
    (tmp_path / "bad.toml").write_text("[training]\nround = 3\n")
    done = command("wearfair", "simulate", "--config", "bad.toml", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "bad.toml: training.round: no such setting here" in done.stderr
    assert not (tmp_path / "runs").exists()


def test_a_damaged_or_newer_model_is_refused(simulated, tmp_path):
    wearfair.load(simulated[0]).save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    (tmp_path / "weights.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="is damaged"):
        wearfair.load(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(UserError, match="format_version"):
        wearfair.load(tmp_path)


def test_help_imports_nothing_heavy():
    script = (
        "import sys, atexit, wearfair.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
    )
    assert "simulate" in done.stdout
    assert not {"torch", "flwr", "polars", "numpy"} & set(done.stdout.split())


def test_a_missing_extra_is_refused_before_an_earlier_run_is_replaced(make_table, tmp_path, monkeypatch):
    (tmp_path / "run.json").write_text("earlier")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match="needs Ray"):
        wearfair.simulate(make_table(), engine="ray", out=tmp_path, overwrite=True)
    assert (tmp_path / "run.json").read_text() == "earlier"


def test_the_version_is_the_installed_one():
    assert command("wearfair", "--version").stdout == f"wearfair {version('wearfair')}\n"


def test_a_series_or_dotted_dates_get_the_right_advice(simulated, make_table):
    with pytest.raises(UserError, match="but got a Series"):
        wearfair.load(simulated[0]).predict(pd.Series({"steps": 1}))
    with pytest.raises(UserError, match="--time-column 'Datum'"):
        wearfair.simulate(make_table().with_columns(Datum=pl.lit("01.03.2024")))
