"""Each test tries, under default rules, to get one person's figures from what the server sees."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from probes import Labels

import wearfair
from wearfair.client.node import Node
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.cells import Cells, Cut
from wearfair.server.evaluation import evaluate
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.strategies.job import Job
from wearfair.strategies.scaling import fit_inputs
from wearfair.sums.federation import NoSum
from wearfair.sums.task import Protection
from wearfair.tasks.bookmarks import Period
from wearfair.tasks.evaluation import Members, Tallies
from wearfair.tasks.monitoring import Arrivals, Shifts
from wearfair.tasks.scaling import BinCensus

SHORT = {"folds": 1, "strategy": "fedavg", "network": {"members": 1}, "training": {"rounds": 5}}
YES_NO = ("yes", "no")


@pytest.fixture(scope="module")
def rows():
    return synthetic_cohort(30)[0].filter(pl.col("time") < 60)


@pytest.fixture(scope="module")
def model(rows):
    return wearfair.simulate(rows, config=SHORT).model


@pytest.fixture
def phones(rows, recording, tmp_path):
    def make(role, table=rows, **attributes):
        samples = load_cohort(table).samples
        known = pl.DataFrame({"participant": samples.participants, **attributes})
        nodes = []
        for name in samples.participants:
            (tmp_path / name).mkdir(exist_ok=True)
            nodes.append(Node(samples.select([name]), {name: role}, known, folder=tmp_path / name))
        return recording(nodes)

    return make


def test_a_leavers_label_counts_are_lost_in_the_others_weights(network):
    own = np.random.default_rng(0).integers(5, 60, (14, 2))
    grid, task, guesses = network(own, secure=False), Labels(protection=Protection.ROW_COUNTS), []
    for leaver in list(range(14)) * 15:
        grid.offline = set()
        before = grid.federation().sum(task.again()).values
        grid.offline = {leaver + 1}
        guesses.append(before - grid.federation().sum(task.again()).values)
    assert np.corrcoef(np.ravel(guesses), np.tile(own.ravel(), 15))[0, 1] ** 2 < 0.25


def test_two_subgroups_that_differ_by_one_person_do_not_give_their_counts(phones, rows, model):
    attributes = [Attribute("smokes", YES_NO), Attribute("coughs", YES_NO)]
    truth = rows.filter(participant="synthetic-13")["label"].value_counts().sort("label")["count"].to_numpy()
    errors = []
    for _ in range(4):
        grid = phones("held_out", smokes=["yes"] * 12 + ["no"] * 18, coughs=["yes"] * 13 + ["no"] * 17)
        found = {
            each.name.removesuffix(" or unknown"): each
            for each in evaluate(grid.federation(), model, model, attributes).subgroups
        }
        pair = found["coughs: yes"], found["smokes: yes"]
        first, second = ([scores.positives for scores in each.classes.values()] for each in pair)
        errors.append(np.abs(np.subtract(first, second) - truth).sum())
    assert np.mean(errors) > 10


def test_after_a_dropout_no_one_is_counted_apart_and_one_person_cannot_be_told_from_none(phones, model):
    cells = Cells((Cut(Attribute("diabetes", ("yes", "no", "rare"))),))
    task, counts = Members(role="held_out", models={"model": model}, cells=cells, noisy=False), []
    grid = phones("held_out", diabetes=["yes"] * 6 + ["rare"] + ["no"] * 23)
    grid.silent = {3}
    for _ in range(20):
        counts.append(grid.federation().sum(task).values[1])
    assert {question.sum.size for question in grid.questions} == {29}
    assert np.std(counts, axis=0).min() > 0.4


@pytest.mark.parametrize("kind", [Tallies, Shifts])
def test_a_dropout_between_two_sums_does_not_show_which_subgroup_they_left(phones, rows, model, kind):
    cells, attributes = Cells((Cut(Attribute("diabetes", YES_NO)),)), {"diabetes": ["yes", "no"] * 15}
    early = phones("held_out", rows.filter(pl.col("time") < 40), **attributes)
    early.federation().sum(Arrivals(role="held_out", cells=cells, period=Period(0, 0, 0), planned=1))
    terms = (
        {"models": {"model": model}}
        if kind is Tallies
        else {"model": model, "period": Period(1, 0, 0), "planned": 1}
    )
    task, heads = kind(role="held_out", cells=cells, noisy=False, **terms), []
    for silent in [set(), {1}] * 4:
        grid = phones("held_out", **attributes)
        grid.silent = silent
        values = grid.federation().sum(task).values
        heads.append(values[1, :2, 0] if kind is Tallies else values[0, 1, :2, 0])
    assert np.mean(heads) == pytest.approx(14.75, abs=1.5)
    assert np.abs(np.subtract(heads[::2], heads[1::2]) - [1, 0]).mean() > 0.3


def test_one_persons_new_rows_give_none_of_their_attributes(phones, rows):
    cells = Cells((Cut(Attribute("diabetes", YES_NO)),))
    for number, table in enumerate(
        [rows.filter((pl.col("time") < 50) | (pl.col("participant") != "synthetic-01")), rows]
    ):
        grid = phones("training", table, diabetes=["yes"] + ["no"] * 29)
        total = grid.federation().sum(Arrivals(cells=cells, period=Period(number, 0, 0), planned=1))
    assert not total.cells.any()
    assert not total.values.any()


def test_a_clinic_is_never_summed_alone_while_another_is_expected(network):
    grid = network(np.ones((20, 2), int), per_node=10)
    federation = grid.federation(hours=24)
    federation.roster.look()
    grid.away = lambda node, hour: node == 2 and hour < 40
    for task in (Labels(), replace(Labels(), gap=0.0)):
        assert federation.sum(task).participants == 20
    assert [len(question.sum.counted) for question in grid.questions if question.state == "sum"] == [2, 2]


def test_nor_while_the_other_is_online_and_failing(network):
    grid = network(np.ones((20, 2), int), per_node=10)
    grid.silent = {2}
    with pytest.raises(NoSum):
        grid.federation(hours=24).sum(Labels())


def test_neither_the_knots_nor_a_census_show_one_persons_extreme_values(phones, rows):
    theirs = pl.col("participant") == "synthetic-01"
    table = rows.with_columns(pl.when(theirs).then(pl.col("steps") * 1e6).otherwise("steps").alias("steps"))
    cohort, grid = load_cohort(table), phones("training", table)
    inputs = fit_inputs(Job(grid.federation(), cohort.manifest, wearfair.Settings()))
    assert inputs.knots[0].max() < 3 * rows["steps"].max()
    assert inputs.standard[1, 0] < 2 * rows["steps"].std()
    far = BinCensus(edges=np.tile([-70.0, 40.0, 70.0], (9, 1)))
    assert np.std([grid.federation().sum(far).values[0, 1] for _ in range(20)]) > 0.4


def test_under_a_budget_roles_ignore_labels_and_the_report_quotes_no_data(rows, tmp_path):
    people = pl.DataFrame(
        {
            "participant": rows["participant"].unique().sort(),
            "age": np.arange(30) + 20.37,
            "site": ["Leeds", "Porto"] * 15,
        }
    )
    blanked = rows.with_columns(label=pl.when(pl.col("participant") != "synthetic-02").then("label"))
    roles = []
    for name, table in {"whole": rows, "blanked": blanked}.items():
        run = wearfair.simulate(table, attributes=people, epsilon=1000, config=SHORT, out=tmp_path / name)
        roles.append((tmp_path / name / "run.json").read_text().partition('"roles"')[2])
    assert roles[0] == roles[1]
    report = (tmp_path / "blanked" / "report.json").read_text()
    assert [word for word in ("Leeds", "Porto", "34.87") if word in report] == []
    assert any("[levels] or [edges]" in note for note in run.notes)
    declared = wearfair.Settings.of(
        {"privacy": {"epsilon": 1}, "edges": {"age": [30]}, "levels": {"Site": ["Leeds", "York"]}}
    )
    found = load_cohort(rows, people).declared(declared)
    assert [(each.edges, each.levels) for each in found] == [((30,), ()), ((), ("Leeds", "York"))]
