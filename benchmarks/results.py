"""Every figure in docs/results.md, on nine real cohorts.

    python benchmarks/results.py run                  # train all that the cache lacks
    python benchmarks/results.py run headline --seeds 0
    python benchmarks/results.py tables               # print the tables from the cache
    python benchmarks/results.py tables --into docs/results.md

The cache is keyed by data, settings and code.
"""

import argparse
import hashlib
import json
import os
import re
from pathlib import Path
from statistics import median

import polars as pl
import results_tables
from results_controls import SharedOnly, WithoutHistory, WithoutLabels
from results_tables import CONTROLS, DAILY, LABORATORY, RIVALS

from wearfair.files import write_atomically
from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.compare import FIGURES, TRAINING, score
from wearfair.simulation.compare_trials import Trials, Variant
from wearfair.strategies import STRATEGIES, strategy_named

SHARED = Path(os.environ.get("WEARFAIR_SHARED", Path(__file__).parents[2] / "shared"))
SEEDS = (0, 1, 2)
ONE_PERSON = {"fuller_watches": {"p08": "p04", "p18": "p04"}}
"""Ids that share dozens of identical rows."""


def variant(name, strategy=None, **changes):
    kind = strategy if isinstance(strategy, type) else strategy_named(strategy or name, simulated=True)
    return Variant(name, kind, Settings().but(**changes))


NO_CORRECTION = {"correction": False, "acceptance": False}
HEADLINE = [variant("fedavg"), variant("flare, no labels", WithoutLabels), variant("position")]
OTHERS = [name for name in STRATEGIES if name not in ("flare", "fedavg", "position", *CONTROLS, *RIVALS)]
GROUPS = {
    "headline": [*HEADLINE, variant("flare"), *map(variant, CONTROLS)],
    "history": [variant("flare, no history", WithoutHistory)],
    "rivals": list(map(variant, RIVALS)),
    "stages": [
        variant("the two networks", SharedOnly, flare={"most_clusters": 1}, wearer=NO_CORRECTION),
        variant("+ clusters of people", "flare", wearer=NO_CORRECTION),
        variant("+ personal correction", "flare", wearer={"acceptance": False}),
    ],
    "parts": [
        variant("no clusters", "flare", flare={"most_clusters": 1}),
        variant("no Fisher figure in the descriptor", "flare", wearer={"fisher": 0.0}),
        variant("no do-no-harm loss", "flare", flare={"no_harm": 0.0}),
    ],
    "penalty": [variant("no Fisher penalty", "flare", flare={"fisher": 0.0})],
    "published": list(map(variant, OTHERS)),
}
IN_THE_LABORATORY = {"fedavg", "flare, no labels", "flare, no history", "position", "boosting"}


def cohorts(cache, names):
    for name in names:
        folder = SHARED / "data" / name
        samples, attributes = folder / "samples.csv.gz", folder / "attributes.csv"
        if same := ONE_PERSON.get(name):
            # Their recordings follow each other, in the order of the file.
            samples = pl.read_csv(samples).with_columns(pl.col("participant").replace(same))
            samples = samples.with_columns(time=pl.int_range(pl.len()).over("participant"))
            attributes = pl.read_csv(attributes).filter(~pl.col("participant").is_in(list(same)))
        yield name, Trials(load_cohort(samples, attributes, label_delay=DAILY.get(name)), cache)


def chosen(groups, cohort):
    variants = [each for group in groups for each in GROUPS[group]]
    return [each for each in variants if cohort in DAILY or each.name in IN_THE_LABORATORY]


def run(cache, groups, seeds, names):
    for name, trials in cohorts(cache, names):
        for left in trials.run(variants, seeds) if (variants := chosen(groups, name)) else []:
            print(f"{name}: {left} left", flush=True)


def scores(cache):
    """A row for each variant, cohort and seed that the cache holds in full."""
    rows = []
    for name, trials in cohorts(cache, [*DAILY, *LABORATORY]):
        for group in GROUPS:
            for each, seed in ((each, seed) for each in chosen([group], name) for seed in SEEDS):
                if trials.complete(each, seed) and trials.complete(HEADLINE[0], seed):
                    facts = {"variant": each.name, "group": group, "cohort": name, "seed": seed}
                    rows.append(
                        facts | {"training": TRAINING[each.strategy.needs]} | audited(trials, each, seed)
                    )
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys(FIGURES, pl.Float64))


def audited(trials, each, seed):
    key = hashlib.sha256((trials.key(each, seed) + trials.key(HEADLINE[0], seed)).encode()).hexdigest()[:24]
    if not (path := trials.folder / f"score-{key}.json").exists():
        pair = trials.predictions(each, seed), trials.predictions(HEADLINE[0], seed)
        seconds = median(trial.seconds for trial in trials.read(each, seed))
        write_atomically(path, json.dumps(score(trials.cohort, *pair, each.settings) | {"seconds": seconds}))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["run", "tables"])
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; the default is all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--cohorts", nargs="+", default=[*DAILY, *LABORATORY])
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "wearfair" / "results")
    parser.add_argument("--into", type=Path, help="a page whose marked tables are to be replaced")
    options = parser.parse_args()
    if options.action == "run":
        run(options.cache, options.groups or list(GROUPS), options.seeds, options.cohorts)
        return
    tables = results_tables.tables(scores(options.cache))
    if not options.into:
        print("\n\n".join(f"{name}\n\n{table}" for name, table in tables.items()))
        return
    marked = re.compile(r"<!-- table: (\w+) -->.*?<!-- end -->", re.DOTALL)
    page = marked.sub(
        lambda found: f"<!-- table: {found[1]} -->\n{tables[found[1]]}\n<!-- end -->",
        options.into.read_text(),
    )
    write_atomically(options.into, page)


if __name__ == "__main__":
    main()
