"""A model picks its clusters' rows, which must not tilt their figures against it."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

from wearfair import audit


def clustered(errors, baseline_errors, shares=(0.5, 0.5)):
    """Each cluster is one predicted class. The errors are how often each model is wrong."""
    random = np.random.default_rng(0)
    label = random.choice(len(shares), 6000, p=shares)
    prediction, baseline = (
        (label + (random.random(6000) < rate) * random.integers(1, len(shares), 6000)) % len(shares)
        for rate in (errors, baseline_errors)
    )
    return pl.DataFrame(
        {
            "participant": np.arange(6000) // 200,
            "label": label,
            "prediction": prediction,
            "baseline_prediction": baseline,
            "cluster": prediction,
            "motion": random.choice(["still", "moving"], 6000),
        }
    )


def macro_f1(table, predictions):
    return f1_score(table["label"], predictions, average="macro")


def holding(table, cluster):
    """The mean over classes of the cluster's share of their labels and predictions."""
    inside, everyone = (
        np.bincount([*rows["label"], *rows["prediction"]], minlength=table["label"].n_unique())
        for rows in (table.filter(cluster=cluster), table)
    )
    return (inside / everyone).mean()


@pytest.mark.parametrize(("errors", "verdict"), [((0.2, 0.3), "better"), ((0.3, 0.2), "harmed")])
def test_clusters_and_bhe_agree_with_the_whole_about_an_evenly_changed_model(errors, verdict):
    result = audit(clustered(*errors), context=["motion"])
    clusters = [subgroup for subgroup in result.subgroups if subgroup.kind == "cluster"]
    assert [each.verdict for each in [result.everyone, *clusters, *result.crossed]] == [verdict] * 7
    bhe = result.attributes["cluster"].bhe
    assert bhe.benefit.value == pytest.approx(result.everyone.change.value, abs=0.001)
    assert bhe.harm_avoidance.low < result.everyone.change.value < bhe.harm_avoidance.high


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.9, 0.1), (0.6, 0.3, 0.1)])
def test_clusters_average_to_each_model_s_f1(shares):
    table = clustered(0.2, 0.3, shares)
    clusters = audit(table).subgroups
    weights = [holding(table, int(each.level)) for each in clusters]
    for figure, column in [("f1", "prediction"), ("baseline_f1", "baseline_prediction")]:
        scores = [getattr(each, figure).value for each in clusters]
        assert np.dot(weights, scores) == pytest.approx(macro_f1(table, table[column]))


def test_a_cluster_s_change_is_what_its_rows_do_for_everyone_s_f1():
    table = clustered(0.2, 0.3, (0.8, 0.2))
    theirs = pl.when(cluster=1).then("baseline_prediction").otherwise("prediction")
    table = table.with_columns(baseline_prediction=theirs)
    same, differing = audit(table).subgroups
    gain = macro_f1(table, table["prediction"]) - macro_f1(table, table["baseline_prediction"])
    assert (same.change.value, same.verdict) == (0, "no clear change")
    assert differing.change.value * holding(table, 1) == pytest.approx(gain)


def test_a_cluster_that_is_nearly_always_right_is_not_the_worst_served():
    result = audit(clustered(0.1, 0.1, (0.85, 0.15)))
    assert result.disparities.worst_group == "cluster: 1"
    assert result.subgroups[0].f1.low > result.f1.high


def test_a_flawless_cluster_of_one_class_is_scored_like_the_rest():
    result = audit(clustered(0, 0.2))
    assert [(each.only_class, each.f1.value, each.verdict) for each in result.subgroups] == [
        (None, 1, "better")
    ] * 2
