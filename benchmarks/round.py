"""One simulated round in wearfair, pfl and stock Flower, on the same work, in one run.

python -m venv .venv-pfl && .venv-pfl/bin/pip install torch==2.13.0 "pfl==0.6.*"
python benchmarks/round.py --pfl-python .venv-pfl/bin/python
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import round_work as work

from wearfair.data.channels import step_name
from wearfair.data.samples import Samples
from wearfair.model.encoders import register_encoder
from wearfair.model.model import Manifest, Model
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.engine import Engine, fold_job
from wearfair.simulation.folds import Fold
from wearfair.simulation.worker_grid import WorkerGrid
from wearfair.strategies.fedavg import PLAIN_INPUTS
from wearfair.strategies.flare.pretraining import pretraining_objective
from wearfair.strategies.training import Objective, Trainer, new_trunk

SAME_WORK = Settings().but(
    network={"encoder": work.WIDTHS[1:3], "classifier": work.WIDTHS[3:-1], "members": 1},
    training={
        "local_steps": work.STEPS,
        "batch": work.BATCH,
        "local_rate": work.RATE,
        "server": "average",
        "smoothing": 0,
        "class_weighting": 0,
    },
)


def cohort_of(sizes, features=work.FEATURES, first=0):
    """Participants with `sizes` rows each, built in place so that large ones take no more than their data."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    x, y, starts = np.empty((len(owner), features)), np.empty_like(owner), np.cumsum([0, *sizes])
    for number, size in enumerate(sizes):
        rows = slice(starts[number], starts[number + 1])
        x[rows], y[rows] = work.rows_of(first + number, size, features)
    manifest = Manifest(features=[f"f{number}" for number in range(features)], classes=["0", "1"])
    names, order = tuple(f"{number:06}" for number in range(len(sizes))), np.arange(len(owner))
    samples = Samples(names, manifest.features, manifest.classes, x, y, owner, order, order)
    return Cohort(samples, None, manifest, "Benchmark", ())


@contextmanager
def trainer_for(cohort, settings, engine, *, flare):
    """Rounds go through the real strategy code, federation, Flower messages and ClientApp."""
    fold = Fold(0, dict.fromkeys(cohort.samples.participants, "training"), 5)
    with engine.grid(cohort, fold, settings) as grid:
        if isinstance(grid, WorkerGrid):
            grid.nodes_on_workers(patience=120)  # as the peers' workers are up before they are timed
        job = fold_job(grid, cohort, fold, settings, lambda event: None)
        trunk = new_trunk(job)
        yield Trainer(job, "benchmark", trunk, pretraining_objective(job, trunk) if flare else Objective())


def median_round(trainer, rounds):
    round_ends = [time.perf_counter() for number in range(rounds) if trainer.round(number)]
    return statistics.median(np.diff(round_ends[1:]))


def windows_cohort(sizes, first=0):
    channels, steps = work.WINDOW
    cohort = cohort_of(sizes, channels * steps, first)
    cohort.samples.x[:, :steps] += cohort.samples.y[:, None]
    names = tuple(step_name(f"c{channel}", step) for channel in range(channels) for step in range(steps))
    return replace(cohort, manifest=Manifest(features=names, classes=cohort.manifest.classes))


def ours(settings, cores, rounds, *, flare=False, make=cohort_of):
    cohort, unseen = make([work.ROWS] * work.PARTICIPANTS), make([2000], first=work.PARTICIPANTS).samples
    with trainer_for(cohort, settings, Engine(cores=cores), flare=flare) as trainer:
        seconds = median_round(trainer, rounds)
    predicted = Model(cohort.manifest, trainer.trunk, trainer.heads).classify(unseen).probabilities.argmax(1)
    return {"seconds": seconds, "accuracy": (predicted == unseen.y).mean()}


def peer(python, script, rounds, *words):
    command = [python, Path(__file__).with_name(script), str(rounds), *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads([line for line in done.stdout.splitlines() if line.startswith('{"seconds"')][-1])


def with_our_network(options, cores, rounds):
    plain = SAME_WORK.but(**PLAIN_INPUTS)
    results = {
        "wearfair FedAvg": ours(plain, cores, rounds),
        "wearfair FedAvg, one core": ours(plain, 1, rounds),
        "wearfair Flare, the same inputs": ours(plain, cores, rounds, flare=True),
        "wearfair Flare, personal inputs": ours(SAME_WORK, cores, rounds, flare=True),
        "wearfair FedAvg, default settings": ours(Settings().but(**PLAIN_INPUTS), cores, rounds),
        "wearfair Flare, default settings": ours(Settings(), cores, rounds, flare=True),
    }
    if options.pfl_python:
        results["pfl FedAvg"] = peer(options.pfl_python, "round_pfl.py", rounds)
    if not options.alone:
        results["Flower FedAvg on Ray"] = peer(sys.executable, "round_flower.py", rounds)
    return results


def with_a_cnn(options, cores, rounds):
    settings = SAME_WORK.but(network={"encoder": register_encoder(work.encoder), "classifier": ()})
    results = {
        "wearfair FedAvg": ours(settings, cores, rounds, make=windows_cohort),
        "wearfair FedAvg, one core": ours(settings, 1, rounds, make=windows_cohort),
        "wearfair Flare": ours(settings, cores, rounds, flare=True, make=windows_cohort),
    }
    if options.pfl_python:
        results["pfl FedAvg"] = peer(options.pfl_python, "round_pfl.py", rounds, "cnn")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pfl-python", help="the interpreter of an environment with pfl")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--cnn", action="store_true", help="time a CNN on raw windows")
    options = parser.parse_args()
    results = (with_a_cnn if options.cnn else with_our_network)(options, os.cpu_count(), options.rounds)
    print("| Round | ms | Against the first | Accuracy reached |\n|---|--:|--:|--:|")
    for name, result in results.items():
        ratio = result["seconds"] / results["wearfair FedAvg"]["seconds"]
        print(f"| {name} | {result['seconds'] * 1000:.1f} | {ratio:.1f} | {result['accuracy']:.2f} |")
