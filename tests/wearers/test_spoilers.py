"""Neither the order of rows nor any one phone decides what everyone's model does."""

import numpy as np
import polars as pl
import pytest

import wearfair
from wearfair.report.wording import conclude

NO_CLUSTERS = {"flare": {"most_clusters": 1, "adaptation_rounds": 0}, "network": {"members": 1}}


@pytest.mark.parametrize("order", ["a" * 10 + "b" * 10, "a" * 8 + "b" * 8 + "c" * 8 + "a" * 8])
def test_noise_in_a_fixed_order_scores_at_chance_and_the_report_says_why(order):
    noise = np.random.default_rng(0).normal(size=(2, 60 * len(order)))
    table = pl.DataFrame(
        {
            "participant": np.repeat(np.arange(60), len(order)),
            "label": list(order * 60),
            "x": noise[0],
            "y": noise[1],
        }
    )
    audit = wearfair.simulate(table, folds=2, config=NO_CLUSTERS).audit
    assert audit.f1.value < 1 / len(set(order)) + 0.04
    assert audit.controls["position"].f1.value == 1
    conclusion = conclude(audit)
    assert conclusion.tone == "bad"
    assert "not shown to beat the row's position alone" in conclusion.headline
    assert any("position alone gives its label away" in finding for finding in conclusion.findings)


@pytest.fixture(scope="module")
def clean():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 30 * 40))
    label = np.where(a + b + random.normal(0, 0.5, len(a)) > 0, "yes", "no")
    return pl.DataFrame(
        {"participant": np.repeat(np.arange(30), 40).astype(str), "label": label, "a": a + 5, "b": b + 5}
    )


def huge(rows):
    return rows.with_columns(pl.col("a", "b") * 1e6)


def many_and_flipped(rows):
    return pl.concat([rows.with_columns(pl.col("label").replace({"yes": "no", "no": "yes"}))] * 23)


@pytest.mark.parametrize(("spoil", "who"), [(huge, "0"), (many_and_flipped, "0"), (many_and_flipped, "16")])
def test_one_phone_cannot_spoil_the_models(clean, short, spoil, who):
    roles = dict(
        zip(map(str, range(30)), ["training"] * 16 + ["validation"] * 6 + ["held_out"] * 8, strict=True)
    )
    theirs, settings = pl.col("participant") == who, short.but(**NO_CLUSTERS).but(training={"rounds": 30})
    spoilt = pl.concat([clean.filter(~theirs), spoil(clean.filter(theirs))])
    before, after = (wearfair.simulate(rows, roles=roles, config=settings).audit for rows in (clean, spoilt))
    assert before.baseline_f1.value > 0.85
    assert after.baseline_f1.value > before.baseline_f1.value - 0.025
    assert after.f1.value > before.f1.value - 0.025
