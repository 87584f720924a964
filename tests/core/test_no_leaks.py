"""Labels, attributes, held-out participants and other people's rows reach only what they should."""

import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from flwr.app import Message
from probes import Labels

import wearfair
from wearfair.client.node import Node
from wearfair.fairness.attributes import Attribute
from wearfair.fairness.cells import Cells, Cut
from wearfair.model.model import timelines
from wearfair.server.app import train
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.folds import make_folds
from wearfair.simulation.grid import LocalGrid
from wearfair.strategies.job import Job
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.fixed_point import decode
from wearfair.sums.task import SUM, Request, unpack_sum
from wearfair.tasks.evaluation import Members


@pytest.fixture(scope="module")
def table(make_table):
    """Two far-apart kinds of row, so that the model has clusters and routing is put to the test."""
    table = make_table(participants=25, rows=60)
    return table.with_columns(
        b=pl.col("b").sign() * 5 + pl.col("b") / 9, a=pl.col("a").sign() * 5 + pl.col("a")
    )


@pytest.fixture(scope="module")
def settings(quick):
    return quick.but(flare={"most_clusters": 4, "acceptance": "always"}, training={"rounds": 30})


@pytest.fixture(scope="module")
def attributes(table):
    people = table["participant"].unique().sort()
    return pl.DataFrame({"participant": people, "site": ["Leeds", "Porto"] * 12 + ["Leeds"]})


@pytest.fixture(scope="module")
def run(table, attributes, settings):
    run = wearfair.simulate(table, attributes=attributes, config=settings)
    assert run.model.trunk.clusters > 1
    return run


def assert_same(ours, theirs):
    assert ours.select("prediction", "cluster").equals(theirs.select("prediction", "cluster"))
    assert ours["p_yes"].to_numpy() == pytest.approx(theirs["p_yes"].to_numpy(), abs=1e-5)


def test_labels_in_the_input_change_no_prediction(run, table):
    predictions = run.model.predict(table).drop("label")
    assert run.model.predict(table.drop("label")).equals(predictions)
    shuffled = table.with_columns(pl.col("label").shuffle(0))
    assert run.model.predict(shuffled).drop("label").equals(predictions)


def test_other_participants_rows_change_no_prediction(run, table):
    theirs = pl.col("participant") == "p07"
    assert_same(run.model.predict(table.filter(theirs)), run.model.predict(table).filter(theirs))


def test_one_row_alone_is_predicted_as_it_is_among_others(run, table):
    among = table.head(500)
    for row in table.tail(20).with_columns(participant=pl.lit("new")).iter_slices(1):
        assert_same(run.model.predict(row), run.model.predict(pl.concat([among, row])).tail(1))


def test_later_rows_change_no_prediction(run, table):
    early = pl.int_range(pl.len()).over("participant") < 17
    assert_same(run.model.predict(table.filter(early)), run.model.predict(table).filter(early))


def test_history_stands_in_for_earlier_rows(run, table):
    early = pl.int_range(pl.len()).over("participant") < 17
    late = run.model.predict(table.filter(~early), history=table.filter(early))
    assert_same(late, run.model.predict(table).filter(~early))
    assert late["history_rows"].min() == 17


def test_attributes_and_held_out_participants_change_no_weight(run, table, attributes, settings):
    held_out = pl.col("participant").is_in(run.predictions["participant"].unique().to_list())
    changed = table.with_columns(
        label=pl.when(held_out).then(pl.col("label").shuffle(0)).otherwise("label"),
        a=pl.when(held_out).then(1e6).otherwise("a"),
    )
    other = wearfair.simulate(
        changed, attributes=attributes.with_columns(pl.col("site").sort()), config=settings
    )
    for ours, theirs in [(run.model, other.model), (run.baseline, other.baseline)]:
        assert torch.equal(ours.heads, theirs.heads)
        assert ours.trunk.digests == theirs.trunk.digests


def test_a_column_that_is_an_attribute_is_no_feature(table, attributes):
    ages = attributes.with_columns(age=pl.int_range(pl.len()) + 20)
    assert load_cohort(table.join(ages, "participant"), ages).samples.features == ("a", "b", "c")


def test_coin_flip_labels_score_at_chance(make_table, settings):
    table = make_table(participants=40, rows=150).with_columns(pl.col("label").shuffle(0))
    predictions = wearfair.simulate(table, config=settings).predictions
    assert (predictions["label"] == predictions["prediction"]).mean() == pytest.approx(0.5, abs=0.05)


class Watch(LocalGrid):
    """A federation of one node for each participant. It keeps what each would send unmasked, and each sum."""

    def __init__(self, cohort):
        roles = make_folds(cohort.samples, 1, 0)[0].roles
        super().__init__(
            [Node(cohort.samples.select([name]), roles, cohort.attributes, secret=b"") for name in roles]
        )
        self.answers, self.sums, self.tasks = [], [], set()
        self.federation = Federation(self, Rules(seed=0))
        ask = self.federation.sum

        def noting(task):
            self.tasks.add(task.name)
            self.sums.append((total := ask(task)).values.ravel())
            return total

        self.federation.sum = noting

    def deliver(self, messages):
        replies = super().deliver(messages)
        if messages and messages[0].metadata.message_type == SUM:
            assert {(name, *record) for reply in replies for name, record in reply.content.items()} == {
                ("sum", "values", "held")
            }
            self.answers += [decode(unpack_sum(reply.content)[0]) for reply in replies]
        return replies


def shows(vectors, rows):
    """Whether two neighbouring figures of a row appear. They are too many to match by chance."""
    secrets = {
        tuple(pair) for pair in np.asarray(rows, float).round(5) if (np.abs(pair - pair.round()) > 0.01).all()
    }
    return any(not secrets.isdisjoint(itertools.pairwise(vector.round(5).tolist())) for vector in vectors)


@pytest.fixture(scope="module")
def cohort(table, attributes):
    return load_cohort(table, attributes)


@pytest.fixture(scope="module")
def brief(settings):
    """Each round is slow with a node for each participant, and asks what the one before did."""
    return settings.but(training={"rounds": 6, "server_rate": 0.1}, flare={"adaptation_rounds": 2})


@pytest.fixture(scope="module")
def watched(cohort, brief):
    watch = Watch(cohort)
    return watch, train(Job(watch.federation, cohort.manifest, brief)).model


def test_no_answer_holds_a_row_and_no_sum_a_descriptor(cohort, watched):
    watch, model = watched
    assert {"histogram", "train", "confusion", "prototype_sums"} <= watch.tasks
    assert not shows(watch.answers, cohort.samples.x[:, :2])
    inputs = torch.cat([piece for _, piece in model.trunk.inputs.encode(timelines(cohort.samples))])
    descriptors = model.trunk.output(inputs).descriptors
    assert not shows(watch.sums, descriptors[:, -2:])
    assert not shows(watch.sums, model.trunk.router.standardise(descriptors.half())[:, -2:])


class FirstRow(Labels):
    name = "first_row"

    def answer(self, group):
        yield group.features(slice(1))[:, :2]


def test_that_search_finds_a_task_that_returns_a_row(cohort):
    watch = Watch(cohort)
    watch.federation.sum(FirstRow())
    assert shows(watch.answers, cohort.samples.x[:, :2])


def test_attributes_change_no_answer_in_training_but_do_in_the_audit(cohort, watched, brief):
    (watch, model), other = (
        watched,
        Watch(replace(cohort, attributes=cohort.attributes.with_columns(pl.col("site").sort()))),
    )
    train(Job(other.federation, cohort.manifest, brief))
    assert all(np.array_equal(*pair) for pair in zip(watch.answers, other.answers, strict=True))

    cells = Cells((Cut(Attribute("site", ("Leeds", "Porto"))),))
    members = Members(models={"model": model}, cells=cells, noisy=False)
    ours, theirs = Watch(cohort), other
    theirs.answers.clear()
    for each in (ours, theirs):
        each.federation.sum(members)
    assert not np.array_equal(ours.answers, theirs.answers)


def test_a_node_refuses_a_task_that_it_does_not_know(table):
    grid, content = (
        LocalGrid([Node(load_cohort(table).samples, {"p00": "training"})]),
        Request(Labels()).to_content(),
    )
    content["task"]["name"] = "rows"
    [reply] = grid.send_and_receive([Message(content, 1, SUM)])
    assert reply.error.reason == "unknown task 'rows'"
