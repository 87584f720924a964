"""A deployment's screening figures: how near they are to the rows' own, and what their sums hold."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from wearfair.client.app import read_request
from wearfair.fairness import score_bins
from wearfair.fairness.thresholds import bin_of
from wearfair.model.classified import Classified
from wearfair.model.model import Model
from wearfair.server.evaluation import evaluate
from wearfair.sums.budget import Budget
from wearfair.sums.ledger import Ledger
from wearfair.tasks.group import Group


def audited(deployment, trained, specificity=0.9):
    """The audit, and the tasks that were asked for it."""
    asked = {}

    def listen(message, context, call_next):
        if "task" in message.content:
            request = read_request(message)
            asked[request.task.name] = request
        return call_next(message, context)

    deployment.mods = [listen]
    declared = deployment.study.schema.declared
    return evaluate(deployment.federation(), trained.model, trained.baseline, declared, specificity), asked


def held_out(deployment):
    rows = deployment.rows.filter(pl.col("participant").replace(deployment.roles) == "held_out")
    return rows.join(deployment.attributes, "participant", maintain_order="left")


@pytest.fixture
def scored(deployment, monkeypatch):
    """Gives the deployment an event of some rate, and a model whose score is the column `pulse`."""

    def classify(self, samples):
        return Classified(np.c_[1 - samples.x[:, 0], samples.x[:, 0]], *np.zeros((2, len(samples.x)), int))

    def make(rate, squash):
        random, rows = np.random.default_rng(0), deployment.days(0, 400)
        tense = random.random(len(rows)) < rate
        label = np.where(tense, "tense", "calm")
        deployment.rows = rows.with_columns(label=label, pulse=squash(random.normal(1.5 * tense)))

    monkeypatch.setattr(Model, "classify", classify)
    return make


@pytest.mark.parametrize(
    ("rate", "squash"),
    [
        (0.03, lambda z: expit(z - 4)),
        (0.3, lambda z: expit(5 * z - 4)),
        (0.3, lambda z: 0.5 + 1e-5 * z),
        (0.3, lambda z: expit(z).round(1)),
    ],
    ids=["rare", "piled", "narrow", "tied"],
)
def test_but_for_secret_weights_the_bins_give_scikit_learns_figures(
    deployment, trained, scored, monkeypatch, rate, squash
):
    scored(rate, squash)
    monkeypatch.setattr(Group, "secret_weights", lambda self, _, count: np.ones((len(self), count)))
    monkeypatch.setattr("wearfair.tasks.screening.BLUR", 0)
    result, rows = audited(deployment, trained)[0], held_out(deployment)
    tense = rows["label"] == "tense"
    false_alarms, found, _ = roc_curve(tense, rows["pulse"])
    assert result.auroc.value == pytest.approx(roc_auc_score(tense, rows["pulse"]), abs=0.002)
    # A rare class's average precision turns on the order of the top few rows, which five people's bins hide.
    assert result.average_precision.value == pytest.approx(
        average_precision_score(tense, rows["pulse"]), abs=0.002 if rate > 0.1 else 0.01
    )
    assert result.sensitivity_at_specificity.value == pytest.approx(
        found[false_alarms <= 0.1].max(), abs=0.005
    )
    band = rows.filter(Device="band")
    assert result.subgroups[0].auroc.value == pytest.approx(
        roc_auc_score(band["label"] == "tense", band["pulse"]), abs=0.002
    )


def test_a_real_model_on_several_nodes_has_intervals_that_hold_the_rows_figures(deployment, trained):
    deployment.nodes = 7
    result, asked = audited(deployment, trained)
    rows = held_out(deployment)
    rows = rows.with_columns(trained.model.predict(rows)["p_tense"])
    for found, own in [(result, rows), (result.subgroups[1], rows.filter(Device="watch"))]:
        exact = roc_auc_score(own["label"] == "tense", own["p_tense"])
        assert exact - 0.05 < found.auroc.low < exact < found.auroc.high < exact + 0.05
    assert max(8 * request.length for request in asked.values()) < 300_000


def test_each_bin_holds_five_people_though_one_has_scores_of_their_own(deployment, trained, scored):
    scored(0.3, expit)
    apart = pl.when(pl.col("participant") == "p02").then(1 - pl.col("pulse") / 1000).otherwise("pulse")
    deployment.rows = deployment.rows.with_columns(pulse=apart)
    task, rows = audited(deployment, trained)[1]["score_histogram"].task, held_out(deployment)
    for cell, own in [((0, 0), rows), ((1, 0), rows.filter(Device="band"))]:
        bins = task.bins[cell][1][bin_of(own["pulse"].to_numpy(), task.edges[1])]
        people = own.group_by(pl.Series("bin", bins)).agg(pl.n_unique("participant"))["participant"]
        assert len(people) > 20
        assert np.mean(people.to_numpy() >= 5) > 0.98
        assert people.min() >= 4


def test_people_whose_scores_do_not_overlap_get_no_figures(deployment, trained, scored):
    scored(0.3, expit)
    own = pl.col("participant").str.slice(1).cast(int) / 90 + pl.col("pulse") / 100
    deployment.rows = deployment.rows.with_columns(pulse=own)
    band = audited(deployment, trained)[0].subgroups[0]
    assert band.f1.value
    assert band.auroc.value is None


def test_no_histogram_is_asked_for_unless_wanted_nor_under_a_budget(deployment, trained):
    result, asked = audited(deployment, trained, None)
    assert (set(asked), result.specificity) == ({"members", "tallies", "served_below", "deviations"}, None)
    deployment.ledger = Ledger(budget=Budget(epsilon=8, delta=1e-5, monitoring=0.1))
    result, asked = audited(deployment, trained)
    assert set(asked) == {"members", "tallies", "deviations"}
    assert result.auroc.too_noisy
    assert result.average_precision.too_noisy


def test_bins_are_drawn_around_the_narrowest_crowded_stretches():
    occupied = np.zeros((7, 8), bool)
    occupied[:5, 1], occupied[:3, 4], occupied[3:6, 5], occupied[6, 7] = True, True, True, True
    spans = score_bins.crowded(score_bins.stretches(occupied).sum(0), 5)
    assert spans.tolist() == [[1, 2], [4, 6]]
    assert score_bins.merged(spans, 8).tolist() == [0, 0, 0, 1, 1, 1, 1, 1]
