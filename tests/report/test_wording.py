import polars as pl
import pytest

from wearfair.fairness.audit import audit
from wearfair.report.wording import conclude, points

WRONG = pl.col("label").replace({"calm": "<b>tense</b>", "<b>tense</b>": "calm"})
WRONG_FOR_WOMEN = pl.when(sex="female").then(WRONG).otherwise("baseline_prediction")


@pytest.mark.parametrize(
    ("columns", "headline", "finding"),
    [
        ({}, "Every subgroup large enough to judge is better served", "rule out any loss"),
        ({"prediction": WRONG_FOR_WOMEN}, "harms 1 subgroup.", "“sex: female or unknown” by"),
        (
            {"prediction": pl.col("baseline_prediction")},
            "not clearly better or worse than the baseline overall. No subgroup large enough to judge is",
            "Too small to tell: “sex: unknown”",
        ),
        (
            {"prediction": WRONG_FOR_WOMEN, "baseline_prediction": None},
            "clearly worse than others",
            "subgroup is “sex: female or unknown”",
        ),
        ({"participant": pl.col("participant") % 4}, "too few participants", "Over 4 participants"),
    ],
)
def test_the_verdict_follows_the_evidence(tables, columns, headline, finding):
    predictions, attributes = tables
    rows = predictions.join(attributes, on="participant", how="left").with_columns(**columns)
    conclusion = conclude(audit(rows, attributes=attributes.select("participant", "sex")))
    assert headline in conclusion.headline
    assert finding in " ".join(conclusion.findings)


def test_it_says_how_much_harm_cannot_be_ruled_out(tables):
    result = audit(tables[0].with_columns(baseline_prediction="pretrained_prediction"), attributes=tables[1])
    assert f"can't rule out a loss of up to {points(-result.bhe.harm_avoidance.low)} points" in " ".join(
        conclude(result).findings
    )
