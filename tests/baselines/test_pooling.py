"""Pooled rows and attributes reach only the strategies that say so, and only in a simulation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import wearfair
from wearfair.errors import UserError
from wearfair.server.app import train
from wearfair.simulation.pooling import pool_for
from wearfair.strategies import STRATEGIES, strategy_named

QUICK = {"folds": 1, "network": {"encoder": (8,), "members": 1}, "training": {"rounds": 6}}
POOLED = [name for name, strategy in STRATEGIES.items() if strategy.needs != "sums"]


@pytest.mark.parametrize("name", [*POOLED, "gog+inputs"])
def test_a_study_refuses_a_pooled_strategy(planted, name):
    job = planted.strategy("fedavg").job
    with pytest.raises(UserError, match=r"runs only in a simulation\. A study can use flare"):
        train(replace(job, settings=job.settings.but(strategy=name)))


@pytest.mark.parametrize("strategy", STRATEGIES.values())
def test_a_strategy_gets_no_more_than_it_says_it_needs(planted, strategy):
    pool = pool_for(strategy, planted.cohort, planted.fold)
    assert (pool is None) == (strategy.needs == "sums")
    if pool:
        assert not set(pool.samples.participants) & set(planted.held_out.participants)
        people = None if pool.attributes is None else tuple(pool.attributes["participant"])
        assert people == (pool.samples.participants if strategy.needs == "attributes" else None)


def test_a_pooled_model_is_saved_and_labelled(frames, tmp_path):
    samples, attributes = frames
    run = wearfair.simulate(samples, attributes=attributes, strategy="group-dro", config=QUICK, out=tmp_path)
    predicted = wearfair.load(tmp_path).predict(samples)["prediction"].gather(run.predictions["row"])
    assert predicted.to_list() == run.predictions["prediction"].to_list()
    page = (tmp_path / "report.html").read_text()
    assert "pooled rows and attributes" in page
    assert "saw only sums" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "boosting"}, "no model to keep: its trees.*wearfair compare"),
        ({"strategy": "reweighing"}, "Give them with --attributes"),
        ({"strategy": "gog", "secure": True}, "secure aggregation can't protect"),
    ],
)
def test_simulate_says_why_it_cannot(frames, options, message):
    with pytest.raises(UserError, match=message):
        wearfair.simulate(frames[0], **options)


@pytest.mark.parametrize("name", ["arl", "reckoner"])
def test_a_federated_baseline_gives_the_same_model_under_secure_aggregation(frames, name):
    config = QUICK | {"training": {"rounds": 3}}
    plain, masked = (
        wearfair.simulate(frames[0], num_clients=13, strategy=name, config=config, secure=secure).model.heads
        for secure in (False, True)
    )
    np.testing.assert_allclose(plain, masked, atol=1e-4)


def test_a_method_can_run_on_our_inputs(planted):
    assert not planted.strategy("arl").job.settings.inputs.personal_baseline
    assert planted.strategy("arl+inputs").job.settings.inputs.personal_baseline
    assert strategy_named("flare-paper+inputs").published["network"] == {"members": 1}


def test_the_docs_name_every_strategy():
    page = (Path(__file__).parents[2] / "docs/strategies.md").read_text()
    assert all(f"`{name}`" in page for name in STRATEGIES)
