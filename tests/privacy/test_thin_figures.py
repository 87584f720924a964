"""What an audit's sums keep back about a few people, and what they still tell."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

import wearfair
from wearfair.client.node import Node
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.cells import Cells, Cut
from wearfair.server.evaluation import compare, evaluate
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.sums.cells import census_weights
from wearfair.tasks.bookmarks import Period
from wearfair.tasks.evaluation import Tallies
from wearfair.tasks.monitoring import Arrivals, Shifts

SHORT = {"folds": 1, "strategy": "fedavg", "network": {"members": 1}, "training": {"rounds": 3}}


@pytest.fixture(scope="module")
def rows():
    return synthetic_cohort(30)[0].filter(pl.col("time") < 60)


@pytest.fixture(scope="module")
def model(rows):
    return wearfair.simulate(rows, config=SHORT).model


@pytest.fixture
def clinic(recording, tmp_path):
    def make(table, role="held_out", **attributes):
        samples = load_cohort(table).samples
        known = pl.DataFrame({"participant": samples.participants, **attributes})
        roles = dict.fromkeys(samples.participants, role)
        return recording([Node(samples, roles, known, folder=tmp_path, secret=b"")], False)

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


def test_the_census_of_a_subgroup_passes_no_four_and_most_fives_and_sixes():
    weights = np.random.default_rng(0).uniform(0.5, 1.5, (20_000, 6, 1, 2))
    weights[0] = 1.5
    heads = census_weights(weights).cumsum(1)[:, 3:, 0]
    everyone, subgroup = (heads >= 4.5).mean(0).T.tolist()
    assert (everyone, subgroup[0]) == ([0, 1, 1], 0)
    assert subgroup[1:] == pytest.approx([0.60, 0.955], abs=0.01)


@pytest.mark.parametrize("kind", [Tallies, Shifts])
def test_no_sum_is_unmasked_for_a_subgroup_of_four(clinic, rows, model, kind):
    levels = [f"site {person // 4}" for person in range(20)] + ["large"] * 10
    attribute = Attribute("site", tuple(dict.fromkeys(levels)))
    cells = Cells((Cut(attribute),) * 8)  # each with its own weights, which makes forty subgroups of four
    if kind is Tallies:
        task = Tallies(role="held_out", cells=cells, noisy=False, models={"model": model})
    else:
        first = Arrivals(role="held_out", cells=cells, period=Period(0, 0, 0), planned=1)
        clinic(rows.filter(pl.col("time") < 40), site=levels).federation(seed=0).sum(first)
        task = Shifts(
            role="held_out", cells=cells, noisy=False, model=model, period=Period(1, 0, 0), planned=1
        )
    opened = clinic(rows, site=levels).federation(seed=0).sum(task).cells.reshape(-1, *cells.shape).any(0)
    assert opened[0, 0]
    assert opened[1:].sum(0).tolist() == [0, 0, 0, 0, 0, 8, 0]
