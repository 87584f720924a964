"""A wearer, a whole table and an ONNX file predict alike, and none fares much worse than under FedAvg."""

import json
import math
from collections import deque
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import wearfair
from wearfair.data.samples import as_numbers
from wearfair.data.times import machine_time, parse_times
from wearfair.errors import UserError
from wearfair.model.learner import ALLOWANCE, MOST_STAKE

START = datetime(2024, 3, 1)


@pytest.fixture
def rows(table):
    return table.filter(participant="p01")


@pytest.mark.parametrize("part", ["model", "baseline"])
def test_a_wearer_predicts_as_the_table_does_and_goes_on_from_a_file(run, folder, rows, part, tmp_path):
    model = wearfair.load(folder / part)
    wearer, found = model.wearer(), []
    for number, row in enumerate(rows.iter_rows(named=True)):
        found.append(wearer.predict(row))
        if number % 7 == 0:
            wearer.save(tmp_path / "wearer")
            wearer = model.wearer(tmp_path / "wearer")
        wearer.learn(row["label"])
    expected = model.predict(rows)
    assert [each.probabilities["high"] for each in found] == pytest.approx(
        expected["p_high"].to_list(), abs=1e-4
    )
    assert [(each.prediction, each.cluster) for each in found] == expected["prediction", "cluster"].rows()


def test_labels_may_be_given_late_by_their_rows_time(run, rows):
    rows = rows.unique("time", maintain_order=True)
    wearer, waiting, found = run.model.wearer(), deque(), []
    for row in rows.with_columns(pl.col("time").cast(str).alias("written")).iter_rows(named=True):
        while waiting and waiting[0]["time"] + timedelta(hours=3) <= row["time"]:
            wearer.learn(waiting[0]["label"], time=waiting.popleft()["written"])
        found.append(wearer.predict(row).probabilities["high"])
        waiting.append(row)
    assert found == pytest.approx(run.model.predict(rows)["p_high"].to_list(), abs=1e-4)


def test_the_state_does_not_grow_with_the_history(run, tmp_path):
    wearer, sizes = run.model.wearer(), []
    for hour in range(400):
        wearer.predict({"time": START + timedelta(hours=hour), "a": 0.5, "b": None})
        wearer.learn("high" if hour % 2 else None)
        if hour in (199, 399):
            wearer.save(tmp_path / "wearer")
            sizes.append((tmp_path / "wearer").stat().st_size)
    assert sizes[0] == pytest.approx(sizes[1], abs=16)
    assert sizes[1] < 20_000


@pytest.mark.parametrize("minutes", [180, 20])
@pytest.mark.parametrize("attack", ["worst label", "lure and turn"])
def test_no_labels_take_a_wearers_loss_past_the_bound(run, minutes, attack):
    ours, theirs, random = run.model.wearer(), run.baseline.wearer(), np.random.default_rng(0)
    excess, most, in_flight = 0.0, 0.0, math.ceil(180 / minutes) - 1
    for number in range(300):
        row = {"time": START + timedelta(minutes=minutes * number), "a": random.normal(), "b": 0.0}
        own, plain = ours.predict(row).probabilities, theirs.predict(row).probabilities
        label = min(own, key=lambda name: own[name] / plain[name])
        ours.learn(label := "high" if attack == "lure and turn" and number % 60 < 20 else label)
        excess += math.log(plain[label] / own[label])
        most = max(most, excess)
    assert 3 < most <= ALLOWANCE + MOST_STAKE * in_flight + 1e-3


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda wearer: wearer.predict({"time": START, "a": 1}), "has no 'b'"),
        (lambda wearer: wearer.predict({"time": START, "a": "many", "b": 1}), "not a number"),
        (lambda wearer: wearer.predict({"time": START - timedelta(1), "a": 1, "b": 1}), "in order of time"),
        (lambda wearer: wearer.predict({"time": "noon", "a": 1, "b": 1}), "neither a date nor a number"),
        (lambda wearer: wearer.learn("middling"), "not one of the classes"),
        (lambda wearer: wearer.learn("high", time="2020-01-01"), "No row at"),
        (lambda wearer: (wearer.predict({"A": 1, "b": 1}), wearer.learn("high")), "has a 'time'"),
    ],
)
def test_a_mistake_is_named(run, act, message):
    wearer = run.model.wearer()
    wearer.predict({"time": START, "a": 1, "b": 1})
    with pytest.raises(UserError, match=message):
        act(wearer)


def test_a_state_belongs_to_one_model(run, folder, tmp_path):
    run.baseline.wearer().save(tmp_path / "wearer")
    with pytest.raises(UserError, match="another model"):
        run.model.wearer(tmp_path / "wearer")
    with pytest.raises(UserError, match="not a wearer's saved state"):
        run.model.wearer(folder / "run.json")


def test_onnx_runtime_learns_as_predict_does(run, rows, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    wearfair.export_onnx(run.model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about["label_delay"] == "3h"
    state, learned, _, blank, _ = (np.zeros(given.shape) for given in session.get_inputs()[1:])
    waiting, found = deque(), []
    for row in rows.iter_rows(named=True):
        features, due = np.array([row[name] for name in about["features"]], float), []
        while waiting and waiting[0][0] + timedelta(hours=3) <= row["time"]:
            due.append(waiting.popleft()[1:])
        for label, memo in due or [(-1, blank)]:
            given = {"features": features, "state": state, "learned": learned, "label": [label], "memo": memo}
            given["time"] = np.array([row["time"].replace(tzinfo=UTC).timestamp()])
            probabilities, _, [cluster], next_state, learned, row_memo = session.run(None, given)
        state = next_state
        found.append((probabilities[0], cluster))
        if row["label"]:
            waiting.append((row["time"], about["classes"].index(row["label"]), row_memo))
    np.testing.assert_allclose(found, run.model.predict(rows)["p_high", "cluster"], atol=1e-4)


@pytest.mark.parametrize(
    "text",
    ["12", "-0.5", "2024-03-31", "2024-03-31T14:05", "2024-03-31 14:05:07.25", "2024-03-31T01:05:00+02:00"],
)
def test_one_time_is_read_as_a_column_of_them_is(text):
    column = parse_times(pl.Series([text]))
    assert machine_time(text) == (as_numbers(column)[0], column.dtype.is_temporal())
