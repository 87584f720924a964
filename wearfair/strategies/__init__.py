"""Flare, and the methods that it is compared with."""

from functools import cache

from wearfair.errors import UserError
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.baselines.arl import AdversarialReweighting
from wearfair.strategies.baselines.boosting import Boosting
from wearfair.strategies.baselines.constrained import Constrained
from wearfair.strategies.baselines.controls import CommonestLabel, LastLabel, PersonalOffset, Position
from wearfair.strategies.baselines.distillation import Distillation
from wearfair.strategies.baselines.ditto import Ditto
from wearfair.strategies.baselines.equalised_odds import EqualisedOdds
from wearfair.strategies.baselines.fedprox import FedProx
from wearfair.strategies.baselines.fedrep import FedRep
from wearfair.strategies.baselines.fine_tuning import FineTuning
from wearfair.strategies.baselines.george import George
from wearfair.strategies.baselines.gog import GraphOfGradients
from wearfair.strategies.baselines.group_dro import GroupDro
from wearfair.strategies.baselines.ifca import Ifca
from wearfair.strategies.baselines.jtt import JustTrainTwice
from wearfair.strategies.baselines.multicalibration import Multicalibration
from wearfair.strategies.baselines.qffl import QFair
from wearfair.strategies.baselines.reckoner import Reckoner
from wearfair.strategies.baselines.reweighing import Reweighing
from wearfair.strategies.fedavg import FedAvg
from wearfair.strategies.flare import Flare, PaperFlare

STRATEGIES: dict[str, type[SumStrategy]] = {
    strategy.name: strategy
    for strategy in (
        *(Flare, PaperFlare, FedAvg, FedProx, QFair),
        *(AdversarialReweighting, Distillation, Reckoner, JustTrainTwice),
        *(FineTuning, Ditto, FedRep, Ifca),
        *(GraphOfGradients, George, Multicalibration, Boosting),
        *(GroupDro, Reweighing, Constrained, EqualisedOdds),
        *(LastLabel, CommonestLabel, PersonalOffset, Position),
    )
}
OUR_INPUTS = "+inputs"
"""After a name, it runs that method on the inputs of the settings, and not on those of its paper."""


def strategy_named(name: str, *, simulated: bool = False) -> type[SumStrategy]:
    """Unless the run is `simulated`, only a strategy that works from sums and yields a model."""
    if not (strategy := STRATEGIES.get(name.removesuffix(OUR_INPUTS))):
        raise UserError(f"There is no strategy {name!r}. Choose from {', '.join(STRATEGIES)}.")
    if not simulated and (obstacle := _obstacle_to_a_study(strategy)):
        usable = ", ".join(name for name, other in STRATEGIES.items() if not _obstacle_to_a_study(other))
        raise UserError(f"{name} {obstacle}, so it runs only in a simulation. A study can use {usable}.")
    return _on_our_inputs(strategy) if name.endswith(OUR_INPUTS) else strategy


def _obstacle_to_a_study(strategy: type[SumStrategy]) -> str | None:
    if strategy.needs != "sums":
        return f"needs participants' {strategy.needs} in one place"
    return "yields no model to release" if strategy.unsaveable else None


@cache
def _on_our_inputs(strategy: type[SumStrategy]) -> type[SumStrategy]:
    published = {section: changes for section, changes in strategy.published.items() if section != "inputs"}
    return type(strategy.__name__, (strategy,), {"name": strategy.name + OUR_INPUTS, "published": published})
