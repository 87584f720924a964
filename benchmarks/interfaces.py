"""Each job as a user runs it, from the command line and from a fresh Python, with start-up included.

python benchmarks/interfaces.py
python benchmarks/interfaces.py --only predict
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from wearfair.simulation.synthetic import synthetic_cohort

CNN = f"{Path(__file__).with_name('round_work.py').resolve()}:encoder"


def simulating(table, **options):
    """One split, by the same options through both interfaces."""
    options = {"folds": 1, **options}
    words = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    return (
        f"simulate --data {table}.csv {words.replace(' True', '')} --out typed --overwrite",
        f"simulate('{table}.csv', **{options}, out='called', overwrite=True)",
    )


def predicting(table):
    return f"predict run {table}.csv --out out.csv", f"load('run').predict('{table}.csv')"


JOBS = {
    "`--help`": ("--help", None),
    "`check`, 9,000 rows": ("check small.csv", "check('small.csv')"),
    "`check`, a million rows": ("check million.csv", "check('million.csv')"),
    "`simulate`, 40 people": simulating("small"),
    "The same with a label delay": simulating("small", label_delay=1),
    "The same with a threshold": simulating("small", specificity=0.9, positive="low_mood"),
    "The same with three seeds": simulating("small", seeds=3),
    "The same with secure sums": simulating("small", secure=True),
    "The same as a study of nightly phones": simulating("small", availability="nightly"),
    "`simulate`, 4,600 people, with a delay and a threshold": simulating(
        "million", label_delay=1, specificity=0.9, positive="low_mood"
    ),
    "`simulate`, 25 people of 20,000 rows, with a delay": simulating("long", label_delay=24),
    "`simulate`, 300 features and 8 classes, with a delay": simulating("wide", label_delay=1),
    "`simulate`, a CNN on 4,000 windows": simulating("windows", encoder=CNN),
    "`validate`, 40 people": ("simulate --data small.csv --validate-only", "validate('small.csv')"),
    "`FederatedClassifier.fit`, 40 people": (
        None,
        "FederatedClassifier().fit((rows := polars.read_csv('small.csv')).drop('label'), rows['label'])",
    ),
    "`compare`, 40 people, one seed, two folds": (
        "compare --data small.csv --label-delay 1 --seeds 1 --folds 2 --out typed-comparison",
        "compare('small.csv', label_delay=1, seeds=1, folds=2, out='called-comparison')",
    ),
    "`predict`, one row": predicting("one"),
    "`predict`, a million rows of 4,600 people": predicting("million"),
    "`predict`, 100,000 rows of one person": predicting("year"),
    "`explain`, 9,000 rows": ("explain run", None),
    "`explain`, a million rows": ("explain run --data million.csv", None),
    "`export`": ("export run --onnx model.onnx", "export_onnx(wearfair.load('run'), 'model.onnx')"),
    "`audit`, 2,000 rows": (
        "audit run/predictions.csv --out report --overwrite",
        "audit('run/predictions.csv')",
    ),
    "`audit`, a million rows": (
        "audit predictions.csv --attributes people.csv --out report --overwrite",
        "audit('predictions.csv', attributes='people.csv')",
    ),
    "`prepare`, a million sensor rows": (
        "prepare sensor.csv --window 30s --out out.csv",
        "prepare('sensor.csv', wearfair.Recipe(window='30s'))",
    ),
    "The same as raw windows": (
        "prepare sensor.csv --window 5s --raw --out out.csv",
        "prepare('sensor.csv', wearfair.Recipe(window='5s', raw=True))",
    ),
}
SET_UP = (
    "simulate --data small.csv --label-delay 1 --folds 1 --out run",
    "predict run million.csv --out predictions.csv",
)


def cut(samples, rows):
    """The same rows, as people of so many each."""
    place = pl.int_range(pl.len())
    return samples.with_columns(participant=place // rows, time=place % rows)


def write_inputs(folder):
    (samples, people), random = synthetic_cohort(4600, seed=1), np.random.default_rng(0)
    wide, windows = random.normal(size=(12_000, 300)), random.normal(size=(4000, 9 * 128))
    step = np.arange(1_000_000)
    tables = {
        "one": samples.head(1),
        "small": synthetic_cohort(40, seed=2)[0],
        "million": samples.head(1_000_000),
        "people": people,
        "long": cut(samples.head(500_000), 20_000),
        "year": cut(samples.head(100_000), 100_000),
        "wide": cut(pl.DataFrame(wide.round(3)).with_columns(label=wide[:, :8].argmax(1)), 200),
        "windows": cut(
            pl.DataFrame(windows.round(3), [f"c{n // 128}[{n % 128}]" for n in range(9 * 128)]), 100
        ).with_columns(label=windows[:, :128].mean(1) > 0),
        "sensor": pl.DataFrame(random.normal(size=(len(step), 3)).round(4), list("xyz")).with_columns(
            participant=step // 100_000, time=pl.Series(step % 100_000 * 40).cast(pl.Datetime("ms"))
        ),
    }
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")


def measured(command, folder):
    """Seconds, and the GB of the largest process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, process.returncode, used = os.wait4(process.pid, 0)
        if process.returncode:
            errors.seek(0)
            sys.exit(errors.read().decode())
    return time.perf_counter() - start, used.ru_maxrss * 1024 / 1e9


def typed(words, folder):
    return measured([Path(sys.executable).with_name("wearfair"), *words.split()], folder)


def called(call, folder):
    return measured([sys.executable, "-c", f"import polars, wearfair; wearfair.{call}"], folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="the jobs whose names hold these words")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run(
            [sys.executable, "-c", f"from interfaces import *; write_inputs(Path({folder!r}))"],
            cwd=Path(__file__).parent,
            check=True,
        )
        for words in SET_UP:
            typed(words, folder)
        print("| Job | Command line, s | Python, s | Peak, GB |\n|---|--:|--:|--:|")
        for name, (words, call) in JOBS.items():
            if only in name:
                both = words and typed(words, folder), call and called(call, folder)
                seconds = " | ".join(f"{each[0]:.1f}" if each else "" for each in both)
                print(f"| {name} | {seconds} | {max(each[1] for each in both if each):.1f} |", flush=True)
