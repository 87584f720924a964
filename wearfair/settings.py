"""Everything that can be set about a run: one validated TOML file, saved with the run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import tomli_w
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from wearfair.data.delay import Delay
from wearfair.errors import UserError
from wearfair.fairness.thresholds import SPECIFICITY
from wearfair.files import faults, read_document
from wearfair.sums.budget import Budget

Width = Annotated[int, Field(ge=1, le=1024)]
Hyperparameter = Annotated[
    Any, AfterValidator(lambda value: value.item() if isinstance(value, np.generic) else value)
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class InputSettings(Section):
    scaling: Literal["quantile", "standard"] = "quantile"
    personal_baseline: bool = True


class NetworkSettings(Section):
    encoder: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] | str = (64, 32)
    """Layer widths, of which the last is the latent code; or the name of the user's own module."""
    classifier: tuple[Width, ...] = Field((), max_length=8)
    """Hidden layers between the latent code and the classes."""
    members: int = Field(3, ge=1, le=16)
    """Networks whose probabilities are averaged."""


class TrainingSettings(Section):
    rounds: int = Field(80, ge=1, le=10_000)
    local_steps: int = Field(2, ge=1, le=1000)
    batch: int = Field(16, ge=1, le=4096)
    local_rate: float = Field(0.05, gt=0)
    server: Literal["adam", "average"] = "adam"
    server_rate: float = Field(0.015, gt=0)
    weight_decay: float = Field(0.7, ge=0)
    smoothing: float = Field(0.8, ge=0, lt=1)
    """Checkpoints are a moving average of the weights, which keeps this much of itself each round."""
    class_weighting: float = Field(0.5, ge=0, le=1)
    """A class weighs its frequency to the minus this power."""
    row_weighting: float = Field(1.0, ge=0, le=1)
    """A participant weighs their rows to this power."""
    sample: int | None = Field(None, ge=20)
    """About how many training participants a simulated round asks, in turn. By default, as in a study."""
    check_every: int = Field(5, ge=1)
    """Rounds between checkpoints."""


class FlareSettings(Section):
    reconstruction: float = Field(0.1, ge=0, lt=1)
    """α"""
    fisher: float = Field(0.005, ge=0, lt=1)
    """β"""
    no_harm: float = Field(0.5, ge=0)
    """λ"""
    most_clusters: int = Field(6, ge=1, le=32)
    frozen_layers: int = Field(1, ge=0)
    adaptation_rounds: int = Field(30, ge=0, le=10_000)
    adaptation_rate: float = Field(0.005, gt=0)
    share_every: int = Field(10, ge=1)
    """τ: rounds between offers of the clusters' average."""
    patience: int = Field(15, ge=1)
    """Checkpoints are passed over after this many rounds without a better cluster."""
    acceptance: Literal["pooled", "cluster", "always"] = "pooled"
    """A candidate must raise its cluster's F1 and keep pooled F1, or only raise its cluster's, or neither."""
    disjoint_rows: bool = False
    """Pretrain on every other row of each participant, and adapt on the rest."""


class WearerSettings(Section):
    """How Flare learns each wearer, where there is a label delay."""

    correction: bool = True
    """Fit a personal correction to the wearer's own labels."""
    acceptance: bool = True
    """Fall back on the baseline for a wearer whom it serves better."""
    fisher: float = Field(0.3, ge=0, le=10)
    """The Fisher figure's weight in a wearer's descriptor, where each class's residual weighs 1."""


class Availability(Section):
    """Simulated phones, each with one participant."""

    pattern: Literal["always", "nightly", "same-night"] | None = None
    """Always online, or for some hours a day: each at its own time, or all together."""
    hours: float = Field(6, ge=0.5, le=24)
    skipped: float = Field(0, ge=0, le=0.9)
    """The share of nights on which a phone stays away."""
    dropouts: float = Field(0, ge=0, le=0.5)
    """The share of messages that a phone is sent and never answers."""
    leavers: float = Field(0.1, ge=0, le=0.5)
    joiners: float = Field(0.1, ge=0, le=0.5)
    """The shares of phones that leave for good, and that join late. With `always`, both default to none."""
    window_hours: float = Field(24, ge=0.5, le=24 * 14)

    @model_validator(mode="before")
    @classmethod
    def _always_means_everyone(cls, given: Any) -> Any:
        always = isinstance(given, dict) and given.get("pattern") == "always"
        return {"leavers": 0, "joiners": 0, **given} if always else given


class Privacy(Section):
    secure: bool = False
    """Run secure aggregation in a simulation too. A deployment always does."""
    epsilon: float | None = Field(None, ge=0.01, le=1000)
    """Turns on differential privacy for each participant, over everything that a run or study releases."""
    delta: float = Field(1e-6, ge=1e-15, le=1e-3)
    monitoring: float = Field(0.1, ge=0, le=0.9)
    """The share of the budget that is kept for monitoring after training."""
    clip: float = Field(0.01, ge=1e-3, le=1000)
    """The L2 norm to which one participant's update is held."""
    ranges: dict[str, tuple[float, float]] = {}
    """Where most of a feature's values lie, if that is public knowledge. It spares the search for them."""

    @model_validator(mode="after")
    def _ranges_rise(self) -> Self:
        if falling := [name for name, (low, high) in self.ranges.items() if low >= high]:
            raise ValueError(f"the range of {', '.join(falling)} must go from low to high")
        return self

    @property
    def budget(self) -> Budget | None:
        if self.epsilon is None:
            return None
        return Budget(epsilon=self.epsilon, delta=self.delta, monitoring=self.monitoring)


UNDER_EPSILON: dict[str, dict[str, Any]] = {
    "network": {"encoder": (8,), "members": 1},
    "training": {
        "rounds": 60,
        "local_steps": 1,
        "batch": 128,
        "server_rate": 0.025,
        "weight_decay": 0.1,
        "class_weighting": 0.6,
        "row_weighting": 0.0,
        "check_every": 10,
    },
    "flare": {"reconstruction": 0.0, "adaptation_rounds": 10, "share_every": 10},
}
"""The defaults that differ under differential privacy, where each weight and each release costs noise."""


class Settings(Section):
    format_version: Literal[1] = 1
    strategy: str = "flare"
    seed: int = Field(0, ge=0, lt=2**32)
    folds: int = Field(5, ge=1, le=1000)
    label_delay: Delay | None = None
    """How long after its row a label is known. Without it, no prediction depends on any label."""
    specificity: float | None = Field(None, gt=0, lt=1)
    sensitivity: float | None = Field(None, gt=0, lt=1)
    """Either sets the model's threshold, on validation participants."""
    positive: str | None = Field(None, coerce_numbers_to_str=True)
    """The class that a threshold flags, and that screening figures are about."""
    inputs: InputSettings = InputSettings()
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    flare: FlareSettings = FlareSettings()
    wearer: WearerSettings = WearerSettings()
    tuning: dict[str, dict[str, Hyperparameter]] = {}
    """By the name of a method, its own hyperparameters. The method checks them."""
    availability: Availability = Availability()
    privacy: Privacy = Privacy()
    edges: dict[str, tuple[float, ...]] = {}
    """Where the report cuts numeric attributes. The default is the participants' median."""
    levels: dict[str, tuple[str, ...]] = {}
    """The levels of categorical attributes. A private report has only those attributes that are declared."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_under_epsilon(cls, given: Any) -> Any:
        privacy = given.get("privacy") if isinstance(given, dict) else None
        if not isinstance(privacy, dict | Privacy) or dict(privacy).get("epsilon") is None:
            return given
        # A saved file spells out every default. A section in which none was changed has not been chosen.
        ordinary = cls().model_dump(mode="json", exclude_none=True)
        untouched = [name for name in UNDER_EPSILON if to_jsonable_python(given.get(name)) == ordinary[name]]
        return _merged({"folds": 1, **UNDER_EPSILON}, {**given, **dict.fromkeys(untouched)})

    @model_validator(mode="after")
    def _epsilon_covers_the_strategy(self) -> Self:
        if self.privacy.epsilon and self.strategy not in ("flare", "flare-paper", "fedavg"):
            raise ValueError("with epsilon, the strategy must be flare, flare-paper or fedavg")
        return self

    @model_validator(mode="after")
    def _one_rate_sets_the_threshold(self) -> Self:
        if self.specificity and self.sensitivity:
            raise ValueError("a threshold is set by a specificity or by a sensitivity, and not by both")
        return self

    @model_validator(mode="after")
    def _leaves_a_layer_to_adapt(self) -> Self:
        encoder = self.network.encoder
        if self.flare.frozen_layers > (1 if isinstance(encoder, str) else len(encoder)) + len(
            self.network.classifier
        ):
            raise ValueError("flare.frozen_layers leaves no layer to adapt")
        return self

    @classmethod
    def of(cls, config: "Settings | Mapping[str, Any] | str | Path | None") -> "Settings":
        """From a TOML file or a dictionary like one. None gives the defaults."""
        if isinstance(config, str | Path):
            return read_document(Path(config), cls)
        return config if isinstance(config, Settings) else cls().but(**(config or {}))

    def but(self, **changes: Any) -> Self:
        """A copy with changes, as in `but(seed=1, training={"rounds": 10})`. None changes nothing."""
        try:
            return self.model_validate(_merged(self.model_dump(exclude_unset=True), changes))
        except ValidationError as error:
            raise UserError(f"Invalid settings: {faults(error)}") from None

    @property
    def reported_specificity(self) -> float:
        """That at which a report gives sensitivity."""
        return self.specificity or SPECIFICITY

    def toml(self) -> str:
        used = {"availability": self.availability.pattern, "tuning": self.tuning}
        unused = {name for name in used if not used[name]}
        return tomli_w.dumps(self.model_dump(exclude_none=True, exclude=unused))


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {**old} | {
        name: _merged(old.get(name, {}), value) if isinstance(value, Mapping) else value
        for name, value in new.items()
        if value is not None
    }
