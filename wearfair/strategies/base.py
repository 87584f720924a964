"""The Flower strategy from which all of ours descend."""

from abc import abstractmethod
from dataclasses import replace
from logging import INFO
from typing import Any, ClassVar, Literal, NoReturn

from flwr.app import Array, ArrayRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from wearfair.model.model import Model
from wearfair.strategies.job import Job
from wearfair.strategies.pool import Predictor


class SumStrategy(Strategy):
    """A strategy written as straight-line code over sums.

    It is a deterministic function of its settings and of the sums it gets. Those sums are therefore its
    whole state, and a run resumes after any round from the federation's journal of them.
    """

    name: ClassVar[str]
    published: ClassVar[dict[str, Any]] = {}
    """The settings in which the method, as its authors describe it, differs from our defaults."""
    tuning: ClassVar[dict[str, Any]] = {}
    """The method's own hyperparameters."""
    needs: ClassVar[Literal["sums", "rows", "attributes"]] = "sums"
    """Pooled rows, or those and attributes, are to be had only in a simulation."""
    needs_delay: ClassVar[bool] = False
    """Whether it has nothing to work with unless labels come back."""
    holds_baseline: ClassVar[bool] = False
    """Whether it trains the benign baseline too, as a part of its own model."""
    unsaveable: ClassVar[str] = ""
    """Why the method yields no `Model`, if it doesn't. It then overrides `predictor`."""

    def __init__(self, job: Job) -> None:
        self.job = replace(job, settings=job.settings.but(strategy=self.name, **self.published))

    @abstractmethod
    def fit(self) -> Model: ...

    def predictor(self) -> Predictor:
        """Train, for a comparison."""
        model = self.fit()
        return lambda samples, attributes: model.classify(samples).probabilities

    def start(self, grid: Grid, *_: Any, **__: Any) -> Result:
        """Train over `grid`. The settings give the rounds and first weights, and `model` holds the result."""
        if grid is not self.job.federation.grid:
            raise ValueError("start a strategy on the grid of its job's federation")
        self.model = self.fit()
        return Result(ArrayRecord({name: Array(array) for name, array in self.model.arrays.items()}))

    def summary(self) -> None:
        log(INFO, self.job.settings.toml())

    def _sees_single_replies(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Flower's hooks would show each node's reply to the server: use `start`")

    configure_train = aggregate_train = configure_evaluate = aggregate_evaluate = _sees_single_replies
