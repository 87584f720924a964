"""The methods that learn from a wearer's known labels: each does its job, and none sees a label early."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from wearfair.errors import UserError
from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.compare import compare
from wearfair.simulation.engine import Engine, fold_job
from wearfair.simulation.folds import Fold
from wearfair.strategies import strategy_named

METHODS = ["fine-tuning", "ditto", "fedrep", "ifca"]
PEOPLE, ROWS, DELAY = 40, 60, 3
SMALL = Settings().but(
    network={"encoder": (16, 8), "members": 2},
    training={"rounds": 40, "check_every": 40, "server_rate": 0.04, "weight_decay": 0.1},
)


def table(kind):
    """Illness shows in `signal`, but odd and even wearers differ: in its `threshold`, or its `direction`."""
    random, owner = np.random.default_rng(0), np.repeat(np.arange(PEOPLE), ROWS)
    signal, sign = random.normal(size=len(owner)), owner % 2 * 2 - 1
    ill = {"threshold": signal > sign, "direction": signal * sign > 0}[kind]
    return pl.DataFrame(
        {
            "participant": [f"p{number:02}" for number in owner],
            "time": np.tile(np.arange(ROWS), PEOPLE),
            "label": np.where(ill, "ill", "healthy"),
            "signal": signal,
            **{f"noise{number}": random.normal(size=len(owner)) for number in range(3)},
        }
    ).sample(fraction=1, shuffle=True, seed=0)


@cache
def trained(name, kind="threshold", **tuning):
    """The method as a function of samples, and the ten held-out wearers."""
    cohort = load_cohort(table(kind), label_delay=str(DELAY))
    roles = ["training"] * 24 + ["validation"] * 6 + ["held_out"] * 10
    fold = Fold.of(0, dict(zip(cohort.samples.participants, roles, strict=True)), cohort.samples)
    strategy = strategy_named(name, simulated=True)
    settings = SMALL.but(tuning={strategy.method(): tuning})
    with Engine().grid(cohort, fold, SMALL) as grid:
        predict = strategy(fold_job(grid, cohort, fold, settings, lambda event: None)).predictor()
    return lambda samples: predict(samples, None), cohort.samples.select(fold.members("held_out"))


def late_accuracy(*method, **tuning):
    predict, wearers = trained(*method, **tuning)
    return (predict(wearers).argmax(1) == wearers.y)[wearers.moments >= ROWS / 2].mean()


@pytest.mark.parametrize("name", [*METHODS, "ditto+inputs", "ifca+inputs"])
def test_the_method_learns_each_wearers_threshold(name):
    assert late_accuracy("fedavg") < 0.7
    assert late_accuracy(name) > 0.8


def test_ditto_is_fine_tuning_that_lambda_holds_near_fedavg():
    free, wearers = trained("ditto", **strategy_named("fine-tuning", simulated=True).tuning, **{"lambda": 0})
    np.testing.assert_array_equal(free(wearers), trained("fine-tuning")[0](wearers))
    shared = trained("fedavg")[0](wearers)
    loose, firm, rigid = (
        np.abs(trained("ditto", **{"lambda": strength})[0](wearers) - shared).mean()
        for strength in (0.1, 10, 1e6)
    )
    assert loose > 2 * firm > 0.01
    assert rigid < 1e-4


def test_fedrep_learns_a_representation_of_what_cancels_out_in_fedavg():
    on_fedavgs_layers = late_accuracy("fedrep", "direction", share=0, server_rate=1e-9)
    assert late_accuracy("fedrep", "direction", share=1, server_rate=0.04) > max(0.9, on_fedavgs_layers + 0.1)


def test_ifca_needs_a_cluster_for_each_kind_of_wearer():
    assert late_accuracy("ifca", clusters=1) < 0.7
    assert late_accuracy("ifca", clusters=2) > 0.8


@pytest.mark.parametrize("name", METHODS)
def test_a_label_changes_only_its_own_wearers_rows_and_only_once_it_is_known(name):
    predict, wearers = trained(name)
    gappy = np.where(wearers.moments % (wearers.owner + 2) == 1, -1, wearers.y)
    before = predict(replace(wearers, y=gappy))
    for first, erased in [(0, False), (20, False), (20, True)]:
        altered = (wearers.owner == 4) & (wearers.moments >= first)
        after = predict(replace(wearers, y=np.where(altered, -1 if erased else 1 - wearers.y, gappy)))
        changed = np.abs(after - before).max(1) > 1e-6
        assert set(wearers.owner[changed]) == {4}
        assert wearers.moments[changed].min() == first + DELAY


@pytest.mark.parametrize("name", ["fine-tuning", "ditto"])
def test_a_wearer_without_labels_gets_fedavg(name):
    predict, wearers = trained(name)
    unlabelled = replace(wearers, y=np.full_like(wearers.y, -1))
    np.testing.assert_allclose(predict(unlabelled), trained("fedavg")[0](wearers), atol=1e-6)


@pytest.mark.parametrize("name", [*METHODS, "ifca+inputs"])
def test_the_method_is_refused_without_a_delay_and_in_a_study(name):
    with pytest.raises(UserError, match="with --label-delay"):
        compare(table("threshold"), strategies=name)
    with pytest.raises(UserError, match="yields no model to release") as refusal:
        strategy_named(name)
    assert "fedrep" not in str(refusal.value).partition("A study can use")[2]


@pytest.mark.parametrize(("strategies", "delay"), [(None, DELAY), (None, None), ("all", None)])
def test_a_comparison_includes_them_only_with_a_delay(strategies, delay):
    quick = SMALL.but(folds=1, training={"rounds": 2}, flare={"most_clusters": 1, "adaptation_rounds": 1})
    result = compare(table("threshold"), strategies=strategies, label_delay=delay, seeds=1, config=quick)
    assert set(result.table["strategy"]) & {"flare", *METHODS} == {"flare", *(METHODS if delay else ())}
