import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import wearfair
from wearfair.cli.export import export
from wearfair.errors import UserError

onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")


def as_an_app_would(file, rows):
    """Knowing nothing but the file."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    about = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    states, results, zeros = {}, [], np.zeros(session.get_inputs()[1].shape)
    for who, row in zip(rows["participant"], rows[about["features"]].to_numpy(order="c"), strict=True):
        probabilities, [prediction], [cluster], states[who] = session.run(
            None, {"features": row, "state": states.get(who, zeros)}
        )
        results.append((about["classes"][prediction], int(cluster), *probabilities.tolist()))
    return pl.DataFrame(
        results, ["prediction", "cluster", *(f"p_{name}" for name in about["classes"])], orient="row"
    )


@pytest.mark.parametrize("kind", ["clustered", "baseline"])
def test_onnx_runtime_reproduces_predict(kind, clustered, trained, deployment, tmp_path):
    model = clustered if kind == "clustered" else trained.baseline
    model.save(tmp_path / "model")
    export(tmp_path, file := tmp_path / "app" / "model.onnx")

    day = pl.col("time")
    rows = deployment.days(0, 600).filter((day < 20) | (pl.col("participant") == "p00"))
    rows = rows.with_columns(
        pulse=pl.when(day % 11 == 0).then(None).when(day == 5).then(1e12).otherwise(pl.col("pulse").round()),
        steps=pl.when(day % 11 == 0).then(None).when(day == 7).then(-1).otherwise("steps"),
    )
    found, expected = as_an_app_would(file, rows), model.predict(rows)
    assert found["prediction", "cluster"].equals(expected["prediction", "cluster"])
    assert found["cluster"].n_unique() == model.trunk.clusters
    np.testing.assert_allclose(found["p_calm", "p_tense"], expected["p_calm", "p_tense"], atol=1e-4)

    onnx.checker.check_model(file, full_check=True)
    assert str(Path(wearfair.__file__).parent).encode() not in file.read_bytes()


def test_it_will_not_write_over_another_kind_of_file(trained, tmp_path):
    trained.model.save(tmp_path)
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        export(tmp_path, tmp_path / "manifest.json")


def test_a_code_for_no_value_is_remembered_from_training(rows, deployment, tmp_path):
    def every_seventh(value):
        return rows.with_columns(pulse=pl.when(pl.col("time") % 7 > 0).then("pulse").otherwise(value))

    short = {"training": {"rounds": 3}, "flare": {"most_clusters": 1, "adaptation_rounds": 0}}
    model = wearfair.simulate(every_seventh(999), roles=deployment.roles, config=short).model
    model.save(tmp_path / "model")
    export(tmp_path, file := tmp_path / "model.onnx")
    coded, blank, wild = (every_seventh(value).head(1) for value in (999, None, 9999))
    expected = model.predict(blank)["p_calm"].item()
    assert model.predict(coded)["p_calm"].item() == expected
    assert as_an_app_would(file, coded)["p_calm"].item() == pytest.approx(expected, abs=1e-5)
    assert model.predict(wild)["p_calm"].item() != expected
