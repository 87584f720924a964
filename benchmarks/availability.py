"""Simulated studies of 85 phones that come and go, each against the same split with everyone always online.

python benchmarks/availability.py --data SAMPLES --label-delay 2h --studies 20
"""

import argparse

import polars as pl

import wearfair


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", help="samples of at least 85 participants (default: synthetic)")
    parser.add_argument("--label-delay")
    parser.add_argument("--patterns", nargs="+", default=["nightly", "same-night"])
    parser.add_argument("--studies", type=int, default=20)
    options, rows = parser.parse_args(), []
    for seed in range(options.studies):
        given = {"num_clients": 85, "label_delay": options.label_delay, "seed": seed, "folds": 1}
        online = wearfair.simulate(options.data, **given).audit
        for pattern in options.patterns:
            run = wearfair.simulate(options.data, availability=pattern, **given)
            changes = {
                name: 100 * (getattr(run.audit, name).value - getattr(online, name).value)
                for name in ("f1", "baseline_f1")
            }
            rows.append({"pattern": pattern, **vars(run.study), **changes, "clusters": run.model.clusters})
            print(seed, pattern, *(f"{value:.1f}" for value in list(rows[-1].values())[1:]), flush=True)
    with pl.Config(tbl_cols=-1, tbl_width_chars=200, float_precision=2):
        for (pattern,), table in pl.DataFrame(rows).group_by("pattern", maintain_order=True):
            print(pattern, table.drop("pattern").describe([0.5]))


if __name__ == "__main__":
    main()
