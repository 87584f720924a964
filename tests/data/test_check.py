import json

import numpy as np
import polars as pl
import pytest

from wearfair.data.check import check


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    owner, score = np.repeat(np.arange(10), 60), random.normal(size=600)
    columns = {f"noise{n}": random.normal(size=600) for n in range(5)}
    return pl.DataFrame(
        {
            "participant": owner,
            "label": np.where(score > 0.5, "high", "low"),
            "time": np.tile(np.arange(60), 10),
        }
        | columns
        | {"honest": score + random.normal(size=600), "score": score}
    )


def about(checked, topic):
    return [finding.column or finding.text for finding in checked.findings if finding.topic == topic]


def test_an_honest_table_raises_no_alarm(frame):
    checked = check(frame.drop("score"))
    assert (checked.findings, checked.participants, checked.rows_each) == ((), 10, (60, 60, 60))
    assert [(each.name, each.rows) for each in checked.classes] == frame["label"].value_counts().sort(
        "label"
    ).rows()


def test_leaks_and_attributes(frame):
    checked = check(
        frame.with_columns(
            asked=pl.when(label="high").then("noise0"),
            counter=pl.int_range(600),
            born=1960 + pl.col("participant"),
            flat=1,
        )
    )
    assert about(checked, "leak") == ["score", "asked", "counter"]
    assert (about(checked, "attribute"), about(checked, "constant")) == (["born"], ["flat"])
    assert "'asked'" in about(checked, "gap")[0]


def test_one_person_under_two_ids_and_a_gap_in_time(frame):
    twin = frame.filter(participant=3).with_columns(
        participant=pl.lit(99, pl.Int64), time=pl.col("time") ** 2
    )
    checked = check(pl.concat([frame, twin]))
    assert "Who: '3', '99'" in about(checked, "repeat")[0]
    assert "'99' has the longest, from 3364.0 to 3481.0" in about(checked, "gap")[0]


def test_the_command(frame, write, wearfair):
    write("s.csv", frame.rename({"noise0": "[bold]x"}).write_csv())
    write("a.csv", "participant,sex\n0,f\n1,m\n")
    result = wearfair("check", "s.csv", "--attributes", "a.csv")
    assert result.returncode == 0
    for said in ("600 rows from 10 participants", "[bold]x", "Possible leak in 'score'", "unknown. Who: '2'"):
        assert said in result.stdout
    result = wearfair("check", "a.csv", "--json")
    assert (result.returncode, json.loads(result.stdout)["columns"][1]["values"]) == (1, "'f', 'm'")
    assert "no column 'label'" in result.stderr
