"""Flare, and the methods that it is compared with."""

from functools import cache

from wearfair.errors import UserError
from wearfair.model.registry import Registry
from wearfair.settings import Settings
from wearfair.strategies.base import OUR_INPUTS, SumStrategy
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

__all__ = ["OUR_INPUTS", "STRATEGIES", "Flare", "check_tuning", "name_of", "strategy_named"]

_OURS: tuple[type[SumStrategy], ...] = (
    *(Flare, PaperFlare, FedAvg, FedProx, QFair),
    *(AdversarialReweighting, Distillation, Reckoner, JustTrainTwice),
    *(FineTuning, Ditto, FedRep, Ifca),
    *(GraphOfGradients, George, Multicalibration, Boosting),
    *(GroupDro, Reweighing, Constrained, EqualisedOdds),
    *(LastLabel, CommonestLabel, PersonalOffset, Position),
)
STRATEGIES = Registry("strategy", "wearfair.strategies", {strategy.name: strategy for strategy in _OURS})


def strategy_named(name: str, *, simulated: bool = False) -> type[SumStrategy]:
    """Unless the run is `simulated`, only a strategy that works from sums and yields a model."""
    strategy = _checked(STRATEGIES[name.removesuffix(OUR_INPUTS)])
    if not simulated and (obstacle := strategy.obstacle()):
        usable = ", ".join(other.name for other in _OURS if not other.obstacle())
        raise UserError(f"{name} {obstacle}, so it runs only in a simulation. A study can use {usable}.")
    return strategy if getattr(strategy, "name", None) == name else _renamed(strategy, name)


def name_of(strategy: str | type[SumStrategy]) -> str:
    """A class is registered under its name, by which settings and workers then know it."""
    if isinstance(strategy, str):
        return strategy
    name = getattr(_checked(strategy), "name", "")
    if not name or STRATEGIES.ours.get(name, strategy) is not strategy:
        raise UserError(
            f"{strategy.__name__} needs a name of its own. In the class, write "
            f'name = "{strategy.__name__.lower()}".'
        )
    if strategy not in _OURS:
        STRATEGIES[name] = strategy
    return name


def check_tuning(settings: Settings, *unregistered: type[SumStrategy]) -> None:
    """Every section of `[tuning]`, whether or not its method is to run: a misspelt one would do nothing."""
    known = {strategy.method(): strategy for strategy in unregistered}
    for name in settings.tuning:
        if name not in known and name not in STRATEGIES:
            raise UserError(
                f"Invalid settings: [tuning.{name}] names no strategy. Choose from {', '.join(STRATEGIES)}."
            )
        (known.get(name) or strategy_named(name, simulated=True)).tuned(settings)


def _checked(strategy: object) -> type[SumStrategy]:
    if not (isinstance(strategy, type) and issubclass(strategy, SumStrategy)):
        raise UserError(
            f"{strategy!r} is not a strategy's class. Give the class itself, and derive it from "
            "wearfair.strategies.baselines.shared.Baseline."
        )
    if strategy.__abstractmethods__:
        raise UserError(f"{strategy.__name__} needs a method `fit`, which trains and gives a model.")
    return strategy


@cache
def _renamed(strategy: type[SumStrategy], name: str) -> type[SumStrategy]:
    """The name that it is registered under is the one that its settings, events and trials go by."""
    dropped = {"inputs"} if name.endswith(OUR_INPUTS) else set()
    published = {
        section: changes for section, changes in strategy.published.items() if section not in dropped
    }
    return type(strategy.__name__, (strategy,), {"name": name, "published": published})
