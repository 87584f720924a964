"""Time and peak memory of preparing and reading tables, as they grow and beside pandas.

    python benchmarks/prepare.py [--rows 10000000]
    python benchmarks/prepare.py --exports [NAME ...]

Each measurement is a process of its own, timed after its imports. Processor time is the sum over cores.
Peak memory comes from /proc, so this runs on Linux.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from wearfair.data.prepare import Recipe, prepare
from wearfair.data.samples import read_samples

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from data import made_up

PEOPLE = 10


def write_sensors(path, rows):
    """Three axes at 50 Hz with a date in every row, for ten people in one file."""
    random, each = np.random.default_rng(0), rows // PEOPLE
    times = np.datetime64("2024-03-01", "ms") + np.arange(each) * 20
    with path.open("wb") as file:
        for person in range(PEOPLE):
            axes = dict(zip("xyz", random.normal(size=(3, each)), strict=True))
            frame = pl.DataFrame({"participant": f"p{person}", "time": times, **axes})
            frame.write_csv(file, include_header=not person, float_precision=4)


def write_samples(path, rows):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({f"f{n}": random.normal(size=rows) for n in range(40)})
    index = pl.int_range(rows)
    frame.with_columns(participant=index // 200, label=index % 2, time=index % 200).write_csv(
        path, float_precision=4
    )


def pandas_windows(path):
    """Six of our ten measures, without the spectra and the slope."""
    frame = pd.read_csv(path, parse_dates=["time"])
    frame["magnitude"] = np.sqrt(frame.x**2 + frame.y**2 + frame.z**2)
    groups = frame.groupby(["participant", pd.Grouper(key="time", freq="5s")])
    return groups.agg(["mean", "std", "min", "max"]), groups.quantile([0.1, 0.9])


def pandas_samples(path):
    """The features as an array, with no checks."""
    return pd.read_csv(path).drop(columns=["participant", "label", "time"]).to_numpy()


def write_text(path, text):
    path.write_text(text)
    return path


def write_dexcom(path, days):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(made_up.dexcom([100 + n % 120 for n in range(288 * days)]))
    return path


def write_apple_health(path, days):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("apple_health_export/export.xml", "w", force_zip64=True) as file,
    ):
        file.writelines(text.encode() for text in made_up.apple_health(days, beats=1200))
    return path


EXPORTS = {  # a usual size, its unit, and how to write an export of some size in a folder
    "Dexcom": (90, "days", lambda to, days: write_dexcom(to / "1.csv", days)),
    "LibreView": (
        365,
        "days",
        lambda to, days: write_text(to / "1.csv", made_up.libreview([110] * 96 * days)),
    ),
    "EmbracePlus": (30, "days", lambda to, days: made_up.zipped(to / "1.zip", made_up.embrace_plus(days))),
    "E4": (2, "hours", lambda to, hours: made_up.zipped(to / "1.zip", made_up.e4(3600 * hours))),
    "Apple": (365, "days", lambda to, days: write_apple_health(to / "1.zip", days)),
    "Takeout": (90, "days", lambda to, days: made_up.zipped(to / "1.zip", made_up.takeout(days, seconds=10))),
    "ActiGraph": (
        14,
        "days",
        lambda to, days: write_text(
            to / "1.csv",
            made_up.actigraph(
                [f"{n // 6},1,2,0" for n in made_up.day_of_counts() for _ in range(6)] * days, "00:00:10"
            ),
        ),
    ),
    "GLOBEM": (
        40,
        "people",
        lambda to, people: made_up.zipped(to / "1.zip", made_up.globem(people, 300, 90)),
    ),
}

TASKS = {
    "export": prepare,
    "prepare": lambda path: prepare(path, Recipe(window="5s")),
    "pandas windows": pandas_windows,
    "read_samples": read_samples,
    "pandas samples": pandas_samples,
}


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def measure(task, path, size, unit="rows", name=None):
    output = subprocess.check_output([sys.executable, __file__, "--task", task, "--path", path], text=True)
    seconds, processor, megabytes = map(float, output.split())
    costs = f"{seconds:>8.2f} s{processor:>8.2f} s of processor{megabytes:>8,.0f} MB above imports"
    print(f"{name or task:<16}{size:>12,} {unit:<7}{costs}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--exports", nargs="*", help=f"At their usual size and ten times it: {list(EXPORTS)}")
    parser.add_argument("--task", help=argparse.SUPPRESS)
    parser.add_argument("--path", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        before, start, used = peak_megabytes(), time.perf_counter(), time.process_time()
        TASKS[options.task](options.path)
        print(time.perf_counter() - start, time.process_time() - used, peak_megabytes() - before)
        return
    with tempfile.TemporaryDirectory() as folder:
        if options.exports is not None:
            for name in options.exports or EXPORTS:
                usual, unit, write = EXPORTS[name]
                for size in (usual, 10 * usual):
                    measure("export", write(Path(folder), size), size, unit, name)
            return
        path = Path(folder, "table.csv")
        for rows in (options.rows // 10, options.rows // 2, options.rows):
            write_sensors(path, rows)
            measure("prepare", path, rows)
        measure("pandas windows", path, options.rows)
        for rows in (2, options.rows // 10):
            write_samples(path, rows)
            measure("read_samples", path, rows)
            measure("pandas samples", path, rows)


if __name__ == "__main__":
    main()
