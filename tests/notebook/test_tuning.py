"""Validation scores and several seeds."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score
from typer.testing import CliRunner

import wearfair
from wearfair.cli import app, audit, explain, simulate  # noqa: F401
from wearfair.simulation.folder import RunFolder
from wearfair.simulation.snapshot import of_simulation


def command(*words):
    return " ".join(CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).stdout.split())


def members(run, role):
    return [name for name, own in RunFolder(run.folder).provenance().roles.items() if own == role]


def test_the_score_is_the_validation_participants_f1(one_split, table, brief):
    rows = table.filter(pl.col("participant").is_in(members(one_split, "validation")))
    expected = f1_score(rows["label"], one_split.model.predict(rows)["prediction"], average="macro")
    assert one_split.validation.f1.value == pytest.approx(expected)
    assert wearfair.validate(table, config=brief) == one_split.validation
    [saved] = json.loads((one_split.folder / "validation.json").read_text())["folds"]
    assert (saved["f1"]["value"], saved["participants"]) == (one_split.validation.f1.value, 5)


def test_nothing_about_the_held_out_moves_the_score(one_split, table, brief):
    theirs = pl.col("participant").is_in(members(one_split, "held_out"))
    flipped = table.with_columns(
        label=pl.when(theirs).then(pl.col("label").replace({"yes": "no", "no": "yes"})).otherwise("label"),
        a=pl.when(theirs).then(pl.col("a") * 50).otherwise("a"),
    )
    again = wearfair.simulate(flipped, config=brief, folds=1)
    assert again.validation == one_split.validation
    assert again.audit.f1 != one_split.audit.f1

    # Nor do they add a class, or make real a number that stands for a missing value.
    coded = table.with_columns(b=pl.when(pl.col("time") < 4).then(999.0).otherwise("b"))
    odd = coded.filter(~theirs | (pl.col("time") > 10)).with_columns(
        label=pl.when(theirs).then(pl.lit("maybe")).otherwise("label"),
        b=pl.when(theirs).then(5000.0).otherwise("b"),
    )
    assert wearfair.validate(odd, config=brief) == wearfair.validate(coded, config=brief)


def test_a_draw_of_clients_and_given_roles_validate_as_their_runs_do(one_split, table, brief):
    options = {"config": brief, "num_clients": 26, "seed": 4}
    assert wearfair.validate(table, **options) == wearfair.simulate(table, folds=1, **options).validation
    roles = RunFolder(one_split.folder).provenance().roles
    assert wearfair.validate(table, config=brief, roles=roles) == one_split.validation


def test_a_budget_allows_no_score_and_one_seed(one_split, table, brief, tmp_path):
    (tmp_path / "run.json").write_text("{}")
    (tmp_path / "validation.json").write_text("of an earlier run")
    with pytest.warns(UserWarning, match="noise"):
        run = wearfair.simulate(table, config=brief, epsilon=1, out=tmp_path, overwrite=True)
    assert run.validation is None
    assert not (tmp_path / "validation.json").exists()
    assert "600" not in repr(run)
    with pytest.raises(wearfair.UserError, match="not a search"):
        wearfair.validate(table, config={"privacy": {"epsilon": 1}})
    with pytest.raises(wearfair.UserError, match="each seed would spend it again"):
        wearfair.simulate(table, epsilon=1, seeds=2)
    with pytest.raises(wearfair.UserError, match="seeds must be from 1 to 100"):
        wearfair.simulate(table, seeds=0)


def test_seeds_give_the_mean_of_their_own_runs_and_no_narrower_interval(table, people, brief):
    options = {"attributes": people, "config": brief, "folds": 2}
    together = wearfair.simulate(table, seed=5, seeds=3, **options)
    alone = [wearfair.simulate(table, seed=seed, **options) for seed in (5, 6, 7)]
    assert together.by_seed["f1"].to_list() == [run.audit.f1.value for run in alone]
    assert together.by_seed["f1"].n_unique() == 3
    assert together.model.digest == alone[0].model.digest
    assert together.predictions.equals(alone[0].predictions)
    assert (together.audit.rows, together.audit.participants) == (600, 30)
    for figure in (lambda a: a.f1, lambda a: a.everyone.change, lambda a: a.subgroups[1].f1):
        mean, each = figure(together.audit), [figure(run.audit) for run in alone]
        assert mean.value == pytest.approx(np.mean([one.value for one in each]), abs=0.005)
        assert mean.high - mean.low >= 0.99 * np.mean([one.high - one.low for one in each])
    with pytest.warns(UserWarning, match="held out in another"):
        assert together.validation.fold == 0


def test_repeating_one_seed_changes_no_figure(one_split):
    once, thrice = (
        wearfair.audit(one_split.predictions, repeats=[one_split.predictions] * n) for n in (0, 2)
    )
    assert dict(thrice.f1) == pytest.approx(dict(once.f1))
    assert dict(thrice.everyone.change) == pytest.approx(dict(once.everyone.change))
    with pytest.raises(wearfair.UserError, match="must have the rows"):
        wearfair.audit(one_split.predictions, repeats=[one_split.predictions[1:]])


def test_the_commands_work_on_a_run_of_several_seeds(one_split, table, brief, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.write_csv("rows.csv")
    (tmp_path / "brief.toml").write_text(one_split.settings.toml())
    options = ["simulate", "--data", "rows.csv", "--config", "brief.toml"]
    score = f"Validation F1, on 5 participants of fold 0: {100 * one_split.validation.f1.value:.1f} ("
    assert command(*options, "--validate-only").startswith(score)
    assert not (tmp_path / "runs").exists()

    said = command(*options, "--seeds", 2, "--out", "run")
    low, high = 100 * pl.read_csv("run/seeds.csv")["f1"].sort()
    assert score in said
    for view in (said, (tmp_path / "run/report.html").read_text()):
        assert f"F1 runs from {low:.1f} to {high:.1f}" in view
    held_out = (
        pl.read_csv("run/seed_predictions.csv").group_by("seed").agg(pl.col("participant").unique().sort())
    )
    assert held_out["participant"].to_list() == [sorted(members(one_split, "held_out"))] * 2
    assert wearfair.load("run").digest == one_split.model.digest
    assert of_simulation(tmp_path / "run").state == "finished"
    assert "Report:" in command("audit", "run/predictions.csv", "--out", "audit")
    assert "explain.html" in command("explain", "run")
