"""Whole simulations from the command line, beside those of another version, in one run.

git worktree add ../earlier COMMIT
python benchmarks/whole_jobs.py --against ../earlier
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
SHARED = Path(os.environ.get("WEARFAIR_SHARED", ROOT.parent / "shared")).resolve()
FRESH = "85 people, one fold, first run after an install"


def real(cohort):
    folder = SHARED / "data" / cohort
    return ["--data", folder / "samples.csv.gz", "--attributes", folder / "attributes.csv"]


JOBS = {
    "85 people, five folds": [],
    "85 people, one fold": ["--folds", "1"],
    FRESH: ["--folds", "1"],
    "85 people, one fold, `--secure`": ["--folds", "1", "--secure"],
    "850 people, five folds": ["--num-clients", "850"],
    "`nhanes_active_day`, five folds": real("nhanes_active_day"),
    "`t1d_hypo`, five folds": real("t1d_hypo"),
}


def busy_seconds():
    """Of the whole machine, since a command is not charged for workers that it doesn't wait for."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def timed(checkout, job):
    with tempfile.TemporaryDirectory() as folder:
        variables = {"PYTHONPATH": str(checkout.resolve())} | (
            {"NUMBA_CACHE_DIR": folder} if job == FRESH else {}
        )
        command = [sys.executable, "-c", "from wearfair.cli.main import main; main()", "simulate", *JOBS[job]]
        start, busy = time.perf_counter(), busy_seconds()
        subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
        return f"{time.perf_counter() - start:.1f} | {busy_seconds() - busy:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", type=Path, help="a checkout of the other version")
    parser.add_argument("--only", default="", help="the jobs whose names hold these words")
    options = parser.parse_args()
    checkouts = [ROOT, *filter(None, [options.against])]
    print("| Job | Wall, s | CPU, s |" + " The other's wall, s | Its CPU, s |" * bool(options.against))
    print("|---|" + "--:|--:|" * len(checkouts))
    for job in (job for job in JOBS if options.only in job):
        print(f"| {job} | {' | '.join(timed(checkout, job) for checkout in checkouts)} |", flush=True)
