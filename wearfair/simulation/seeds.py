"""Several seeds in one run: who trains in each, and how far their figures lie apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import polars as pl

from wearfair.data.samples import Samples
from wearfair.errors import UserError
from wearfair.fairness.result import Audit
from wearfair.report.wording import points
from wearfair.roles import Role
from wearfair.settings import Settings
from wearfair.simulation.folds import Fold, make_folds, split

MOST_SEEDS = 100


class Training(NamedTuple):
    fold: Fold
    settings: Settings


def checked_seeds(seeds: int) -> int:
    if not isinstance(seeds, Integral) or not 1 <= seeds <= MOST_SEEDS:
        raise UserError(f"The number of seeds must be from 1 to {MOST_SEEDS}, but is {seeds!r}.")
    return seeds


def trainings(
    samples: Samples, settings: Settings, seeds: int, roles: Mapping[str, Role] | None
) -> list[Training]:
    """Each seed's folds, numbered on from the seed before's, and after several folds the model to keep.

    One split stays the same for every seed, so that its held-out participants never train or validate.
    """
    private, count = bool(settings.privacy.epsilon), settings.folds
    if checked_seeds(seeds) > 1 and private:
        raise UserError("A privacy budget covers one training, and each seed would spend it again. Use one.")
    planned: list[Training] = []
    for seed in range(settings.seed, settings.seed + seeds):
        folds = (
            [Fold.of(0, roles, samples, private=private)]
            if roles
            else make_folds(samples, count, seed if count > 1 else settings.seed, private=private)
        )
        for fold in folds:
            planned.append(Training(replace(fold, number=len(planned)), settings.but(seed=seed)))
    return planned + ([Training(split(samples, (), None, settings.seed), settings)] if count > 1 else [])


def seed_table(audits: Mapping[int, Audit]) -> pl.DataFrame:
    figures = [
        {
            "f1": audit.f1.value,
            "baseline_f1": audit.baseline_f1.value,
            "change": audit.everyone.change.value,
            **{name: estimate.value for name, estimate in audit.bhe},
        }
        for audit in audits.values()
    ]
    return pl.DataFrame(figures, dict.fromkeys(figures[0], pl.Float64)).select(
        pl.Series("seed", list(audits)),
        pl.all(),
        pl.Series("harmed", [len(audit.harmed) for audit in audits.values()]),
    )


def spread(by_seed: pl.DataFrame) -> str:
    def of(values: Sequence[float], signed: bool = False) -> str:
        return f"{points(min(values), signed)} to {points(max(values), signed)}"

    f1, change = by_seed["f1"].to_list(), by_seed["change"].to_list()
    return (
        f"Figures are averaged over {len(by_seed)} seeds, which share their people and so narrow no "
        f"interval. From seed to seed, F1 runs from {of(f1)} points, and its change from {of(change, True)}."
    )
