"""A prediction uses no label but its own wearer's, already known by the declared delay."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import wearfair
from wearfair.client.node import Node
from wearfair.data.delay import KnownLabels
from wearfair.data.samples import read_samples
from wearfair.errors import UserError
from wearfair.server.app import train
from wearfair.server.evaluation import evaluate
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.folds import make_folds
from wearfair.simulation.grid import LocalGrid
from wearfair.strategies.job import Job
from wearfair.sums.federation import Federation, Rules

FLIPPED = pl.col("label").replace({"high": "low", "low": "high"})


def test_it_finds_the_kinds_of_people_and_beats_every_control(run):
    audit = run.audit
    assert run.model.clusters > 1
    assert audit.f1.value > audit.baseline_f1.value + 0.15
    assert all(audit.f1.value > control.f1.value for control in audit.controls.values())
    assert audit.by_known_labels[-1].change.value > audit.by_known_labels[0].change.value + 0.1
    assert audit.better_off.value > 0.7
    late = run.predictions.filter(pl.col("known_labels") > 20)
    odd = pl.col("participant").str.tail(1).cast(int) % 2 == 1
    assert set(late.filter(odd)["cluster"]).isdisjoint(late.filter(~odd)["cluster"])


def test_the_report_holds_the_controls_and_audit_gives_them_again(run, folder):
    report = json.loads((folder / "report.json").read_text())
    assert list(report["controls"]) == ["last_label", "commonest_label", "personal_offset", "position"]
    assert "How many labels" in (folder / "report.html").read_text()
    assert wearfair.audit(folder / "predictions.csv").controls == run.audit.controls


@pytest.mark.parametrize("row", [5, 23, 49])
def test_a_label_that_is_not_yet_known_changes_no_prediction(run, table, row):
    now, theirs = table["time"][row], pl.col("participant") == "p00"
    unknown = ~theirs | (pl.col("time") > now - timedelta(hours=3))
    changed = table.with_columns(label=pl.when(unknown).then(FLIPPED).otherwise("label"))
    before, after = (run.model.predict(rows).filter(theirs) for rows in (table, changed))
    assert before["p_high"].head(row + 1).equals(after["p_high"].head(row + 1))
    assert run.model.predict(table.with_columns(FLIPPED))["p_high"][row] != before["p_high"][row]


def test_known_labels_equal_a_count_by_hand(table):
    samples = read_samples(rows := table.head(150).sample(fraction=1, shuffle=True, seed=0))
    by_hand = [
        rows.filter(pl.col("time") <= time - timedelta(hours=3), participant=who)["label"].count()
        for who, time in rows.select("participant", "time").iter_rows()
    ]
    assert KnownLabels(samples, "3h").count.tolist() == by_hand


def test_a_delay_too_small_to_move_a_time_still_hides_the_rows_own_label(table):
    samples = read_samples(table.head(3).with_columns(label=pl.Series(["a", "b", "a"]), time=1e15))
    assert KnownLabels(samples, "1e-9").count.tolist() == [0, 0, 0]


def test_history_brings_its_labels(run, table):
    early = pl.lit(table.select(pl.col("time") < pl.col("time").median().over("participant")).to_series())
    late = run.model.predict(table.filter(~early), history=table.filter(early))
    whole = run.model.predict(table).filter(~early)
    assert late["known_labels"].equals(whole["known_labels"])
    assert late["p_high"].to_numpy() == pytest.approx(whole["p_high"].to_numpy(), abs=1e-5)


def test_a_stranger_gets_the_baselines_prediction(run, table):
    strangers = table.head(200).with_columns(participant=pl.int_range(200).cast(str))
    ours, theirs = (model.predict(strangers)["p_high"].to_numpy() for model in (run.model, run.baseline))
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_coin_flip_labels_score_at_chance(table, short):
    flips = table.with_columns(label=np.random.default_rng(1).choice(["high", "low"], len(table)))
    predictions = wearfair.simulate(flips, label_delay="1h", config=short, folds=2).predictions
    assert (predictions["label"] == predictions["prediction"]).mean() == pytest.approx(0.5, abs=0.04)


def test_a_federation_of_phones_matches_the_simulation(run, table, short):
    cohort = load_cohort(table, label_delay="3h")
    roles = make_folds(cohort.samples, 1, 0)[0].roles
    nodes = [Node(cohort.samples.select(list(roles)[first::8]), roles, secret=bytes(4)) for first in range(8)]
    federation = Federation(LocalGrid(nodes), Rules(seed=0))
    trained = train(Job(federation, cohort.manifest, short))
    ours, theirs = (model.predict(table)["p_high"].to_numpy() for model in (trained.model, run.model))
    # The networks are the same. Noise on head counts moves the prototypes, and so the clusters of people.
    assert np.allclose(trained.model.heads, run.model.heads, atol=5e-3)
    assert abs(ours - theirs).mean() < 0.01
    audit = evaluate(federation, *trained, [])
    assert audit.f1.value == pytest.approx(run.audit.f1.value, abs=0.02)
    assert list(audit.controls) == ["last_label", "commonest_label", "personal_offset"]
    for name, control in audit.controls.items():
        assert control.f1.value == pytest.approx(run.audit.controls[name].f1.value, abs=0.02)
    assert audit.by_known_labels[0].labels.startswith("0")


@pytest.mark.parametrize(
    ("given", "spelled"), [("2 Hours", "2h"), (7200, "7200"), (timedelta(days=1), "86400s"), ("1.5d", "1.5d")]
)
def test_a_delay_is_read_as_people_write_it(given, spelled):
    assert wearfair.Settings().but(label_delay=given).label_delay == spelled


@pytest.mark.parametrize(
    ("delay", "time", "message"),
    [
        ("0", pl.col("time"), "above zero"),
        ("-1d", pl.col("time"), "above zero"),
        ("soon", pl.col("time"), "above zero"),
        ("2", pl.col("time"), "needs a unit"),
        ("2h", pl.int_range(pl.len()), "plain numbers"),
        ("2h", pl.lit(None), "needs each row's time"),
    ],
)
def test_a_delay_that_does_not_fit_is_refused(table, delay, time, message):
    with pytest.raises(UserError, match=message):
        wearfair.simulate(table.with_columns(time=time), label_delay=delay)


@pytest.mark.parametrize(
    ("given", "days"), [(None, "1"), ("2d", "2"), ("12h", "0.5"), ("3", "3"), ("none", None)]
)
def test_the_synthetic_cohort_counts_in_days(given, days):
    assert load_cohort(participants=3, label_delay=given).manifest.label_delay == days


def test_it_learns_each_wearers_own_time_of_day(short):
    random, owner, hour = (
        np.random.default_rng(0),
        np.repeat(np.arange(25), 96),
        np.tile(np.arange(0, 288, 3), 25),
    )
    peak = (hour + random.integers(0, 8, 25)[owner] * 3) % 24 < 9
    table = pl.DataFrame(
        {"participant": owner, "label": peak, "time": hour * 3600, "a": random.normal(size=len(hour))}
    )
    assert wearfair.simulate(table, label_delay=7200 * 3, config=short).audit.f1.value > 0.85
