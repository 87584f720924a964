"""How a run grows with participants, rows and features, and how much memory a large one takes.

python benchmarks/scale.py growth
python benchmarks/scale.py memory --participants 10000
python benchmarks/scale.py round --participants 100000 --device cuda
"""

import argparse
import os
import resource
import time

import round_work as work
from round import SAME_WORK, cohort_of, median_round, trainer_for

from wearfair.settings import Settings
from wearfair.simulation.engine import Engine, train_fold
from wearfair.simulation.folds import make_folds
from wearfair.strategies.fedavg import PLAIN_INPUTS

SHORT = Settings().but(training={"rounds": 10}, flare={"adaptation_rounds": 5})
"""All of a fold, with few rounds, so that the passes over every row aren't hidden behind them."""


def fold_seconds(cohort, engine):
    start = time.perf_counter()
    train_fold(cohort, make_folds(cohort.samples, 1, 0)[0], SHORT, engine, lambda event: None)
    return time.perf_counter() - start


def growth(engine, _):
    cohorts = {
        "85 participants × 224 rows × 40 features": ([224] * 85, 40),
        "10 times the participants": ([224] * 850, 40),
        "10 times the rows": ([2240] * 85, 40),
        "340 features (8.5 times)": ([224] * 85, 340),
        "Rows of one training participant × 100 (2.2 times in all)": ([224] * 85, 40),
    }
    roles = make_folds(cohort_of([1] * 85).samples, 1, 0)[0].roles
    [*cohorts.values()][-1][0][[*roles.values()].index("training")] *= 100
    fold_seconds(cohort_of([224] * 85), engine)  # imports UMAP
    seconds = {name: fold_seconds(cohort_of(*shape), engine) for name, shape in cohorts.items()}
    print("| Cohort | Seconds | Against the first |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.1f} | {taken / next(iter(seconds.values())):.1f} |")


def memory(engine, participants):
    cohort = cohort_of([work.ROWS] * participants)
    seconds, samples = fold_seconds(cohort, engine), cohort.samples
    data = sum(array.nbytes for array in (samples.x, samples.y, samples.owner, samples.order)) / 1e9
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{participants:,} participants: {seconds:.0f} s, {peak - data:.2f} GB beyond {data:.2f} GB of data"
    )


def one_round(engine, participants):
    cohort = cohort_of([work.ROWS] * participants)
    for name, settings in [("standardised", SAME_WORK.but(**PLAIN_INPUTS)), ("personal", SAME_WORK)]:
        with trainer_for(cohort, settings, engine, flare=True) as trainer:
            seconds = median_round(trainer, 8)
        print(
            f"A pretraining round of {participants:,} participants, {name} inputs: {seconds:.3f} s",
            flush=True,
        )


if __name__ == "__main__":
    measures = {"growth": growth, "memory": memory, "round": one_round}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--participants", type=int, default=10_000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    measures[options.measure](Engine(device=options.device, cores=os.cpu_count()), options.participants)
