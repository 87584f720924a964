"""The Flower strategy from which all of ours descend."""

from abc import abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from logging import INFO
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from wearfair.errors import UserError
from wearfair.events import Event
from wearfair.model.model import Model
from wearfair.settings import Settings
from wearfair.strategies.history import EvaluateFn, History
from wearfair.strategies.job import Job
from wearfair.strategies.own_app import MemberGrid, OwnApp
from wearfair.strategies.pool import Predictor
from wearfair.strategies.threshold import flagged_class, with_thresholds
from wearfair.strategies.tuning import tuned

OUR_INPUTS = "+inputs"
"""After a name, it runs that method on the inputs of the settings, and not on those of its paper."""
TIMEOUT = 3600.0
"""Seconds, as in Flower."""
_SEED_INSTEAD = "the inputs are first fitted to the nodes' rows, so the first weights come from the seed"
_SETTINGS_INSTEAD = "nodes are sent only tasks, which follow from the settings. Give those as `config`"


class SumStrategy(Strategy):
    """A strategy written as straight-line code over sums.

    It is a deterministic function of its settings and of the sums it gets. Those sums are therefore its
    whole state, and a run resumes after any round from the federation's journal of them.
    """

    name: ClassVar[str]
    published: ClassVar[dict[str, Any]] = {}
    """The settings in which the method, as its authors describe it, differs from our defaults."""
    tuning: ClassVar[dict[str, Any]] = {}
    """Its hyperparameters, beside any that it inherits. On an instance, `[tuning.NAME]` has been applied."""
    limits: ClassVar[dict[str, Any]] = {}
    """The type of any of them, with pydantic's constraints, where its default's type doesn't say enough."""
    needs: ClassVar[Literal["sums", "rows", "attributes"]] = "sums"
    """Pooled rows, or those and attributes, are to be had only in a simulation."""
    needs_delay: ClassVar[bool] = False
    """Whether it has nothing to work with unless labels come back."""
    holds_baseline: ClassVar[bool] = False
    """Whether it trains the benign baseline too, as a part of its own model."""
    unsaveable: ClassVar[str] = ""
    """Why the method yields no `Model`, if it doesn't. It then overrides `predictor`."""

    model: Model
    events: list[Event]
    """These two are there once `start` has ended."""

    def __init__(
        self,
        job: Job | None = None,
        *,
        config: Settings | Mapping[str, Any] | str | Path | None = None,
        label_delay: str | float | timedelta | None = None,
        features: Sequence[str] | None = None,
        classes: Sequence[str] | None = None,
        min_available_nodes: int = 2,
    ) -> None:
        """In your own ServerApp, leave `job` out. Simulations and studies give that alone.

        Args:
            config: Settings, or their TOML file or dictionary.
            label_delay: How long after its row a label is known, such as "1d".
            features: The columns to train on. The default is all that the nodes have.
            classes: The default is the labels that enough training participants have, found from sums.
            min_available_nodes: `start` waits for this many. Nodes that come later take no part.
        """
        if not isinstance(job, Job | None):
            raise UserError(f"Give settings by name, as in {type(self).__name__}(config=...).")
        self._round: tuple[ArrayRecord | None, MetricRecord | None] = None, None
        self._app = None if job else OwnApp(features, classes, min_available_nodes)
        if job:
            if (config, label_delay, features, classes) != (None,) * 4:
                raise UserError("A job holds its own settings, features and classes. Give it alone.")
            self._take(job)
            return
        if obstacle := self.obstacle():
            raise UserError(f"{self.name} {obstacle}, so it runs only in a simulation.")
        self._settings = Settings.of(config).but(strategy=self.name, label_delay=label_delay)
        from wearfair.strategies import check_tuning  # which lists this class's children

        check_tuning(self._settings, type(self))

    def _take(self, job: Job) -> None:
        self.given_job, self._settings = job, job.settings
        """Before the changes that are `published`."""
        self.tuning = self.tuned(job.settings)  # type: ignore[misc]
        self.job = replace(job, settings=job.settings.but(strategy=self.name, **self.published))

    @classmethod
    def method(cls) -> str:
        """Its name, on whichever inputs."""
        return cls.name.removesuffix(OUR_INPUTS)

    @classmethod
    def tuned(cls, settings: Settings) -> dict[str, Any]:
        defaults, limits = (
            ChainMap(*(vars(kind).get(name, {}) for kind in cls.__mro__)) for name in ("tuning", "limits")
        )
        return tuned(cls.method(), defaults, limits, settings.tuning.get(cls.method(), {}))

    @classmethod
    def spelled_out(cls, settings: Settings) -> Settings:
        """With each of its hyperparameters that is a number or a word, for a run to save."""
        plain = {
            name: value for name, value in cls.tuned(settings).items() if isinstance(value, int | float | str)
        }
        return settings.but(tuning={cls.method(): plain}) if plain else settings

    @classmethod
    def obstacle(cls) -> str | None:
        """Why it can't be deployed, if it can't."""
        if cls.needs != "sums":
            return f"needs participants' {cls.needs} in one place"
        return "yields no model to release" if cls.unsaveable else None

    @abstractmethod
    def fit(self) -> Model: ...

    def predictor(self) -> Predictor:
        """Train, for a comparison."""
        model = self.fit()
        return lambda samples, attributes: model.classify(samples).probabilities

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: EvaluateFn | None = None,
    ) -> Result:
        """Train over `grid`. Afterwards `model` is what the result's arrays hold, ready to save.

        Args:
            num_rounds: Of each network, in place of `training.rounds` in the settings.
            timeout: Seconds to wait for nodes to come, and for each reply.
            evaluate_fn: Called with each checkpoint, and then with the kept model as one more round.
                `model_of` makes a model of its arrays.
        """
        for name, given, reason in [
            ("initial_arrays", initial_arrays, _SEED_INSTEAD),
            ("train_config", train_config, _SETTINGS_INSTEAD),
            ("evaluate_config", evaluate_config, _SETTINGS_INSTEAD),
        ]:
            if given:
                raise UserError(f"{type(self).__name__}.start can't take {name}: {reason}.")
        for hook in ("configure_train", "configure_evaluate"):
            if getattr(type(self), hook) is not getattr(SumStrategy, hook):
                raise UserError(f"{type(self).__name__}.{hook} would never be called: {_SETTINGS_INSTEAD}.")
        if timeout is not None and not timeout > 0:
            raise UserError(f"The timeout must be a positive number of seconds, but is {timeout}.")
        settings = self._settings.but(training={"rounds": num_rounds})
        if self._app is None:
            if grid is not self.job.federation.grid:
                raise ValueError("start a strategy on the grid of its job's federation")
            roster = self.job.federation.roster
            roster.deadline = timeout or roster.deadline
            if num_rounds:
                self._take(replace(self.given_job, settings=settings))
            return self._fit_by_round(evaluate_fn)
        members = MemberGrid(grid)
        try:
            self._take(self._app.job(members, grid, self.spelled_out(settings), timeout or TIMEOUT))
            return self._fit_by_round(evaluate_fn)
        except UserError as error:
            raise members.explained(error) from None

    def _fit_by_round(self, evaluate_fn: EvaluateFn | None) -> Result:
        history, job = History(self.name, self._trained, self._validated, evaluate_fn), self.job
        self.job, self.events = history.following(job), history.events
        try:
            positive = flagged_class(self.job)
            self.model = self.fit()
            if positive is not None:
                self.model = with_thresholds(self.job, self.model, positive)
        finally:
            self.job = job
        return history.finish(self.model)

    def model_of(self, arrays: ArrayRecord) -> Model:
        """From what `evaluate_fn` is given, or `aggregate_train` or a result gives."""
        return Model.from_arrays(self.job.manifest, {name: array.numpy() for name, array in arrays.items()})

    def summary(self) -> None:
        log(INFO, "%s", self._settings.toml())

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """What the round's sum gave, with arrays at a checkpoint. `start` passes no node's reply."""
        return self._round

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """A checkpoint's score on validation participants. `start` calls this once training has ended."""
        return self._round[1]

    def _trained(self, number: int, arrays: ArrayRecord | None, metrics: MetricRecord) -> MetricRecord | None:
        self._round = arrays, metrics
        returned, kept = self.aggregate_train(number, [])
        if returned is not None and returned is not arrays:
            raise UserError(
                f"{type(self).__name__}.aggregate_train can watch the arrays, but not replace them. For a "
                "step of your own on the server, override `Trainer.ask`."
            )
        return kept

    def _validated(self, number: int, metrics: MetricRecord) -> MetricRecord | None:
        self._round = None, metrics
        return self.aggregate_evaluate(number, [])

    def configure_train(self, *_: Any, **__: Any) -> NoReturn:
        """Only a wrapper's own loop calls this. With no messages it would end quietly, untrained."""
        raise UserError(
            f"{type(self).__name__} can't be run round by round from outside, which would show each node's "
            "reply to the server. Call its own `start`. For differential privacy, set privacy.epsilon."
        )

    configure_evaluate = configure_train
