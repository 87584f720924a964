import polars as pl
import pytest

from wearfair.errors import UserError
from wearfair.fairness.audit import audit


@pytest.fixture(scope="module")
def tables(cohort):
    return cohort(people=12, rows=(8, 12))


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_audit(tables, tmp_path):
    predictions, attributes = tables
    messy = predictions.with_columns(
        pl.col("prediction").cast(float), pl.col("participant").str.to_uppercase()
    )
    text = messy.rename(str.upper).write_csv(separator=";", decimal_comma=True)
    (tmp_path / "messy.csv").write_text(f"Predictions of March\n\n{text}", encoding="utf-8-sig")
    assert (
        audit(tmp_path / "messy.csv", attributes=attributes).subgroups
        == audit(predictions, attributes=attributes).subgroups
    )


def test_rows_without_a_label_are_not_scored(tables):
    predictions = tables[0]
    blank = predictions[:7].with_columns(participant=pl.lit("new"), label=None, prediction=None, p_0=None)
    result = audit(pl.concat([blank, predictions], how="vertical_relaxed"))
    assert result.everyone == audit(predictions).everyone
    assert result.notes == [f"Rows without a label are not scored: 7 of {len(predictions) + 7}."]


@pytest.mark.parametrize(
    "change", [lambda frame: frame.drop("p_0"), lambda frame: frame.with_columns(p_value=0.5)]
)
def test_one_of_two_probabilities_is_enough_and_other_columns_do_no_harm(tables, change):
    expected, found = (audit(frame).everyone.calibration_error for frame in (tables[0], change(tables[0])))
    assert dict(found) == pytest.approx(dict(expected))


def test_calibrating_on_the_audited_people_is_pointed_out(tables):
    assert "says nothing about new people" in audit(tables[0], calibration=tables[0]).notes[0]


def spoil(column, value):
    return pl.when(pl.int_range(pl.len()) != 3).then(column).otherwise(value).alias(column)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ([spoil("prediction", None)], {}, r"row \d+, column 'prediction': it is empty"),
        ([spoil("baseline_prediction", None)], {}, "column 'baseline_prediction': it is empty"),
        ([spoil("participant", None)], {}, "column 'participant': it is empty"),
        ([spoil("p_1", 57)], {}, "between 0 and 1"),
        ([pl.col("p_1") / 2], {}, "add up to"),
        ([pl.col("p_1").alias("prediction")], {}, "cut a score at a threshold"),
        ([pl.col("label").replace_strict({0: "calm", 1: "tense"})], {}, "Name the classes the same way"),
        ([pl.col("prediction") + 1], {}, "Name the classes the same way"),
        ([pl.lit(None).alias("label")], {}, "no labelled rows"),
        ([], {"positive": "stress"}, "none of the classes: '0', '1'"),
        ([], {"context": ["motoin"]}, "Is 'motion' meant"),
        ([], {"context": ["label"]}, "can't be a context"),
        ([], {"edges": {"sex": [1]}}, "not a numeric attribute"),
        ([pl.lit("x").alias("sex")], {"context": ["sex"]}, "both an attribute and a context"),
        ([], {"calibration": pl.DataFrame({"label": [0, 1]})}, "has no probabilities"),
        (
            [pl.lit(1).alias("fold")],
            {"calibration": pl.DataFrame({"label": 0, "fold": 0, "p_1": 0.5})},
            "no rows of fold '1'",
        ),
    ],
)
def test_a_mistake_is_named(tables, columns, options, message):
    with pytest.raises(UserError, match=message):
        audit(tables[0].with_columns(columns), attributes=tables[1], **options)


def test_an_attribute_that_names_each_person_is_left_out(cohort):
    predictions, attributes = cohort(people=30, rows=(1, 2))
    result = audit(predictions, attributes=attributes.with_columns(email="participant"))
    assert "identify people: 'email'" in " ".join(result.notes)


def test_every_cut_is_noted_and_codes_are_cut_when_asked(cohort):
    predictions, attributes = cohort(people=30, rows=(1, 2))
    row = pl.int_range(pl.len())
    attributes = attributes.select("participant", mass=50 + row, pain=pl.when(row > 0).then(row % 8))
    notes = audit(predictions, attributes=attributes, edges={"pain": [3]}).notes
    assert {"Cut 'mass' at 64.5, its median. --edges sets another cut.", "Cut 'pain' at 3."} <= set(notes)
