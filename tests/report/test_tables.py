import json

import polars as pl
import pytest

from wearfair.fairness.audit import audit
from wearfair.report import write_report


@pytest.fixture(scope="module")
def result(tables):
    return audit(tables[0], attributes=tables[1])


def ends(table, **keys):
    keyed = table.filter(*(pl.col(name).eq_missing(value) for name, value in keys.items()))
    [row] = keyed.select("value", "low", "high").to_dicts()
    return row


def test_each_estimate_is_one_row_and_is_that_of_the_json(result, tmp_path):
    write_report(result, tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    subgroups, classes, summaries = (pl.read_csv(tmp_path / f"report_{name}.csv") for name in result.tables())
    [male] = [each for each in report["subgroups"] if each["level"] == "male"]
    for figure in ("f1", "change", "auroc", "average_precision", "calibration_error"):
        assert ends(subgroups, level="male", figure=figure) == male[figure]
    assert (
        ends(classes, level="male", figure="recall", **{"class": "calm"}) == male["classes"]["calm"]["recall"]
    )
    assert ends(summaries, figure="auroc") == report["auroc"]
    assert ends(summaries, model="baseline", figure="f1") == report["baseline_f1"]
    assert ends(summaries, attribute=None, against="baseline", figure="equity") == report["bhe"]["equity"]
    gap = report["attributes"]["sex"]["baseline_disparities"]["gap"]
    assert ends(summaries, attribute="sex", model="baseline", figure="gap") == gap
    for table in (subgroups, classes, summaries):
        assert table.drop("value", "low", "high", "caveat").is_unique().all()


def test_users_words_are_no_formula_in_a_file_and_unchanged_in_a_frame(result, tmp_path):
    write_report(result, tmp_path)
    assert "=1+1" in result.tables()["subgroups"]["level"]
    assert not pl.read_csv(tmp_path / "report_subgroups.csv")["level"].str.starts_with("=").any()


def test_a_small_subgroup_is_listed_without_figures_and_what_is_not_measured_is_left_out(result, tables):
    small = result.tables()["subgroups"].filter(level="unknown")
    assert (small["value"].count(), set(small["caveat"])) == (0, {"too small to tell"})
    plain = audit(tables[0].select("participant", "label", "prediction")).tables()
    assert plain["subgroups"]["figure"].to_list() == ["f1", "precision", "recall"]
