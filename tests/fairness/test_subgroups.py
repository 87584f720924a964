import pandas as pd
import polars as pl
import pytest

from wearfair.fairness.audit import audit
from wearfair.fairness.result import Estimate


def sizes(result):
    return {subgroup.level: subgroup.participants for subgroup in result.subgroups}


def with_groups(attributes, groups):
    return attributes.select("participant", group=pl.Series(groups))


def test_a_blank_or_absent_attribute_is_unknown(cohort):
    predictions, attributes = cohort(people=20)
    attributes = with_groups(attributes, ["f"] * 7 + ["m"] * 7 + ["Unknown", None, " ", "NA", "f", "m"])[:18]
    assert sizes(audit(predictions, attributes=attributes)) == {"f": 7, "m": 7, "unknown": 6}


def test_a_subgroup_of_one_class_predicted_perfectly(cohort):
    predictions, attributes = cohort(people=12)
    healthy = pl.col("participant") < "p006"
    predictions = predictions.select(
        "participant",
        *(pl.when(healthy).then(0).otherwise(name).alias(name) for name in ("label", "prediction")),
    )
    subgroup = audit(predictions, attributes=with_groups(attributes, ["a"] * 6 + ["b"] * 6)).subgroups[0]
    assert subgroup.f1.value == 1
    assert subgroup.recall == subgroup.precision == subgroup.classes["1"].recall == Estimate()
    assert subgroup.classes["0"].recall.value == 1


def test_a_subgroup_of_one_is_listed_as_too_small_and_left_out_of_summaries(cohort):
    predictions, attributes = cohort(people=61)
    lone = pl.col("participant") == "p060"
    predictions = predictions.with_columns(
        prediction=pl.when(lone).then(1 - pl.col("label")).otherwise("prediction")
    )
    attributes = with_groups(attributes, ["a"] * 30 + ["b"] * 30 + ["c"])
    result, without = (
        audit(rows, attributes=attributes, exact_levels=True)
        for rows in (predictions, predictions.filter(~lone))
    )
    assert sizes(result) == {"a": 30, "b": 30, "c": 1}
    assert (result.subgroups[2].verdict, result.subgroups[2].f1) == ("too small to tell", Estimate())
    assert result.bhe.harm_avoidance == without.bhe.harm_avoidance
    assert result.disparities == without.disparities


@pytest.mark.parametrize(
    ("groups", "edges", "expected"),
    [
        (["a"] * 12 + ["b"] * 8 + ["c"], None, {"a": 12, "b or c": 9, "c": 1}),
        (["a"] * 18 + ["b", "b", None], None, {"a or b or unknown": 21, "b or unknown": 3}),
        ([1] * 6 + [5] * 14 + [9], {"group": [2, 6]}, {"≤ 2": 6, "> 2, ≤ 6 or > 6": 15, "> 6": 1}),
    ],
)
def test_everyone_less_the_levels_shown_leaves_no_ones_rows(cohort, groups, edges, expected):
    predictions, attributes = cohort(people=21)
    result = audit(predictions, attributes=with_groups(attributes, groups), edges=edges)
    *shown, small = result.subgroups
    assert sizes(result) == expected
    assert (small.verdict, small.rows) == ("too small to tell", None)
    assert sum(each.classes["1"].positives for each in shown) == predictions["label"].sum()
    assert sum(each.rows for each in shown) == len(predictions)
    assert "subtraction" in result.notes[-1]


def test_nor_does_a_context_that_only_one_person_was_in(cohort):
    lone = (pl.col("participant") == "p000") & (pl.col("label") == 1)
    rows = cohort()[0].with_columns(motion=pl.when(lone).then(pl.lit("cycling")).otherwise("motion"))
    *shown, small = audit(rows, context="motion").subgroups
    assert (small.level, small.participants, sum(each.rows for each in shown)) == ("cycling", 1, len(rows))


@pytest.mark.parametrize(("positives", "too_small"), [(29, True), (30, False)])
def test_recall_on_few_positives_is_too_small_to_tell(positives, too_small):
    label = [1] * positives + [0] * (100 - positives) + [1, 0] * 50
    people = [f"{'ab'[row // 100]}{row % 10}" for row in range(200)]
    rows = pl.DataFrame({"participant": people, "label": label, "prediction": [1, 1, 0, 1] * 50})
    result = audit(rows, attributes=rows.select("participant", group=pl.col("participant").str.head(1)))
    assert result.subgroups[0].recall_too_small is too_small
    assert (result.disparities.equal_opportunity.value is None) is too_small


def test_numbers_are_cut_at_the_participants_median_or_at_given_edges(cohort):
    predictions, attributes = cohort(people=21, rows=(1, 200))
    attributes = with_groups(attributes, [*range(20, 40), None])
    halved = audit(predictions, attributes=attributes, exact_levels=True)
    assert sizes(halved) == {"≤ 29.5": 10, "> 29.5": 10, "unknown": 1}
    cut = audit(predictions, attributes=attributes, edges={"Group": [30, 24]}, exact_levels=True)
    assert sizes(cut) == {"≤ 24": 5, "> 24, ≤ 30": 6, "> 30": 9, "unknown": 1}


def test_a_few_numbers_are_levels(cohort):
    predictions, attributes = cohort(people=20)
    result = audit(predictions, attributes=with_groups(attributes, [10.0, 2.5, -1.0, 9.0] * 5))
    assert list(sizes(result).items()) == [("-1", 5), ("2.5", 5), ("9", 5), ("10", 5)]


def test_a_numeric_context_is_cut_at_the_rows_median(cohort):
    predictions = cohort(people=10, rows=(10, 11))[0].with_columns(speed=pl.int_range(100))
    assert [(s.name, s.rows) for s in audit(predictions, context="speed").subgroups] == [
        ("speed: ≤ 49.5", 50),
        ("speed: > 49.5", 50),
    ]


def test_clusters_are_the_subgroups_where_there_are_no_attributes(cohort):
    predictions, attributes = cohort()
    predictions = predictions.with_columns(
        cluster=pl.int_range(pl.len()) % 2, fold=(pl.col("participant") > "p019").cast(int)
    )
    result = audit(predictions)
    assert sizes(result) == {f"fold {fold}, no. {cluster}": 20 for fold in (0, 1) for cluster in (0, 1)}
    assert result.bhe.benefit.low is not None
    assert list(audit(predictions, attributes=attributes).attributes) == ["sex", "device"]


def test_first_rows_are_scored_apart(cohort):
    predictions = cohort()[0].with_columns(history_rows=pl.int_range(pl.len()).over("participant"))
    first = audit(predictions).first_rows
    assert (first.rows, first.f1) == (400, audit(predictions.filter(pl.col("history_rows") < 10)).f1)


def test_without_a_baseline_or_subgroups_the_rest_is_undefined(cohort):
    result = audit(cohort()[0].select("participant", "label", "prediction"))
    assert result.f1.low < result.f1.value < result.f1.high
    assert result.baseline_f1 == result.bhe.benefit == result.everyone.calibration_error == Estimate()


def test_one_row_is_an_audit_with_no_interval():
    result = audit(pd.DataFrame({"participant": ["a"], "label": ["x"], "prediction": ["x"]}))
    assert (result.f1, result.everyone.verdict) == (Estimate(value=1), "too small to tell")
    assert result.worst_tenth.f1 == Estimate()
    assert "Share them as you would the rows" in result.notes[0]


@pytest.mark.parametrize(("names", "positive"), [(["False", "True"], "True"), (["stress", "calm"], "stress")])
def test_the_positive_class_is_the_affirmative_one_or_the_rarer(names, positive):
    label = [names[0], names[1], names[1]]
    assert audit(pl.DataFrame({"participant": "a", "label": label, "prediction": label})).positive == positive
