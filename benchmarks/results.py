"""Every figure in docs/results.md, on the five real cohorts.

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
from results_controls import Alone, Leak, PaperLeak, shuffled

from wearfair.files import write_atomically
from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.compare import FIGURES, TRAINING, score
from wearfair.simulation.compare_trials import Trials, Variant
from wearfair.strategies import OUR_INPUTS, STRATEGIES, strategy_named
from wearfair.strategies.fedavg import PLAIN_INPUTS

SHARED = Path(os.environ.get("WEARFAIR_SHARED", Path(__file__).parents[2] / "shared"))
SEEDS = (0, 1, 2)
TUNING_SEED = 100
"""The baselines' hyperparameters are checked on other folds than those that are reported."""
ALTERNATIVES = {
    "fedprox": {"mu": (0.1, 1.0)},
    "qffl": {"q": (0.1, 1.0)},
    "arl": {"speed": (0.25, 1.0, 4.0)},
    "distillation": {"alpha": (0.2, 0.5)},
    "reckoner": {"sharing": (0.001, 0.01)},
    "jtt": {"upweight": (2.0, 4.0), "identification": (0.4, 1.0)},
    "gog": {"neighbours": (3, 10)},
    "george": {"step": (0.01, 0.1)},
    "multicalibration": {"tolerance": (0.05, 0.1)},
    "group-dro": {"step": (0.01, 0.1)},
    "constrained": {"penalty": (0.5, 2.0)},
    "equalised-odds": {"penalty": (0.3, 1.0)},
}


def variant(name, strategy=None, **changes):
    kind = strategy if isinstance(strategy, type) else strategy_named(strategy or name, simulated=True)
    return Variant(name, kind, Settings().but(**changes))


def retuned(name, option, value):
    kind = STRATEGIES[name]
    changed = type(kind.__name__, (kind,), {"tuning": kind.tuning | {option: value}})
    return variant(f"{name} {option} {value:g}", changed, folds=2)


BASELINES = [name for name in STRATEGIES if name not in ("flare", "flare-paper", "fedavg", "boosting")]
GROUPS = {
    "headline": [
        variant("fedavg"),
        variant("flare"),
        variant("flare, no history", Alone),
        variant("boosting"),
        variant("fedavg" + OUR_INPUTS),
    ],
    "shuffled": [variant("flare, shuffled", "flare")],
    "ablation": [
        variant("no inputs", "flare", **PLAIN_INPUTS),
        variant("no personal baseline", "flare", inputs={"personal_baseline": False}),
        variant("no Fisher penalty", "flare", flare={"fisher": 0.0}),
        variant("no clusters", "flare", flare={"most_clusters": 1}),
        variant("no do-no-harm loss", "flare", flare={"no_harm": 0.0}),
        variant("no conditional acceptance", "flare", flare={"acceptance": "always"}),
        variant("no stages 2 and 3", "flare", flare={"most_clusters": 1, "adaptation_rounds": 0}),
        variant("no ensemble", "flare", network={"members": 1}),
        variant("flare, leak", Leak),
        variant("flare-paper"),
        variant("flare-paper, leak", PaperLeak),
    ],
    "published": [variant(name) for name in BASELINES],
    "inputs": [variant(name + OUR_INPUTS) for name in BASELINES],
    "boosting": [variant("boosting" + OUR_INPUTS)],
    "tuning": [
        variant("fedavg, tuning", "fedavg", folds=2),
        *(
            retuned(name, option, value)
            for name, options in ALTERNATIVES.items()
            for option, values in options.items()
            for value in values
        ),
    ],
}


def cohorts(cache):
    """Each cohort's name, its trials, and the trials of its shuffled copy."""
    for name in results_tables.COHORTS:
        cohort = load_cohort(
            SHARED / "data" / name / "samples.csv.gz", SHARED / "data" / name / "attributes.csv"
        )
        yield name, Trials(cohort, cache), Trials(shuffled(cohort), cache)


def run(cache, groups, seeds):
    usual = [each for group in groups if group not in ("shuffled", "tuning") for each in GROUPS[group]]
    for name, ordered, mixed in cohorts(cache):
        for trials, variants, chosen in [
            (ordered, usual, seeds),
            (mixed, GROUPS["shuffled"] * ("shuffled" in groups), seeds),
            (ordered, GROUPS["tuning"] * ("tuning" in groups), [TUNING_SEED]),
        ]:
            unique = list({trials.key(each, 0): each for each in variants}.values())
            for left in trials.run(unique, chosen) if unique else []:
                print(f"{name}: {left} left", flush=True)


def scores(cache):
    """A row for each variant, cohort and seed that the cache holds in full."""
    rows = []
    for name, ordered, mixed in cohorts(cache):
        for group, variants in GROUPS.items():
            trials = mixed if group == "shuffled" else ordered
            baseline = GROUPS["tuning" if group == "tuning" else "headline"][0]
            for seed in [TUNING_SEED] if group == "tuning" else SEEDS:
                for each in variants:
                    if trials.complete(each, seed) and ordered.complete(baseline, seed):
                        facts = {"variant": each.name, "group": group, "cohort": name, "seed": seed}
                        facts["training"] = TRAINING[each.strategy.needs]
                        facts["changed"] = changed(trials, each, seed) if group == "ablation" else None
                        rows.append(facts | audited(trials, each, ordered, baseline, seed))
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys([*FIGURES, "changed"], pl.Float64))


def changed(trials, each, seed):
    """The share of predictions that differ from those of the method that `each` is a variant of."""
    whole = variant("flare-paper" if "paper" in each.name else "flare")
    if not trials.complete(whole, seed):
        return None
    return (
        trials.predictions(each, seed)["prediction"] != trials.predictions(whole, seed)["prediction"]
    ).mean()


def audited(trials, each, ordered, baseline, seed):
    """Shuffled rows are scored against the ordinary FedAvg, whose predictions don't depend on row order."""
    key = hashlib.sha256((trials.key(each, seed) + ordered.key(baseline, seed)).encode()).hexdigest()[:24]
    if not (path := trials.folder / f"score-{key}.json").exists():
        pair = trials.predictions(each, seed), ordered.predictions(baseline, seed)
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
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "wearfair" / "results")
    parser.add_argument("--into", type=Path, help="a page whose marked tables are to be replaced")
    options = parser.parse_args()
    if options.action == "run":
        run(options.cache, options.groups or list(GROUPS), options.seeds)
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
