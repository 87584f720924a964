"""What an audit's sums keep back about a few people, and what they still tell."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

import wearfair
from wearfair.client.node import Node
from wearfair.fairness.cells import Cells
from wearfair.server.evaluation import compare, evaluate
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.tasks.evaluation import Tallies

SHORT = {"folds": 1, "strategy": "fedavg", "network": {"members": 1}, "training": {"rounds": 3}}


@pytest.fixture(scope="module")
def rows():
    return synthetic_cohort(30)[0].filter(pl.col("time") < 60)


@pytest.fixture(scope="module")
def model(rows):
    return wearfair.simulate(rows, config=SHORT).model


@pytest.fixture
def clinic(recording):
    def make(table, role="held_out", **attributes):
        samples = load_cohort(table).samples
        known = pl.DataFrame({"participant": samples.participants, **attributes})
        return recording([Node(samples, dict.fromkeys(samples.participants, role), known, secret=b"")], False)

    return make


def mistaken(rows, model, shares):
    """Labelled as the model predicts, but for each participant's share of rows."""
    predicted, (one, other) = model.predict(rows)["prediction"], model.manifest.classes
    share = pl.col("participant").replace_strict(
        dict(zip(sorted(set(rows["participant"])), shares, strict=True))
    )
    wrong = pl.int_range(pl.len()).over("participant") < share * pl.len().over("participant")
    flipped = predicted.replace({one: other, other: one})
    return rows.with_columns(label=pl.when(wrong).then(flipped).otherwise(predicted))


def own_f1(table, model):
    people = model.predict(table).partition_by("participant")
    return sorted(
        f1_score(own["label"], own["prediction"], labels=list(set(own["label"])), average="macro")
        for own in people
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_worst_served_tenth_is_found_but_not_the_worst_served_person(clinic, rows, model, seed):
    table = mistaken(rows, model, [0.9, *np.linspace(0.02, 0.3, 29)])
    grid, exact = clinic(table), own_f1(table, model)
    federation = grid.federation(seed=seed)
    found = evaluate(federation, model, model, []).worst_tenth
    assert [found.f1.value, found.baseline_f1.value] == pytest.approx([np.mean(exact[:5])] * 2, abs=0.005)

    tasks = [question.task for question in grid.questions]
    for task in (task for task in tasks if task.name == "served_below"):
        assert (task.points[federation.sum(task).cells] > exact[4]).all()
    [cutoff] = (task.pooled["cutoff"] for task in tasks if task.name == "deviations")
    assert (cutoff[:2] > exact[4]).all()
    tallies = Tallies(models={"model": model}, cells=Cells(), noisy=False)
    assert tallies.shape == (1, 1, 1 + 3 * 2)  # a head, and each class's hits, misses and false alarms


def test_no_tenth_is_given_where_four_people_make_all_the_mistakes(clinic, rows, model):
    grid = clinic(mistaken(rows, model, [0.3] * 4 + [0] * 26))
    audit = evaluate(grid.federation(seed=0), model, model, [])
    assert (audit.worst_tenth.f1.value, audit.participants) == (None, 30)
    assert not grid.questions[-1].task.pooled["cutoff"].any()


def test_the_gate_asks_nothing_about_the_worst_served(clinic, rows, model):
    grid = clinic(rows, "validation")
    assert compare(grid.federation(seed=0), model, model, []).audit.worst_tenth.f1.value is None
    assert [question.task.name for question in grid.questions] == ["members", "tallies", "deviations"]
    assert not grid.questions[-1].task.pooled["cutoff"].any()
