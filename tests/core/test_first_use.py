"""What a newcomer is told by a simulation."""

import subprocess
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import recall_score
from typer.testing import CliRunner

import wearfair
import wearfair.cli.simulate
from wearfair.events import Round
from wearfair.settings import Settings
from wearfair.simulation.progress import Screen
from wearfair.simulation.synthetic import synthetic_cohort


@pytest.mark.parametrize("classes", [2, 3])
def test_a_threshold_is_told_with_the_rates_that_it_reached(classes, quick, tmp_path):
    samples = synthetic_cohort(25)[0].filter(pl.col("time") < 30)
    first = samples["label"][0]
    rest = pl.format("other{}", pl.col("time") % (classes - 1))
    samples.with_columns(label=pl.when(label=first).then(pl.lit("case")).otherwise(rest)).write_csv(
        data := tmp_path / "samples.csv"
    )
    (config := tmp_path / "quick.toml").write_text(Settings.of(quick).toml())
    words = ["--data", data, "--config", config, "--out", tmp_path / "run", "--strategy", "fedavg"]
    words += ["--folds", 1, "--specificity", 0.9, "--positive", "case"]
    said = " ".join(CliRunner().invoke(wearfair.cli.app, ["simulate", *map(str, words)]).output.split())

    table = pl.read_csv(tmp_path / "run/predictions.csv")
    truth, flagged = table["label"] == "case", table["prediction"] == "case"
    for view in (said, (tmp_path / "run/report.html").read_text()):
        assert f"“case” from a probability of {wearfair.load(tmp_path / 'run').threshold.at:.3g}," in view
        assert f"sensitivity is {100 * recall_score(truth, flagged):.1f}" in view
        assert f"specificity is {100 * recall_score(~truth, ~flagged):.1f}" in view


def test_a_refused_run_leaves_its_folder_free(make_table, quick, tmp_path):
    with pytest.raises(wearfair.UserError, match="'sad' is none of"):
        wearfair.simulate(make_table(), config=quick, positive="sad", out=tmp_path / "run")
    assert not any((tmp_path / "run").iterdir())


def test_stages_that_take_turns_are_printed_once(capsys):
    with Screen(True).rounds(1) as show:
        for number in (1, 2, 3):
            for strategy in ("fedavg", "flare"):
                show(
                    Round(fold=0, strategy=strategy, stage="training", round=number, rounds=3, participants=5)
                )
    assert capsys.readouterr().out.splitlines() == ["Fold 0: fedavg training", "Fold 0: flare training"]


@pytest.mark.parametrize("index", ["", "file:///cpu-builds"])
def test_make_shows_the_install_and_warns_of_cuda(index, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").write_text('#!/bin/sh\necho "pip has $PIP_EXTRA_INDEX_URL."\n')
    (tmp_path / ".venv/bin/python").chmod(0o700)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    makefile = Path(__file__).parents[2] / "Makefile"
    said = subprocess.check_output(["make", "-f", makefile, ".venv/installed"], cwd=tmp_path, text=True)
    assert f"pip has {index}." in said
    assert "--quiet" not in said
    assert ("several GB of CUDA" in said) == (not index)
