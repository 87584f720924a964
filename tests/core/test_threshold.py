"""`--specificity` and `--sensitivity`, against scikit-learn's rates on people whom the model never saw."""

import numpy as np
import onnxruntime
import polars as pl
import pytest
from sklearn.metrics import recall_score

import wearfair
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.folds import make_folds


@pytest.fixture(scope="module")
def rare():
    """An event in 3% of rows."""
    random, owner = np.random.default_rng(0), np.repeat(np.arange(60), 300)
    event = random.random(len(owner)) < 0.03
    signal = random.normal(size=len(owner)) + 1.3 * event
    return pl.DataFrame(
        {
            "participant": owner,
            "label": np.where(event, "event", "none"),
            "a": signal,
            "b": random.normal(size=len(owner)),
        }
    )


@pytest.fixture(scope="module")
def run(rare, quick, tmp_path_factory):
    return wearfair.simulate(rare, config=quick, specificity=0.9, out=tmp_path_factory.mktemp("run"))


def rate(run, label, column="prediction"):
    return recall_score(run.predictions["label"] == label, run.predictions[column] == label)


def test_a_specificity_holds_for_every_model_and_catches_far_more(run, rare, quick):
    for column in ("prediction", "baseline_prediction", "pretrained_prediction"):
        assert rate(run, "none", column) == pytest.approx(0.9, abs=0.02)
    assert rate(run, "event") > 0.4 > 1.5 * rate(wearfair.simulate(rare, config=quick), "event")
    assert any("'event'" in note and "90% on validation" in note for note in run.notes)


def test_a_sensitivity_holds_under_masks(rare, quick):
    run = wearfair.simulate(rare, config=quick, sensitivity=0.8, secure=True, strategy="fedavg")
    assert rate(run, "event") == pytest.approx(0.8, abs=0.1)


def test_held_out_rows_do_not_move_it(run, rare, quick):
    held = (
        pl.col("participant")
        .cast(str)
        .is_in(make_folds(load_cohort(rare).samples, 1, 0)[0].members("held_out"))
    )
    spoilt = rare.with_columns(a=pl.when(held).then(5).otherwise("a"))
    assert wearfair.simulate(spoilt, config=quick, specificity=0.9).model.threshold == run.model.threshold


def test_every_way_of_predicting_follows_it(run, rare, tmp_path):
    model, rows = wearfair.load(run.folder), rare.head(60)
    table = model.predict(rows)
    assert (table["prediction"] == "event").equals(table["p_event"] >= model.threshold.at)
    assert table.filter(pl.col("p_event") < 0.5)["prediction"].n_unique() == 2

    wearer = model.wearer()
    assert [wearer.predict(row).prediction for row in rows.to_dicts()] == table["prediction"].to_list()
    wearfair.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    state = np.zeros(session.get_inputs()[1].shape)
    for row, expected in zip(rows["a", "b"].to_numpy(order="c"), table["prediction"], strict=True):
        _, [found], _, state = session.run(None, {"features": row, "state": state})
        assert model.manifest.classes[found] == expected


def test_training_participants_stand_in_where_few_others_have_the_class(rare, quick):
    roles = dict(
        zip(map(str, range(60)), ["validation"] * 6 + ["held_out"] * 14 + ["training"] * 40, strict=True)
    )
    fewer = rare.filter((pl.col("participant") >= 3) | (pl.col("label") == "none"))
    run = wearfair.simulate(fewer, config=quick, sensitivity=0.8, roles=roles, strategy="fedavg")
    assert any("on training participants" in note for note in run.notes)
    assert rate(run, "event") == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"specificity": 90}, "specificity.*less than 1"),
        ({"specificity": 0.9, "sensitivity": 0.9}, "not by both"),
        ({"specificity": 0.9}, "Say which class"),
        ({"specificity": 0.9, "positive": "sad"}, "'sad' is none of"),
        ({"positive": "sad"}, "'sad' is none of"),
    ],
)
def test_an_unclear_request_is_refused(options, message, make_table, quick):
    even = make_table().with_columns(pl.col("label").replace({"yes": "up", "no": "down"}))
    with pytest.raises(wearfair.UserError, match=message):
        wearfair.simulate(even, config=quick, **options)
