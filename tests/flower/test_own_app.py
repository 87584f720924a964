"""`Flare().start(grid)` in a user's own ServerApp, beside `client_app`."""

import json
import re
import runpy
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.common.serde import context_from_proto, context_to_proto, recorddict_from_proto, recorddict_to_proto
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping
from sklearn.metrics import f1_score

import wearfair
from wearfair import Flare, Settings, UserError, audit_on_nodes, client_app
from wearfair.simulation.grid import SimulatedGrid
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.strategies.fedavg import FedAvg
from wearfair.strategies.own_app import deal_seats
from wearfair.strategies.training import Objective, new_trunk, train_network
from wearfair.study.app_protocol import Description

ROOT = Path(__file__).parents[2]
SMALL = {
    "network": {"encoder": (8,), "members": 1},
    "training": {"check_every": 2, "server_rate": 0.1},
    "flare": {"most_clusters": 1, "adaptation_rounds": 2},
}


class Nodes(SimulatedGrid):
    """As in Flower's runtimes, contexts and replies are serialised, and ids are in no order."""

    def __init__(self, app, configs):
        super().__init__()
        self.app, self.replies = app, []
        self.contexts = {
            900 - place: context_to_proto(Context(1, 900 - place, config, RecordDict(), {}))
            for place, config in enumerate(configs)
        }

    def get_node_ids(self):
        return list(self.contexts)

    def deliver(self, messages):
        for message in messages:
            context = context_from_proto(self.contexts[message.metadata.dst_node_id])
            reply = self.app(message, context)
            self.contexts[context.node_id] = context_to_proto(context)
            if reply.has_content():
                reply.content = recorddict_from_proto(recorddict_to_proto(reply.content))
            self.replies.append(reply)
            yield reply


def partitions(count):
    return [{"partition-id": part, "num-partitions": count} for part in range(count)]


def table(people=30, rows=20):
    random, owner = np.random.default_rng(0), np.repeat(np.arange(people), rows)
    tense = random.random(len(owner)) < 0.5
    return pl.DataFrame(
        {
            "participant": [f"p{number:02}" for number in owner],
            "label": np.where(tense, "Très tendu", "calm"),
            "pulse": random.normal(70 + 20 * tense, 5),
            "steps": random.normal(size=len(owner)),
        }
    )


def share(rows, context):
    part, parts = context.node_config["partition-id"], context.node_config["num-partitions"]
    return rows.filter(pl.col("participant").str.slice(1).cast(int) % parts == part)


def nodes(edit=lambda rows, context: rows, count=3, people=30, **options):
    rows = table(people)
    return Nodes(
        client_app(lambda context: edit(share(rows, context), context), **options), partitions(count)
    )


def test_the_example_trains_to_the_end(tmp_path):
    example = ROOT / "examples/flower_app"
    declared = tomllib.loads((example / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    server, client = (
        runpy.run_path(example / f"{module.replace('.', '/')}.py")[name]
        for module, name in (declared["components"][side].split(":") for side in ("serverapp", "clientapp"))
    )
    options = declared["config"] | {"num-server-rounds": 10, "most-clusters": 1, "out": str(tmp_path)}
    server(Nodes(client, partitions(2)), Context(1, 0, {}, RecordDict(), options))

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["synthetic"]
    assert "female" in (tmp_path / "report.html").read_text()
    strangers, _ = synthetic_cohort(8, seed=1)
    predicted = wearfair.load(tmp_path).predict(strangers)
    assert f1_score(predicted["label"], predicted["prediction"], average="macro") > 0.65


def test_the_docs_example_runs_on_files(tmp_path, monkeypatch):
    of = Settings.of
    monkeypatch.setattr(Settings, "of", lambda config: of(config).but(**SMALL))
    monkeypatch.chdir(tmp_path)
    rows, configs = table().with_columns(sex=pl.lit("female")), []
    for part, own in enumerate([rows.head(300), rows.tail(300)]):
        own.write_csv(f"rows{part}.csv")
        own.select("participant", "sex").unique().write_csv(f"people{part}.csv")
        configs.append({"data": f"rows{part}.csv", "attributes": f"people{part}.csv"})
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/flower.md").read_text(), re.S)
    exec(example, names := {})
    names["server"](Nodes(names["client"], configs), Context(1, 0, {}, RecordDict(), {}))
    assert wearfair.load("run").manifest.features == ("pulse", "steps")
    assert Path("run/report.html").exists()


@pytest.fixture(scope="module")
def watched():
    """Everyone has two labels, and one person a third."""

    class Watched(Flare):
        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            seen.append((server_round, list(replies), arrays is not None))
            return arrays, MetricRecord({**metrics, "mine": server_round})

    def score(number, arrays):
        predicted = strategy.model_of(arrays).predict(table(3))
        return MetricRecord({"accuracy": (predicted["prediction"] == predicted["label"]).mean()})

    rare = pl.when(pl.col("participant") == "p04", pl.col("steps") > 0).then(pl.lit("seizure"))
    grid = nodes(
        lambda rows, _: rows.with_columns(label=rare.otherwise("label")), roles=lambda _: {"p04": "training"}
    )
    seen, strategy = [], Watched(config=SMALL)
    return strategy, strategy.start(grid, ArrayRecord(), 6, evaluate_fn=score), grid, seen


def test_the_result_has_the_model_and_metrics_by_round(watched):
    strategy, result, _, seen = watched
    last = len(result.train_metrics_clientapp)
    assert [(number, replies) for number, replies, _ in seen] == [(n, []) for n in range(1, last + 1)]
    checkpoints = [number for number, _, has_arrays in seen if has_arrays]
    assert checkpoints == [2, 4, 6, last] == list(result.evaluate_metrics_clientapp)
    assert list(result.evaluate_metrics_serverapp) == [*checkpoints, last + 1]
    assert result.evaluate_metrics_serverapp[last + 1]["accuracy"] > 0.85
    first, sixth = (result.train_metrics_clientapp[number] for number in (1, 6))
    assert sixth["loss"] < first["loss"]
    assert (sixth["participants"], sixth["mine"]) == (19, 6)
    assert strategy.model_of(result.arrays).digest == strategy.model.digest


def test_classes_are_found_but_one_persons_label_is_not(watched):
    strategy, _, grid, _ = watched
    assert strategy.model.manifest.classes == ("calm", "Très tendu")
    assert {name for reply in grid.replies for name in reply.content} == {
        *("wearfair", "participants", "holder"),
        *("masked", "masks"),
    }
    sent = b"".join(recorddict_to_proto(reply.content).SerializeToString() for reply in grid.replies)
    assert [word for word in (b"seizure", b"tendu", b'"p04"', b"pulse") if word in sent] == [b"pulse"]


def test_own_roles_hold_and_the_audit_scores_those_held_out():
    roles = ["training", "validation", "held_out"]
    grid = nodes(roles=lambda context: roles[context.node_config["partition-id"]])
    strategy = FedAvg(config=SMALL, classes=["Très tendu", "calm"], features=["steps"])
    strategy.start(grid, num_rounds=2)
    predicted = strategy.model.predict(share(table(), context_from_proto(grid.contexts[898])))
    audit = audit_on_nodes(strategy)
    # Secret weights move the figure a little.
    expected = f1_score(predicted["label"], predicted["prediction"], average="macro")
    assert audit.f1.value == pytest.approx(expected, abs=0.04)
    assert strategy.model.manifest.classes == ("Très tendu", "calm")


@pytest.mark.parametrize("sizes", [[1] * 25, [5, 5, 15], [12, 13]])
def test_roles_are_dealt_in_their_shares_and_spread_over_nodes(sizes):
    blank = {"columns": wearfair.Columns(), "header": (), "words": (), "given": {}}
    seats = deal_seats({node: Description(**blank, free=size) for node, size in enumerate(sizes)}, 0)
    assert [len(seats[node]) for node in range(len(sizes))] == sizes
    assert Counter(sum(seats.values(), ())) == {"training": 15, "validation": 5, "held_out": 5}
    assert all(len(set(own)) == 3 for own in seats.values() if len(own) >= 5)


def test_it_waits_for_nodes_and_survives_one_that_forgets_everything():
    grid, looks = nodes(), iter(range(10**9))
    fresh = dict(grid.contexts)
    grid.get_node_ids = lambda: list(grid.contexts)[: 1 if next(looks) < 2 else 3]

    def restart(number, arrays):
        grid.contexts[900] = fresh[900]

    result = FedAvg(config=SMALL, min_available_nodes=3).start(grid, num_rounds=4, evaluate_fn=restart)
    assert [metrics["participants"] for metrics in result.train_metrics_clientapp.values()] == [19] * 4


def test_differential_privacy_spends_a_budget():
    strategy = Flare(config={"privacy": {"epsilon": 50}}, classes=["calm", "Très tendu"])
    result = strategy.start(nodes(), num_rounds=2)
    assert [list(metrics) for metrics in result.train_metrics_clientapp.values()] == [["participants"]] * 2
    assert strategy.job.private


def test_a_node_answers_nothing_unmasked_or_from_changed_rows():
    rows = [table()]
    grid = Nodes(None, partitions(3))
    # As on a stock SuperNode, the app is new for each message.
    grid.app = lambda *asked: client_app(lambda context: share(rows[0], context))(*asked)
    [reply] = grid.send_and_receive([Message(RecordDict(), 900, "train.sum")])
    assert "refused" in reply.error.reason

    class Growing(FedAvg):
        def fit(self):
            rows[0] = table(rows=21)
            return super().fit()

    with pytest.raises(UserError, match="its rows have changed since the run began"):
        Growing().start(grid, num_rounds=1)


def only_first(change):
    return lambda rows, context: rows if context.node_config["partition-id"] else change(rows)


def secret_fault(rows, context):
    raise ValueError("p04 had a seizure")


class Configured(Flare):
    def configure_train(self, *asked):
        return []


class UnknownLoss(FedAvg):
    def fit(self):
        return train_network(self.job, "training", new_trunk(self.job), Objective("absent"))


WEIGHTS = ArrayRecord({"w": Array(np.zeros(2))})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Flare().start(nodes(), WEIGHTS), "can't take initial_arrays: the inputs"),
        (lambda: Flare().start(nodes(), train_config=ConfigRecord({"lr": 1})), "can't take train_config"),
        (lambda: Flare().start(nodes(), num_rounds=0), "training.rounds"),
        (lambda: Configured().start(nodes()), "configure_train would never be called"),
        (
            lambda: DifferentialPrivacyServerSideFixedClipping(Flare(), 1, 1, 2).start(nodes(), WEIGHTS),
            "set privacy.epsilon",
        ),
        (lambda: Flare(SMALL), r"Flare\(config=...\)"),
        (lambda: Flare(classes=["calm", "Calm"]), "2 or more different names"),
        (lambda: Flare(config={"privacy": {"epsilon": 5}}).start(nodes()), "Name the classes"),
        (lambda: Flare().start(nodes(count=1), timeout=0.1), "Training needs 2 nodes"),
        (lambda: Flare().start(nodes(people=9), timeout=0.1), "3 training, 3 validation, 3 held-out"),
        (lambda: Flare().start(nodes(only_first(lambda rows: rows.drop("steps")))), "some nodes.*'steps'"),
        (
            lambda: Flare().start(nodes(lambda rows, _: rows.with_columns(day=pl.lit("Mon")))),
            "'day' hold words",
        ),
        (lambda: Flare().start(nodes(lambda rows, _: rows.with_columns(label=pl.lit("a")))), "1 was found"),
        (lambda: Flare(classes=["calm", "tense"]).start(nodes()), "No training row has the label 'tense'"),
        (lambda: Flare(features=["sleep"]).start(nodes()), "lack one of the features"),
        (lambda: Flare(features=["label"]).start(nodes()), "'label' can't be a feature"),
        (lambda: Flare(label_delay="1d").start(nodes()), "don't suit the label delay"),
        (lambda: Flare().start(nodes(secret_fault)), "^(?!.*seizure).*rows could not be loaded"),
        (lambda: Flare().start(nodes(roles=lambda _: "test")), "roles could not be read, or are not among"),
        (lambda: UnknownLoss().start(nodes()), "There is no loss 'absent'"),
        (lambda: client_app("rows.csv"), "must be a function"),
        (lambda: audit_on_nodes(Flare()), "after its `start`"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()
