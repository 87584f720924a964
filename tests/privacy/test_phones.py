"""A whole study of phones that come and go, on a virtual clock."""

import json

import pytest

import wearfair
from wearfair.errors import UserError

SHORT = {
    "network": {"encoder": [16, 8], "members": 1},
    "training": {"rounds": 20, "server_rate": 0.03},
    "flare": {"most_clusters": 1},
}


@pytest.fixture(scope="module")
def plain():
    return wearfair.simulate(num_clients=60, folds=1, config=SHORT)


@pytest.mark.parametrize("pattern", ["nightly", "same-night"])
def test_a_study_of_phones_finishes_within_a_fortnight(pattern, plain, tmp_path):
    config = {**SHORT, "availability": {"dropouts": 0.05}}
    run = wearfair.simulate(num_clients=60, availability=pattern, config=config, out=tmp_path)
    assert 2 * (pattern == "nightly") < run.study.days_to_release < 14
    assert run.study.days_to_audit < 14
    assert run.study.have_model > 0.9
    assert run.study.median_rounds > 5
    assert run.audit.f1.value > plain.audit.f1.value - 0.03
    assert (
        json.loads((tmp_path / "report.json").read_text())["run"]["study"]["most_megabytes"]
        == run.study.most_megabytes
    )
    assert wearfair.Settings.of(tmp_path / "settings.toml").availability.pattern == pattern


def test_a_seed_repeats_a_study_to_the_minute():
    config = {**SHORT, "training": {"rounds": 3}, "availability": {"skipped": 0.3}}
    first, again = (
        wearfair.simulate(num_clients=40, availability="nightly", label_delay="none", config=config)
        for _ in range(2)
    )
    assert first.study == again.study
    assert first.predictions.equals(again.predictions)


def test_phones_that_are_always_online_take_no_time():
    assert wearfair.simulate(num_clients=25, availability="always", config=SHORT).study.days_to_audit == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 5}, "one split"),
        ({"num_clients": 12}, "21 or more"),
        ({"strategy": "gog"}, "works from sums"),
    ],
)
def test_what_phones_cannot_do_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        wearfair.simulate(**{"availability": "nightly", "num_clients": 25, **arguments})
