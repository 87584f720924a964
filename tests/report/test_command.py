import json
import re

import polars as pl
import pytest
from typer import Typer
from typer.testing import CliRunner

from wearfair.cli.audit import audit
from wearfair.errors import UserError


@pytest.fixture
def command(tables, tmp_path):
    program = Typer()
    program.command()(audit)

    def invoke(*options, predictions=tables[0]):
        predictions.write_csv(tmp_path / "predictions.csv")
        tables[1].write_csv(tmp_path / "attributes.csv")
        paths = [
            tmp_path / "predictions.csv",
            "--attributes",
            tmp_path / "attributes.csv",
            "--out",
            tmp_path / "out",
        ]
        done = CliRunner().invoke(
            program, [*map(str, paths), *options], catch_exceptions=False, env={"COLUMNS": "150"}
        )
        return (
            done.output,
            json.loads((tmp_path / "out/report.json").read_text()),
            (tmp_path / "out/report.html").read_text(),
        )

    return invoke


def test_the_terminal_and_the_json_agree_and_counts_add_up(command, awkward):
    output, report, _ = command("--exact-levels")
    sexes = {s["level"]: s["participants"] for s in report["subgroups"] if s["attribute"] == "sex"}
    assert sexes == {"female": 14, "male": 15, "unknown": 2}
    shown = re.findall(r"^sex: (\w+) +(\d+|too few)", output.partition("Screening")[0], re.M)
    assert shown == [("female", "14"), ("male", "15"), ("unknown", "too few")]
    assert report["format_version"] == 1
    for estimate in [report["f1"], report["baseline_f1"], *report["bhe"].values()]:
        assert -1 <= estimate["low"] < estimate["value"] < estimate["high"] <= 1
    assert f"{100 * report['f1']['value']:.1f}" in output
    assert set(awkward) <= {subgroup["level"] for subgroup in report["subgroups"]}
    assert "[red]$x^$" in output
    assert "\x1b[2J" not in output


def test_a_model_that_predicts_one_class_is_not_called_equitable(command, tables):
    constant = tables[0].with_columns(prediction=pl.lit("calm"))
    output, report, page = command(predictions=constant)
    for view in (output, report["verdict"]["headline"], page):
        assert "predicts one class, “calm”, for everyone" in view
    assert report["verdict"]["tone"] == "bad"
    assert "no sign of fairness" in output


def test_what_is_undefined_is_null_and_never_zero(command, tables):
    one_class = tables[0].filter(label="calm").select("participant", "label", "prediction")
    _, report, page = command("--positive", "<b>tense</b>", predictions=one_class)
    undefined = {"value": None, "low": None, "high": None}
    assert report["baseline_f1"] == report["bhe"]["equity"] == report["everyone"]["recall"] == undefined
    assert "harm and benefit can't be judged" in report["verdict"]["findings"][0]
    assert '<span class="none">n/a</span>' in page


def test_an_earlier_report_is_replaced_only_on_request(command, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.json").write_text("earlier")
    with pytest.raises(UserError, match="--overwrite"):
        command()
    assert (tmp_path / "out/report.json").read_text() == "earlier"
    assert (
        command("--overwrite", "--context", "p_calm", "--edges", "p_calm=0.25,0.75")[1]["subgroups"][-1][
            "level"
        ]
        == "> 0.75"
    )


def test_screening_figures_reach_all_three_views(command, tables):
    diagnosis = pl.when(pl.col("participant") % 3 == 0).then(pl.lit("<b>tense</b>")).otherwise(pl.lit("calm"))
    output, report, page = command(
        "--specificity", "0.975", predictions=tables[0].with_columns(label=diagnosis)
    )
    assert report["specificity"] == 0.975
    for view in (output, page):
        assert "97.5% specificity" in view
        assert "Each person once" in view
        for scores in (report, report["by_person"]):
            assert f"{100 * scores['auroc']['value']:.1f}" in view


def test_edges_that_are_not_numbers_are_refused(command):
    with pytest.raises(UserError, match="like age=30,50"):
        command("--edges", "age=young")
