"""Screening figures of a file against scikit-learn's, and thresholds from a histogram."""

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from wearfair.errors import UserError
from wearfair.fairness import screening, thresholds
from wearfair.fairness.audit import audit
from wearfair.fairness.result import Estimate

SCORES = {
    "a 3% event": (0.03, lambda z: expit(z - 4)),
    "a 0.5% event": (0.005, lambda z: expit(z - 6)),
    "piled at both ends": (0.3, lambda z: expit(30 * z - 20)),
    "heavy ties": (0.3, lambda z: expit(z).round(1)),
    "a narrow band": (0.3, lambda z: 0.5 + 1e-9 * z),
    "all alike": (0.3, lambda z: np.full_like(z, 0.2)),
}


def figures(scores):
    return [scores.auroc.value, scores.average_precision.value, scores.sensitivity_at_specificity.value]


def oracle(positive, score, specificity=0.9):
    false_alarms, found, _ = roc_curve(positive, score, drop_intermediate=False)
    sensitivity = found[false_alarms <= 1 - specificity + 1e-12].max()
    return [roc_auc_score(positive, score), average_precision_score(positive, score), sensitivity]


def table(who, label, score):
    return pl.DataFrame({"participant": who, "label": label, "prediction": label[::-1], "p_1": score})


@pytest.mark.parametrize(("rate", "squash"), SCORES.values(), ids=SCORES)
def test_hard_scores_give_scikit_learns_figures_in_every_subgroup(rate, squash):
    random = np.random.default_rng(0)
    who, label = np.arange(6000) // 200, 1 * (random.random(6000) < rate)
    score, motion = squash(random.normal(1.5 * label)), random.choice(["moving", "still"], 6000)
    rows = table(who, label, score).with_columns(motion=motion)
    people = pl.DataFrame({"participant": range(30), "site": ["a"] * 5 + ["b"] * 25})
    result = audit(rows, attributes=people, context="motion", specificity=0.95)
    members = [who >= 0, who < 5, who >= 5, motion == "moving", motion == "still"]
    members.append(members[2] & members[4])
    for found, own in zip([result, *result.subgroups, result.crossed[-1]], members, strict=True):
        assert figures(found) == approx(oracle(label[own], score[own], 0.95), abs=1e-9)


def test_several_classes_are_averaged_unless_one_is_named(cohort):
    rows = cohort(classes=4)[0]
    by_class = [oracle(rows["label"] == label, rows[f"p_{label}"]) for label in range(4)]
    result = audit(rows)
    assert figures(result) == approx(np.mean(by_class, 0))
    assert figures(result.everyone.classes["1"]) == approx(by_class[1])
    assert figures(audit(rows, positive=2)) == approx(by_class[2])
    rows = rows.filter(pl.col("label") != 3)
    present = [oracle(rows["label"] == label, rows[f"p_{label}"]) for label in range(3)]
    assert figures(audit(rows)) == approx(np.mean(present, 0))


def test_intervals_are_as_wide_as_leaving_out_each_person_makes_them(cohort):
    rows = cohort(people=30, rows=(50, 51))[0]
    result = audit(rows)
    others = (rows.filter(pl.col("participant") != name) for name in rows["participant"].unique())
    error = np.std([oracle(each["label"], each["p_1"]) for each in others], 0) * 29**0.5
    for figure, expected in zip([result.auroc, result.average_precision], error, strict=False):
        assert (figure.high - figure.low) / 2 == approx(2.045 * expected, rel=0.05)
    assert audit(pl.concat([rows] * 5)).auroc.low == approx(result.auroc.low)


def test_where_each_person_has_one_label_each_is_also_scored_once(cohort):
    random = np.random.default_rng(0)
    who, diagnosis = np.repeat(np.arange(40), random.integers(1, 60, 40)), np.arange(40) // 2 % 2
    rows = table(who, diagnosis[who], expit(random.normal(random.normal(diagnosis)[who])))
    means = rows.group_by("participant").agg(pl.mean("p_1")).sort("participant")["p_1"].to_numpy()
    result = audit(rows, attributes=pl.DataFrame({"participant": range(40), "sex": ["f", "m"] * 20}))
    assert figures(result.by_person) == approx(oracle(diagnosis, means))
    assert figures(result.subgroups[1].by_person) == approx(oracle(diagnosis[1::2], means[1::2]))
    assert result.by_person.auroc.low < result.by_person.auroc.value < result.by_person.auroc.high
    assert audit(cohort()[0]).by_person is None


def test_without_probabilities_or_a_second_class_they_are_undefined(cohort):
    rows = cohort()[0]
    plain = audit(rows.drop("p_0", "p_1"))
    assert (plain.auroc, plain.specificity) == (Estimate(), None)
    assert audit(rows.filter(label=0)).auroc == Estimate()


def test_too_many_crossings_are_left_out_with_a_note(cohort, monkeypatch):
    monkeypatch.setattr(screening, "MOST_CROSSED_SCORES", 100)
    rows, people = cohort()
    result = audit(rows, attributes=people)
    assert all(each.auroc.value for each in result.subgroups)
    assert {each.auroc for each in result.crossed} == {Estimate()}
    assert "too many crossed" in result.notes[0]


@pytest.mark.parametrize("specificity", [90, 1.0, 0, float("nan"), "high"])
def test_a_specificity_that_is_no_share_is_refused(cohort, specificity):
    with pytest.raises(UserError, match=r"specificity must be a number between 0 and 1, such as 0\.9"):
        audit(cohort()[0], specificity=specificity)


def test_a_threshold_from_public_bins_just_meets_its_aim():
    random, edges = np.random.default_rng(0), thresholds.public_edges(1024)
    positive = random.random(50_000) < 0.03
    score = expit(random.normal(2 * positive) - 4)
    histogram = thresholds.histogram_of(thresholds.bin_of(score, edges), positive, 1024)
    strict = thresholds.threshold_at(thresholds.bin_at_specificity(histogram, 0.9), edges)
    lenient = thresholds.threshold_at(thresholds.bin_at_sensitivity(histogram, 0.8), edges)
    assert 0.9 <= (score[~positive] < strict).mean() < 0.91
    assert 0.8 <= (score[positive] >= lenient).mean() < 0.81
