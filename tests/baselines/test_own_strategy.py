"""A user's own strategy, from a script or a package, and every method's hyperparameters as settings."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg as FlowerFedAvg
from pydantic import TypeAdapter

import wearfair
from wearfair import Settings, UserError
from wearfair.model import registry
from wearfair.model.losses import LOSSES
from wearfair.simulation.fingerprint import fingerprint
from wearfair.strategies import STRATEGIES, strategy_named
from wearfair.strategies.baselines.fedprox import FedProx
from wearfair.strategies.baselines.shared import Baseline

PAGE = (Path(__file__).parents[2] / "docs/strategies.md").read_text()
[RECIPE] = re.findall(r"```python\n(.*?)```", PAGE, re.S)
TUNING, ENTRY_POINTS = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", PAGE, re.S))
QUICK = Settings().but(folds=1, network={"encoder": (8,), "members": 1}, training={"rounds": 4})

AFTER_THE_RECIPE = """
import os, time
from wearfair.simulation.workers import shared_out
from wearfair.strategies import STRATEGIES

def knows_it(ready):
    # The caller's process waits, so that a worker has to take the other call.
    while os.getpid() == parent and not os.path.exists(ready):
        time.sleep(0.05)
    open(ready, "w").close()
    return os.getpid(), STRATEGIES["focal"].name

parent = os.getpid()
print("workers", len({known for _, known in shared_out(knows_it, [("ready",)] * 2, 2)}))
STRATEGIES["Mine"] = Focal
config = {"training": {"rounds": 5}, "tuning": {"Mine": {"gamma": 0}}}
run = wearfair.simulate(num_clients=20, strategy="Mine", folds=2, config=config)
print("gap", float((run.model.heads - run.baseline.heads).abs().max()))
"""


@pytest.fixture(autouse=True)
def tidy(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    for each in (STRATEGIES, LOSSES):
        monkeypatch.setattr(each, "_imported", {})


def test_the_recipe_in_the_docs_runs_in_parallel_workers(tmp_path, two_cores):
    (tmp_path / "recipe.py").write_text(RECIPE + AFTER_THE_RECIPE)
    done = subprocess.run([sys.executable, "recipe.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    f1 = dict(re.findall(r"(focal|fedavg)\W+(0\.\d+)", done.stdout))
    assert f1["focal"] != f1["fedavg"]
    assert "workers 2" in done.stdout
    assert float(done.stdout.split("gap ")[1]) < 1e-4  # at γ = 0 the focal loss is cross-entropy


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The recipe as a package with the docs' entry points, beside one that is broken."""
    (tmp_path / "my_methods.py").write_text(RECIPE[: RECIPE.index('LOSSES["focal"] =')])
    (about := tmp_path / "my_methods-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: my-methods\nVersion: 1\n")
    groups = ENTRY_POINTS["project"]["entry-points"]
    (about / "entry_points.txt").write_text(
        "".join(f"[{name}]\nfocal = {own['focal']}\nbroken = absent:it\n" for name, own in groups.items())
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_methods", None)


def test_entry_points_are_found_and_a_broken_one_troubles_only_whoever_names_it(installed, frames):
    table = wearfair.compare(frames[0], strategies="focal", seeds=1, config=QUICK).table
    assert set(table["strategy"]) == {"focal", "fedavg"}
    assert strategy_named("focal").__module__ == "my_methods"
    with pytest.raises(UserError, match="'broken' is installed as absent:it, which can't be imported"):
        strategy_named("broken")


def test_a_run_saves_every_hyperparameter_of_a_class_that_it_is_given(frames, tmp_path):
    class Mine(FedProx):
        name = "mine"
        tuning: ClassVar = {"spare": 3, "unset": None, "shape": {1: 2}}

    config = QUICK.but(tuning={"mine": {"spare": np.int64(4)}})
    wearfair.simulate(frames[0], strategy=Mine, config=config, out=tmp_path)
    saved = Settings.of(tmp_path / "settings.toml")
    assert (saved.strategy, saved.tuning) == ("mine", {"mine": {"mu": 1.0, "spare": 4}})


def test_a_class_may_keep_notes_on_itself_as_it_trains(frames):
    class Noting(FedProx):
        name = "noting"
        seen: ClassVar = []

        def fit(self):
            self.seen.append(self.tuning["mu"])
            return super().fit()

    assert len(wearfair.compare(frames[0], strategies=Noting, seeds=1, config=QUICK).table) == 2
    assert Noting.seen == [1.0]


def test_only_the_method_whose_hyperparameter_changed_is_trained_again(frames, tmp_path):
    def trained(**changes):
        left, config = [], QUICK.but(**changes)
        options = {"strategies": "fedprox,qffl", "seeds": 1, "out": tmp_path, "progress": left.append}
        wearfair.compare(frames[0], config=config, **options)
        return left[0]

    assert [trained(), trained(tuning={"fedprox": {"mu": 1}}), trained(**TUNING)] == [3, 0, 1]
    assert Settings.of(tmp_path / "comparison.toml").tuning == {"fedprox": {"mu": 0.1}, "qffl": {"q": 1.0}}


@pytest.mark.parametrize("strategy", [each for each in STRATEGIES.ours.values() if each.tuning])
def test_our_defaults_are_within_their_limits_and_survive_a_file(strategy):
    saved = Settings.of(tomllib.loads(strategy.spelled_out(Settings()).toml()))
    assert strategy.tuned(saved) == saved.tuning[strategy.name]
    assert strategy.tuning.items() <= saved.tuning[strategy.name].items()
    for name, limit in strategy.limits.items():
        if name in strategy.tuning:
            TypeAdapter(limit).validate_python(strategy.tuning[name])


class Nameless(FedProx):
    pass


class Unfit(Baseline):
    name = "unfit"


@pytest.mark.parametrize(
    ("strategy", "tuning", "message"),
    [
        ("fedprox", {"fedprox": {"nu": 1}}, "fedprox has no hyperparameter 'nu'. Choose from mu"),
        ("fedprox", {"fedprox": {"mu": -1}}, "tuning.fedprox.mu: .*greater than or equal to 0"),
        ("fedprox", {"fedprox": {"mu": float("nan")}}, "tuning.fedprox.mu: .*finite"),
        ("fedprox", {"fedprx": {"mu": 1}}, r"\[tuning.fedprx\] names no strategy"),
        ("fedavg", {"gog": {"hidden": 2.5}}, "tuning.gog.hidden: .*integer"),
        ("fedprox", {"mu": 1}, "tuning.mu: .*dictionary"),
        (Nameless, {}, "needs a name of its own"),
        (Unfit, {}, "needs a method `fit`"),
        (FlowerFedAvg, {}, "is not a strategy's class"),
    ],
)
def test_a_mistake_is_named_before_any_training(frames, strategy, tuning, message):
    with pytest.raises(UserError, match=message):
        wearfair.simulate(frames[0], strategy=strategy, config={"tuning": tuning})
    with pytest.raises(UserError, match=message):
        wearfair.compare(frames[0], strategies=strategy, config={"tuning": tuning})


def test_an_edit_to_a_notebooks_helper_or_constant_changes_the_fingerprint():
    cell = "POWER = {}\ncalls = [{}]\ndef helper(x): return x {} POWER\ndef loss(b): return helper(b), calls"

    def of(*blanks):
        exec(cell.format(*blanks), names := {"__name__": "__main__"})
        return fingerprint(names["loss"])

    assert of(2, 0, "*") == of(2, 1, "*")
    assert len({of(2, 0, "*"), of(3, 0, "*"), of(2, 0, "+")}) == 3
