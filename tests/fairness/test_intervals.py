import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import f1_score

from wearfair.fairness.audit import audit


@pytest.fixture(scope="module")
def simulated():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "audit_coverage.py"))


def test_intervals_are_a_jackknife_over_people(cohort):
    predictions, attributes = cohort(people=12, rows=(5, 200))
    rows = predictions.join(attributes, on="participant")

    def figures(frame):
        parts = [frame.filter(sex="female"), frame.filter(sex="male")]
        ours, theirs = (
            np.array([f1_score(part["label"], part[column], average="macro") for part in parts])
            for column in ("prediction", "baseline_prediction")
        )
        return np.array([ours[0], ours[0] - theirs[0]])

    sizes = rows.filter(sex="female")["participant"].value_counts()
    left_out = np.array(
        [figures(rows.filter(pl.col("participant") != name)) for name in sizes["participant"]]
    )
    m = sizes["count"].to_numpy().astype(float)
    margin = stats.t.ppf(0.975, m.sum() ** 2 / (m**2).sum() - 1) * np.sqrt((len(m) - 1) * left_out.var(0))
    f1, change = figures(rows)

    female = audit(predictions, attributes=attributes).subgroups[0]
    sides = np.array([-1, 1])
    assert [female.f1.low, female.f1.high] == approx(expit(logit(f1) + sides * margin[0] / (f1 * (1 - f1))))
    assert [female.change.low, female.change.high] == approx(change + sides * margin[1])


def test_copying_rows_adds_no_certainty(cohort):
    predictions, attributes = cohort()
    once, often = (audit(pl.concat([predictions] * times), attributes=attributes) for times in (1, 10))
    assert dict(often.f1) == approx(dict(once.f1))
    assert dict(often.bhe.benefit) == approx(dict(once.bhe.benefit))


def test_intervals_hold_the_truth_in_simulated_studies(simulated):
    held = simulated["coverage"](500, 2, *simulated["population"](2, people=20_000))
    bounds = {"demographic parity", "equal opportunity", "equalised odds"}
    for name, share in held.items():
        assert 0.92 <= share <= (0.995 if name in bounds else 0.98), name


def test_equal_models_are_seldom_called_harmful(simulated):
    assert simulated["false_harm"](1000, 2, subgroups=6) <= 0.05


def test_a_well_calibrated_model_is_seldom_called_miscalibrated():
    accused = 0
    for seed in range(40):
        random = np.random.default_rng(seed)
        probabilities = random.dirichlet([0.4] * 6, 2000)
        label = (random.random((2000, 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)
        columns = {f"p_{name}": column for name, column in enumerate(probabilities.T)}
        rows = {"participant": np.arange(2000) % 20, "label": label, "prediction": probabilities.argmax(1)}
        accused += audit(pl.DataFrame(rows | columns)).everyone.calibration_error.low > 0
    assert accused <= 2


def test_planted_harm_and_benefit_get_their_verdicts(cohort):
    predictions, attributes = cohort(people=60)
    changed = {
        "band": 1 - pl.col("prediction"),
        "ring": pl.col("label"),
        "watch": pl.col("baseline_prediction"),
    }
    rows = predictions.join(attributes, on="participant").select(
        "participant",
        "label",
        "baseline_prediction",
        prediction=pl.coalesce(pl.when(device=name).then(values) for name, values in changed.items()),
    )
    result = audit(rows, attributes=attributes.drop("sex"))
    assert [subgroup.verdict for subgroup in result.subgroups] == ["harmed", "better", "no clear change"]
    assert result.bhe.harm_avoidance.high < 0


def test_harm_where_two_attributes_meet_is_found(cohort):
    predictions, attributes = cohort(people=90)
    hidden = (pl.col("sex") == "male") & (pl.col("device") == "ring") & (pl.col("motion") == "moving")
    rows = predictions.join(attributes, on="participant").with_columns(
        prediction=pl.when(hidden).then(1 - pl.col("label")).otherwise("baseline_prediction")
    )
    harmed = audit(rows.drop("^p_.*$"), attributes=attributes).harmed
    assert "sex: male and device: ring" in [subgroup.name for subgroup in harmed]


def test_a_flawless_score_is_not_claimed_with_certainty(cohort):
    predictions, _ = cohort(people=6, rows=(50, 51))
    f1 = audit(predictions.with_columns(prediction="label")).f1
    assert (f1.value, f1.high) == (1, 1)
    assert f1.low == approx(stats.binomtest(6, 6).proportion_ci().low)
