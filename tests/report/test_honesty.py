"""What a report must not say: anything about one person, a gain that any model gets, or noise as a fact."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from wearfair.fairness.audit import audit
from wearfair.fairness.counts import Rows, count, pool
from wearfair.fairness.layout import Grouping, Layout
from wearfair.fairness.result import Audit, Estimate
from wearfair.fairness.summary import summarise
from wearfair.report import write_report
from wearfair.report.page import _reliability
from wearfair.report.wording import conclude

RELEASED = Path(__file__).parents[1] / "deploy/stored/1/finished/study/runs/0001/report.json"


def grouped(groups):
    return pl.DataFrame({"participant": range(len(groups)), "group": groups})


def test_small_levels_are_pooled_and_a_small_pool_has_no_figures(tables):
    pooled = audit(tables[0], attributes=grouped(["a"] * 25 + ["b"] * 3 + ["c"] * 2 + ["d"]))
    merged = audit(tables[0], attributes=grouped(["a"] * 25 + ["b or c or d"] * 6))
    assert pooled.subgroups == merged.subgroups
    few = audit(tables[0], attributes=grouped(["a"] * 28 + ["b"] * 2 + ["c"])).subgroups[1]
    assert (few.level, few.verdict) == ("b or c", "too small to tell")
    assert set(few.model_dump(exclude_defaults=True)) == {
        *("attribute", "level", "kind", "participants", "too_small", "verdict")
    }


def test_a_context_is_pooled_by_its_people_and_not_its_rows(tables):
    place = (
        pl.when(pl.col("participant") < 6).then(pl.format("home {}", "participant")).otherwise(pl.lit("lab"))
    )
    result = audit(tables[0].with_columns(place=place), context="place")
    assert [(each.level, each.participants) for each in result.subgroups] == [
        ("lab", 25),
        ("6 small levels, pooled", 6),
    ]


def test_an_earlier_report_opens_without_the_figures_of_a_few():
    saved = json.loads(RELEASED.read_text())
    saved["subgroups"].append(saved["everyone"] | {"kind": "attribute", "participants": 1, "too_small": True})
    result = Audit.model_validate(saved)
    assert result.f1.value == saved["f1"]["value"]
    assert (result.subgroups[-1].f1, result.subgroups[-1].rows) == (Estimate(), None)
    assert conclude(result).headline


def test_no_id_reaches_a_report_and_synthetic_ids_mark_it(tables, tmp_path):
    rows, people = (
        table.with_columns(pl.format("synthetic-x{}", "participant").alias("participant")) for table in tables
    )
    result = audit(rows, attributes=people, calibration=rows)
    assert "synthetic-x30" in " ".join(result.notes)
    write_report(result, tmp_path)
    assert all("synthetic-x" not in file.read_text() for file in tmp_path.iterdir())
    assert "Synthetic data." in (tmp_path / "report.html").read_text()
    assert not audit(tables[0]).synthetic


def test_naming_a_class_more_often_does_not_make_its_subgroup_better():
    random, who = np.random.default_rng(0), np.repeat(np.arange(40), 50)
    label = random.integers(2, size=2000) | (who < 10)
    baseline = label ^ (random.random(2000) < 0.3)
    prediction = baseline | (random.random(2000) < 0.5)
    columns = {"participant": who, "label": label, "prediction": prediction, "baseline_prediction": baseline}
    result = audit(pl.DataFrame(columns), attributes=grouped(["ill"] * 10 + ["x"] * 15 + ["y"] * 15))
    ill, *mixed = result.subgroups
    gains = (prediction - baseline)[:500].reshape(10, 50).mean(1)
    assert (ill.verdict, ill.only_class.name) == ("higher recall", "1")
    assert ill.change.value == pytest.approx(gains.mean())
    assert ill.change.high - ill.change.value == pytest.approx(2.262 * gains.std(ddof=1) / 10**0.5, rel=0.02)
    assert result.bhe.benefit.value == pytest.approx(np.mean([each.change.value for each in mixed]))
    assert any("Judged by recall" in finding for finding in conclude(result).findings)


@pytest.mark.parametrize("seed", range(4))
def test_noise_that_swamps_an_audit_is_called_so(seed, tmp_path):
    random, who = np.random.default_rng(seed), np.repeat(np.arange(17), 20)
    layout = Layout(("a", "b"), (Grouping("sex", ("f", "m")),), most_rows=1)
    label, *predictions = random.integers(2, size=(3, len(who)))
    counts = count(layout, Rows(17, who, label, np.stack(predictions), [np.arange(17) % 2]))

    def summed(parts):
        return {name: random.normal(total, 200) for name, total in parts.total().items()}

    pooled = pool(summed(counts.tallies()))
    result = summarise(layout, pooled, summed(counts.deviations(pooled)), noise=(200, 200))
    write_report(result, tmp_path)
    saved = json.loads((tmp_path / "report.json").read_text())
    assert saved["verdict"]["answer"] == "too noisy"
    assert not any(map(str.isdigit, " ".join(saved["verdict"]["findings"]).replace("F1", "")))
    assert {each.verdict for each in result.listed} == {"too noisy to tell"}
    assert saved["worst_tenth"]["f1"] == {"value": None, "low": None, "high": None, "too_noisy": True}
    assert "a number of participants too noisy to tell" in (tmp_path / "report.html").read_text()


def test_the_calibration_charts_leave_out_no_level(tables):
    rows = tables[0].with_columns(hour=pl.format("h{}", pl.int_range(pl.len()) % 10))
    charts, undrawn = _reliability(audit(rows, context="hour"))
    assert [name for chart in charts[1:] for name in chart.legend] == [f"h{hour}" for hour in range(10)]
    assert not undrawn
