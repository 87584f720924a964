"""How often monitoring raises an alarm when nothing changes, and how often it finds a planted sensor shift.

    python benchmarks/operations_alarms.py [--trials 60] [COHORT ...]

A trial starts each participant's record at a random row and wraps it round. That keeps its skew, gaps and
memory, and removes any trend that participants share. Half of the record is the past, and each round adds 10
rows. Quiet rounds add up participants' answers in memory. Planted ones go through the tasks and a federation.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from wearfair.client.node import Node
from wearfair.fairness import drift
from wearfair.fairness.alarms import EVERYONE, Key, Readings, Sum
from wearfair.fairness.drift import Series, Spans
from wearfair.fairness.groupings import declare
from wearfair.model.model import timelines
from wearfair.roles import ROLES
from wearfair.server.monitoring import survey
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.folds import make_folds
from wearfair.simulation.grid import LocalGrid
from wearfair.simulation.run import simulate
from wearfair.study.operating import MonitoringSettings
from wearfair.sums.federation import Federation, Rules
from wearfair.tasks.bookmarks import Period

DATA = Path(os.environ.get("WEARFAIR_SHARED", "../shared")) / "data"
ROWS, ROUNDS, SHIFTS, MIN_PARTICIPANTS = 10, 100, (1, 2, 5), 15
DEFAULTS = MonitoringSettings()


class Bench:
    def __init__(self, name):
        tables = (
            [None, None]
            if name == "synthetic"
            else [DATA / name / "samples.csv.gz", DATA / name / "attributes.csv"]
        )
        cohort = load_cohort(*tables, label_delay="none")
        self.samples, self.attributes = cohort.samples, cohort.attributes
        self.roles = make_folds(self.samples, 1, 0)[0].roles
        self.model = simulate(
            tables[0], roles=self.roles, label_delay="none", config={"flare": {"most_clusters": 1}}
        ).model
        self.predictions = self.model.classify(self.samples).probabilities.argmax(1)
        self.scores = drift.tamed(self.samples.x, *self.model.feature_ranges)
        self.records = np.split(self.samples.order, timelines(self.samples).starts[1:-1])
        self.past = np.array([len(record) // 2 for record in self.records])
        self.declared = [declare(column) for column in self.attributes.drop("participant")]
        self.members = {EVERYONE: np.ones(len(self.records), bool)}
        for attribute in self.declared:
            codes = attribute.codes(self.attributes[attribute.name].to_list())
            self.members |= {
                Key(attribute.name, level): codes == at for at, level in enumerate(attribute.declared)
            }

    def wrapped(self, random, extra):
        """Rows of the cohort, participant after participant, and where each one's begin."""
        rows = [
            np.resize(np.roll(record, random.integers(len(record))), past + extra)
            for record, past in zip(self.records, self.past, strict=True)
        ]
        return np.concatenate(rows), np.cumsum([0, *map(len, rows)])[:-1]

    def alarms(self, sums):
        return Readings(sums, self.samples.features).alarms(DEFAULTS.false_alarms, DEFAULTS.least_shift, {})

    def quiet(self, random):
        """The rounds, of a hundred, that raise any alarm."""
        rows, starts = self.wrapped(random, ROUNDS * ROWS)
        scored = np.flatnonzero(self.samples.y[rows] >= 0)
        inputs = Series.of_inputs(self.scores[rows])
        outcomes = Series.of_outcomes(
            self.samples.y[rows[scored]], self.predictions[rows[scored]], len(self.samples.classes)
        )
        noisy = 0
        for number in range(ROUNDS):
            spans = Spans(starts, new := starts + self.past + number * ROWS, new + ROWS)
            answers = np.nan_to_num(
                drift.answer(inputs, spans, outcomes, Spans(*np.searchsorted(scored, spans)))
            )
            no_noise = np.zeros(answers.shape[1])
            noisy += bool(
                self.alarms({key: Sum(answers[own].sum(0), no_noise) for key, own in self.members.items()})
            )
        return noisy

    def planted(self, random, size):
        """Whether the next round names a feature that rose in one subgroup by `size` personal deviations."""
        samples = self.samples
        large = [key for key, own in self.members.items() if MIN_PARTICIPANTS <= own.sum() < len(own)]
        if not large:
            return np.nan
        subgroup = self.members[large[random.integers(len(large))]]
        spread = np.array(
            [np.ma.masked_invalid(samples.x[record]).std(0).filled(0) for record in self.records]
        )
        spread = spread.round(9)  # a constant's is only nearly zero
        feature = random.choice(np.flatnonzero((spread[subgroup] > 0).sum(0) >= MIN_PARTICIPANTS))
        rows, starts = self.wrapped(random, ROWS)
        owner = samples.owner[rows]
        new = np.arange(len(rows)) >= (starts + self.past)[owner]
        x = samples.x[rows]
        x[new & subgroup[owner], feature] += size * spread[:, feature][spread[:, feature] > 0].mean()

        sums = {}
        with tempfile.TemporaryDirectory() as folder:
            for number, held in enumerate([~new, np.ones_like(new)]):
                order = np.arange(held.sum())
                now = replace(
                    samples,
                    x=x[held],
                    y=samples.y[rows][held],
                    owner=owner[held],
                    order=order,
                    row=order,
                    time=None,
                    label=None,
                    moments=None,
                )
                federation = Federation(
                    LocalGrid([Node(now, self.roles, self.attributes, folder=Path(folder))]), Rules()
                )
                for role in ROLES:
                    found = survey(
                        federation,
                        role,
                        self.model,
                        self.declared,
                        Period(number, 0, 0),
                        1,
                    )
                    sums |= {key: sums[key] + part if key in sums else part for key, part in found.items()}
        return any(samples.features[feature] in alarm.inputs.get("higher", ()) for alarm in self.alarms(sums))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "cohorts", nargs="*", default=["synthetic", *sorted(path.name for path in DATA.glob("*/"))]
    )
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--planted", type=int, default=20, help="trials for each size of shift")
    options = parser.parse_args()
    torch.set_num_threads(1)
    found = " | ".join(f"Found at {size:g} SD" for size in SHIFTS)
    print(f"| Cohort | People | Trials with at most one alarm | Quiet rounds with an alarm | {found} |")
    print("|---" * (4 + len(SHIFTS)) + "|")
    for name in options.cohorts:
        bench, random = Bench(name), np.random.default_rng(0)
        quiet = np.array([bench.quiet(random) for _ in range(options.trials)])
        hits = [sum(bench.planted(random, size) for _ in range(options.planted)) for size in SHIFTS]
        cells = [
            f"`{name}`",
            len(bench.records),
            f"{(quiet <= 1).sum()} of {len(quiet)}",
            f"{quiet.sum()} of {ROUNDS * len(quiet):,}",
            *("n/a" if np.isnan(hit) else f"{hit} of {options.planted}" for hit in hits),
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
