import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from flwr.app import Error, Message
from sklearn.metrics import f1_score
from typer.testing import CliRunner

import wearfair.cli.rollback
from wearfair.client.app import read_request
from wearfair.errors import UserError
from wearfair.fairness.audit import audit
from wearfair.model.model import Model
from wearfair.server.app import Trained
from wearfair.server.evaluation import compare, evaluate
from wearfair.server.operations import operate, release
from wearfair.settings import Settings
from wearfair.study.monitoring_rounds import ask_for_retraining
from wearfair.study.releases import Releases, RunModel
from wearfair.sums.budget import Budget
from wearfair.sums.ledger import Ledger


def backwards(model, cluster):
    """The model, with the two classes swapped in one cluster."""
    heads = model.heads.clone()
    for part in model.trunk.head.layers(heads[cluster])[-1]:
        part.neg_()
    return replace(model, heads=heads)


def blind_without_sleep(model):
    """The model, saying "tense" to any row that lacks sleep, as half of band wearers' rows do."""
    whole = model.pretrained
    heads = whole.heads.clone()
    first, *middle, last = whole.trunk.head.layers(heads[0])
    first.weight[:, :, 0], first.bias[:, :, 0] = 0, 0
    first.weight[:, -1, 0] = 1
    for layer in middle:
        layer.weight[:, 0], layer.weight[:, :, 0], layer.bias[:, :, 0] = 0, 0, 0
        layer.weight[:, 0, 0] = 1
    last.weight[:, 0] = torch.tensor([-50.0, 50.0])
    return replace(whole, heads=heads)


def in_use(deployment):
    return deployment.study.released.resolve().relative_to(deployment.study.path / "runs").as_posix()


def test_the_final_audit_from_sums_is_that_of_the_rows_but_for_secret_weights(deployment, trained, clustered):
    deployment.nodes = 7
    found = evaluate(deployment.federation(), clustered, trained.baseline, deployment.study.schema.declared)

    held_out = deployment.rows.filter(pl.col("participant").replace(deployment.roles) == "held_out")
    table = clustered.predict(held_out).with_columns(
        baseline_prediction=trained.baseline.predict(held_out)["prediction"]
    )
    known = deployment.attributes.join(table, "participant", "semi")
    expected = audit(table, attributes=known, edges={"age": [32]}, crossed=False)
    assert found.f1.value == pytest.approx(
        f1_score(table["label"], table["prediction"], average="macro"), abs=0.01
    )
    for figure in ("benefit", "harm_avoidance", "equity"):
        ours, theirs = getattr(found.bhe, figure), getattr(expected.bhe, figure)
        assert (ours.value, ours.low) == pytest.approx((theirs.value, theirs.low), abs=0.015)
    assert found.first_rows.f1.value == pytest.approx(expected.first_rows.f1.value, abs=0.02)


def test_a_thin_level_is_merged_and_a_lone_one_is_not_asked_about(deployment, trained):
    devices = ["band"] * 45 + ["watch"] * 42 + [None] * 3
    deployment.attributes = deployment.attributes.with_columns(Device=pl.Series(devices), age=pl.lit(40.0))
    found = evaluate(
        deployment.federation(), trained.model, trained.baseline, deployment.study.schema.declared
    )
    # The one held-out person of unknown device is merged, or is lost in the noise on head counts.
    assert [(s.name.removesuffix(" or unknown"), s.participants) for s in found.subgroups] == [
        ("device: band", pytest.approx(15, abs=3)),
        ("device: watch", pytest.approx(15, abs=3)),
    ]
    assert "“age”" in found.notes[1]


def test_without_attributes_the_clusters_are_the_subgroups(deployment, trained, clustered):
    deployment.attributes = None
    found = evaluate(deployment.federation(), clustered, trained.baseline, deployment.study.schema.declared)
    assert [subgroup.name for subgroup in found.subgroups] == ["cluster: 0", "cluster: 1"]


def test_a_subgroup_that_dropouts_make_thin_is_withheld(deployment, trained):
    deployment.nodes = 90
    deployment.attributes = deployment.attributes.with_columns(
        Device=pl.Series(["band"] * 21 + ["watch"] * 69)
    )

    def recount(task):
        return task.name != "members"

    def leave_after_the_first_count(message, context, call_next):
        if context.node_id in (3, 6, 9) and "task" in message.content and recount(read_request(message).task):
            return Message(Error(0, "gone"), reply_to=message)
        return call_next(message, context)

    deployment.mods = [leave_after_the_first_count]
    found = evaluate(
        deployment.federation(), trained.model, trained.baseline, deployment.study.schema.declared
    )
    people = {subgroup.name: subgroup.participants for subgroup in found.subgroups}
    assert (people["device: band"], people["device: watch"]) == (0, pytest.approx(23, abs=3))
    assert people["age: ≤ 32"] + people["age: > 32"] == pytest.approx(27, abs=3)
    assert found.participants == 27
    assert "“device: band”" in found.notes[-1]


@pytest.mark.parametrize(("stuck", "counted"), [(None, 30), (3, 29)])
def test_a_survey_outlasts_dropouts_and_a_node_that_never_answers(deployment, trained, stuck, counted):
    random = np.random.default_rng(0)

    def flaky(message, context, call_next):
        fails = context.node_id == stuck if stuck else random.random() < 0.05
        if fails and "task" in message.content:
            return Message(Error(0, "gone"), reply_to=message)
        return call_next(message, context)

    deployment.nodes, deployment.mods = 90, [flaky]
    federation = deployment.federation()
    found = evaluate(federation, trained.model, trained.baseline, deployment.study.schema.declared)
    assert found.participants == counted
    assert all(subgroup.participants for subgroup in found.subgroups)


def test_a_model_that_harms_one_subgroup_is_kept_back(deployment, trained):
    deployment.add_run(1, trained.model, trained.baseline)
    deployment.add_run(2, harmful := blind_without_sleep(trained.model), trained.baseline)
    assert release(deployment.study, 1, trained.model, deployment.federation).action == "release"
    decision = release(deployment.study, 2, harmful, deployment.federation)

    assert (decision.action, decision.against) == ("keep_back", RunModel(run=1))
    assert (
        json.loads((deployment.study.run_folder(2) / "gate.json").read_text())["harmed"][0]["level"] == "band"
    )
    assert in_use(deployment) == "0001/model"
    assert "“device: band”" in deployment.audited("keep_back")[0]["reason"]


def test_a_harmful_first_model_gives_way_to_its_baseline(deployment, trained, clustered):
    deployment.add_run(1, harmful := backwards(clustered, 1), trained.baseline)
    assert "“cluster: 1”" in release(deployment.study, 1, harmful, deployment.federation).reason
    assert in_use(deployment) == "0001/baseline"


def test_a_worse_model_does_not_win_a_cluster_just_by_disagreeing(deployment, clustered):
    heads = clustered.pretrained.heads.clone()
    clustered.trunk.network.layers(heads[0])[-1].bias[:, :, 1] += 0.7
    deployment.rows = deployment.days(0, 400)
    comparison = compare(deployment.federation(), clustered, replace(clustered.pretrained, heads=heads), [])
    assert comparison.audit.everyone.verdict == "better"
    assert comparison.audit.bhe.benefit.low > 0
    assert all(subgroup.change.high > 0 for subgroup in comparison.audit.subgroups)
    assert not comparison.harmed


def test_a_model_that_cannot_be_checked_is_kept_back(deployment, trained):
    role = pl.col("participant").replace(deployment.roles)
    deployment.rows = deployment.rows.with_columns(pl.when(role != "validation").then("label"))
    deployment.add_run(1, trained.model, trained.baseline)
    decision = release(deployment.study, 1, trained.model, deployment.federation)
    assert decision.action == "keep_back"
    assert "Fewer than 5 of the validation participants" in decision.reason


def test_a_repeat_asks_participants_nothing_again(deployment, trained):
    study, models = deployment.study, Trained(trained.model, trained.baseline)
    deployment.add_run(1, *models, trained.events)
    ask_for_retraining(study, "so that it returns")
    operate(study, 1, models, deployment.federation, Settings())
    report = json.loads((study.run_folder(1) / "report.json").read_text())
    assert report["f1"]["value"] == pytest.approx(trained.audit.f1.value, abs=0.01)
    assert report["bhe"]["benefit"]["low"] < report["bhe"]["benefit"]["high"]

    for lost in (study.released, study.path / "releases.json", study.run_folder(1) / "report.html"):
        lost.unlink()
    deployment.offline = set(deployment.roles)
    operate(study, 1, models, deployment.federation, Settings())
    assert in_use(deployment) == "0001/model"
    assert json.loads((study.run_folder(1) / "report.json").read_text()) == report


def test_gate_and_report_fit_a_privacy_budget(deployment, trained):
    deployment.ledger = Ledger(budget=Budget(epsilon=8, delta=1e-5, monitoring=0.1))
    deployment.add_run(1, *(models := Trained(trained.model, trained.baseline)))
    ask_for_retraining(deployment.study, "so that it returns")
    operate(deployment.study, 1, models, deployment.federation, Settings())
    assert 0 < deployment.ledger.entries.epsilon_spent < 8
    assert deployment.study.released.exists()


def test_rollback_goes_back_one_release_at_a_time_or_to_a_run(deployment, trained, clustered):
    def command(*options):
        result = CliRunner().invoke(
            wearfair.cli.app, ["rollback", str(study.path), *options], catch_exceptions=False
        )
        return result.output

    study = deployment.study
    with pytest.raises(UserError, match="released no model yet"):
        command()
    for run, model in enumerate([trained.model, clustered, backwards(clustered, 0), clustered], start=1):
        deployment.add_run(run, model, trained.baseline)
        release(study, run, model, deployment.federation)

    assert "from run 4's model to run 2's model" in command()
    command()
    assert np.array_equal(Model.load(study.path).heads, trained.model.heads)
    with pytest.raises(UserError, match="none to go back to"):
        command()
    with pytest.raises(UserError, match=r"No model of run 3 was ever released.*: 1, 2, 4\."):
        command("--to", "3")
    (study.run_folder(2) / "model" / "weights.safetensors").unlink()
    with pytest.raises(UserError, match="are gone"):
        command("--to", "2")

    release(study, 4, clustered, deployment.federation)  # as after a restart
    assert in_use(deployment) == "0001/model"
    command("--to", "4")
    assert in_use(deployment) == "0004/model"
    assert len(command("--list").splitlines()) == 7
    assert len(deployment.audited("rollback")) == 3


def test_a_rollback_during_the_gate_makes_it_compare_again(deployment, trained):
    def roll_back_once(journal):
        if not deployment.audited("rollback"):
            Releases(deployment.study).rollback()
        return deployment.federation(journal)

    for run in (1, 2, 3):
        deployment.add_run(run, trained.model, trained.baseline)
        decision = release(
            deployment.study, run, trained.model, deployment.federation if run < 3 else roll_back_once
        )
    assert decision.against == RunModel(run=1)
