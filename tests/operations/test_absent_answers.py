"""An audit goes on without those who have no labels, or no longer have the run's rows."""

import polars as pl
import pytest
from flwr.app import Error, Message

from wearfair.server.app import Trained
from wearfair.server.evaluation import evaluate
from wearfair.server.monitoring import hold_round
from wearfair.server.operations import operate, release
from wearfair.settings import Settings
from wearfair.study.monitoring_rounds import ask_for_retraining
from wearfair.sums.federation import NoSum


def test_a_node_without_labels_answers_an_audit_like_any_other(deployment, trained):
    deployment.nodes = 4
    unlabelled = pl.col("participant").is_in(list(deployment.roles)[::4])
    deployment.rows = deployment.rows.with_columns(pl.when(~unlabelled).then("label"))
    audit = evaluate(deployment.federation(), trained.model, trained.baseline, [], 0.9)
    assert audit.participants == 30 - 7
    assert None not in (audit.auroc.value, audit.worst_tenth.f1.value)


def test_an_audit_that_nodes_refuse_once_monitoring_has_begun_stalls_nothing(deployment, trained):
    study, models = deployment.study, Trained(trained.model, trained.baseline)
    refusing = [_refuse]
    deployment.add_run(1, *models, trained.events)
    release(study, 1, trained.model, deployment.federation)
    ask_for_retraining(study, "so that it returns")
    deployment.mods = refusing
    with pytest.raises(NoSum):
        operate(study, 1, models, deployment.federation, Settings())
    deployment.mods = []
    hold_round(study, 1, deployment.federation, [])
    deployment.mods = refusing
    operate(study, 1, models, deployment.federation, Settings())
    assert "Too few held-out participants" in deployment.audited("no_report")[0]["reason"]


def _refuse(message, context, call_next):
    if "task" in message.content:
        return Message(Error(0, "refused"), reply_to=message)
    return call_next(message, context)
