"""BHE over clusters leans against the model, and the report says so beside it."""

import numpy as np
import polars as pl
import pytest

import wearfair
from wearfair.fairness.summary import BHE_LEANS


@pytest.fixture(scope="module")
def table():
    """The baseline is the model with a sixth of its predictions flipped."""
    random = np.random.default_rng(0)
    label = random.integers(2, size=6000)
    prediction = label ^ (random.random(6000) < 0.3)
    return pl.DataFrame(
        {
            "participant": np.arange(6000) % 20,
            "label": label,
            "prediction": prediction,
            "baseline_prediction": prediction ^ (random.random(6000) < 1 / 6),
            "cluster": prediction,
        }
    )


def test_a_better_model_s_negative_benefit_comes_with_the_reason(table, tmp_path):
    audit = wearfair.audit(table)
    assert (audit.everyone.verdict, audit.bhe.benefit.high < 0) == ("better", True)
    assert BHE_LEANS in audit.notes
    wearfair.write_report(audit, tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert BHE_LEANS in page.partition("<h3>Benefit, harm avoidance")[2].partition("<table")[0]


def test_nothing_is_said_of_attributes_or_without_a_baseline(table):
    attributes = pl.DataFrame({"participant": range(20), "sex": ["f", "m"] * 10})
    assert BHE_LEANS not in wearfair.audit(table, attributes=attributes).notes
    assert BHE_LEANS not in wearfair.audit(table.drop("baseline_prediction")).notes
