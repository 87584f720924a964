"""What a simulation gives to a strategy that cannot work from sums. No node is involved."""

import polars as pl

from wearfair.data.samples import Samples
from wearfair.errors import UserError
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.folds import Fold
from wearfair.strategies import check_tuning, strategy_named
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.pool import Pool


def unmet_need(strategy: type[SumStrategy], cohort: Cohort) -> str | None:
    """What the strategy needs and the cohort lacks, and how to give it."""
    if strategy.needs == "attributes" and cohort.attributes is None:
        return "trains on participants' attributes. Give them with --attributes."
    if strategy.needs_delay and cohort.manifest.label_delay is None:
        return "learns from each wearer's own labels. Say when those become known, with --label-delay."
    return None


def check_needs(strategy: type[SumStrategy], cohort: Cohort, settings: Settings) -> None:
    check_tuning(settings)
    if need := unmet_need(strategy, cohort):
        raise UserError(f"{strategy.name} {need}")
    if strategy.needs != "sums" and settings.privacy.secure:
        raise UserError(
            f"{strategy.name} pools participants' rows, so secure aggregation can't protect them."
        )


def keepable_strategy(cohort: Cohort, settings: Settings) -> type[SumStrategy]:
    """The one that the settings name, if it yields a model and has what it needs."""
    strategy = strategy_named(settings.strategy, simulated=True)
    if strategy.unsaveable:
        raise UserError(
            f"{strategy.name} yields no model to keep: {strategy.unsaveable}. "
            f"Score it with `wearfair compare --strategies {strategy.name}`."
        )
    check_needs(strategy, cohort, settings)
    return strategy


def pool_for(strategy: type[SumStrategy], cohort: Cohort, fold: Fold) -> Pool | None:
    if strategy.needs == "sums":
        return None
    samples = cohort.samples.select(fold.members("training") + fold.members("validation"))
    roles = {name: fold.roles[name] for name in samples.participants}
    return Pool(samples, roles, attributes_for(strategy, cohort, samples))


def attributes_for(strategy: type[SumStrategy], cohort: Cohort, samples: Samples) -> pl.DataFrame | None:
    if strategy.needs != "attributes" or cohort.attributes is None:
        return None
    people = pl.DataFrame({"participant": samples.participants}, {"participant": pl.String})
    return people.join(cohort.attributes, "participant", "left", maintain_order="left")


def pooling_note(strategy: type[SumStrategy]) -> str | None:
    if strategy.needs == "sums":
        return None
    pooled = "rows" if strategy.needs == "rows" else "rows and attributes"
    return (
        f"{strategy.name} trained on participants' pooled {pooled}. It is not private, and can't be deployed."
    )
