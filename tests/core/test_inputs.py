import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from wearfair.model.inputs import Inputs, Timelines
from wearfair.model.personal import FIRST_VIEWS, VIEWS
from wearfair.strategies.scaling import fit_inputs

FEATURES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "large with a small spread": lambda rng, n: rng.normal(10_000, 0.1, n),
    "tiny": lambda rng, n: rng.normal(0, 1e-9, n),
    "heavy tailed": lambda rng, n: np.exp(rng.normal(0, 4, n)),
    "with a sentinel": lambda rng, n: np.where(np.arange(n) % 900 == 0, -9e15, rng.normal(70, 5, n)),
    "mostly zero": lambda rng, n: np.where(rng.random(n) < 0.6, 0, rng.exponential(500, n)),
    "a flag": lambda rng, n: (rng.random(n) < 0.3) * 1.0,
}


def fitted(make_job, make_table, feature, **inputs):
    """The training participants' values of a feature, and their scores."""
    table = make_table(participants=30, rows=200)
    job, _ = make_job(
        table.with_columns(b=FEATURES[feature](np.random.default_rng(0), len(table))), inputs=inputs
    )
    values = job.federation.grid.nodes[1].group("training").features(slice(None))
    return values[:, 1].numpy(), fit_inputs(job).scores(values)[:, 1].numpy()


@pytest.mark.parametrize("feature", FEATURES)
def test_scores_from_summed_histograms_are_ranks(feature, make_job, make_table):
    values, scores = fitted(make_job, make_table, feature)
    errors = np.abs(scores / 12**0.5 + 0.5 - rankdata(values) / len(values))
    # Ranks jump after a run of ties. Scores are continuous, and make that jump over the next bin.
    assert np.quantile(errors, 0.98 if feature == "mostly zero" else 1) < 0.04


@pytest.mark.parametrize("feature", ["normal", "large with a small spread", "tiny", "a flag"])
def test_standardised_features_have_the_right_mean_and_variance(feature, make_job, make_table):
    values, scores = fitted(make_job, make_table, feature, scaling="standard")
    assert scores == pytest.approx((values - values.mean()) / values.std(), abs=1e-4)


def test_a_feature_that_few_participants_have_is_not_revealed(make_job, make_table):
    few = pl.col("participant").is_in(["p01", "p02", "p03", "p05"])
    job, events = make_job(make_table().with_columns(b=pl.when(few).then(pl.col("b") + 123)))
    inputs = fit_inputs(job)
    assert not inputs.knots[1].any()
    assert not inputs.levels[1].any()
    assert events[-1].text.endswith(": b.")


def views_by_hand(scores):
    for now, score in enumerate(scores):
        past, seen = scores[: now + 1], ~np.isnan(scores[: now + 1])
        filled, known = np.nan_to_num(past), past[seen]
        mean = known.sum() / (len(known) + 5)
        variance = (known @ known + 5) / (len(known) + 5) - mean**2
        fading = 0.6 ** np.arange(now, -1, -1) * seen
        fading /= fading.sum() + 1e-3
        change = np.abs(np.diff(filled, prepend=0)) * (seen.cumsum() > 1)
        steady = {"spread": variance**0.5 - 1, "jitter": 2 * (fading @ change) ** 0.5 - 1}
        yield (
            steady
            if np.isnan(score)
            else steady
            | {
                "score": score,
                "deviation": (score - mean) / (variance + 0.05) ** 0.5,
                "below_high": known.max() - score,
                "above_low": score - known.min(),
                "departure": score - fading @ filled,
            }
        )


@given(
    st.lists(st.sampled_from([0, 1, 2, 7, 40, 530]), min_size=1, max_size=3),
    st.integers(0, 99),
    st.sampled_from([VIEWS, FIRST_VIEWS]),
)
def test_personal_views_equal_a_row_by_row_reckoning(lengths, seed, views):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((sum(lengths), 1)) < 0.2, np.nan, rng.uniform(-1.7, 1.7, (sum(lengths), 1)))
    identity = torch.tensor([[-2.0, 2.0]])
    inputs, starts = Inputs(identity.double(), identity, torch.tensor([0]), views), np.cumsum([0, *lengths])
    ours = np.full((len(values), inputs.width), np.nan)
    for places, piece in inputs.encode(Timelines(values, np.arange(len(values)), starts)):
        ours[places] = piece
    rows = [row for person in np.split(values[:, 0], starts[1:-1]) for row in views_by_hand(person)]
    theirs = [[*(row.get(view, 0) for view in views), "score" not in row] for row in rows]
    np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), atol=2e-3)
