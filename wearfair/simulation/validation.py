"""A score to choose settings by, which no held-out participant can move."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl
from joblib import cpu_count

from wearfair.data.samples import Columns
from wearfair.data.tables import Source
from wearfair.errors import UserError
from wearfair.events import Listener
from wearfair.fairness.audit import audit
from wearfair.fairness.glance import shown
from wearfair.fairness.result import Estimate
from wearfair.glance import Glance, Glanced
from wearfair.model.encoders import Maker, register_encoder
from wearfair.roles import Role
from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.engine import Engine, train_fold
from wearfair.simulation.folds import Fold, held_out_of, split
from wearfair.simulation.pooling import keepable_strategy
from wearfair.simulation.predictions import fold_tables
from wearfair.strategies import name_of
from wearfair.strategies.base import SumStrategy


@dataclass(frozen=True, repr=False)
class Validation(Glanced):
    """One split's model on its validation participants. They chose its checkpoints, so F1 leans high."""

    f1: Estimate
    baseline_f1: Estimate
    participants: int
    settings: Settings
    fold: int = 0

    @classmethod
    def of(cls, table: pl.DataFrame, fold: Fold, settings: Settings) -> Self:
        scored = audit(
            table.drop_nulls("label").select("participant", "label", "prediction", "baseline_prediction")
        )
        return cls(scored.f1, scored.baseline_f1, scored.participants, settings, fold.number or 0)

    def document(self) -> dict[str, Any]:
        figures = {"f1": self.f1.model_dump(), "baseline_f1": self.baseline_f1.model_dump()}
        return {"seed": self.settings.seed, "fold": self.fold, "participants": self.participants, **figures}

    def _glance(self) -> Glance:
        facts = {"F1": shown(self.f1), "Baseline's F1": shown(self.baseline_f1)}
        return Glance(f"Validation of {self.settings.strategy} on {self.participants:,} participants", facts)


def validate(
    data: Source | None = None,
    *,
    attributes: Source | None = None,
    num_clients: int | None = None,
    strategy: str | type[SumStrategy] | None = None,
    encoder: str | Maker | None = None,
    seed: int | None = None,
    config: Settings | Mapping[str, Any] | str | Path | None = None,
    label_delay: str | float | timedelta | None = None,
    engine: Literal["local", "ray"] = "local",
    device: str = "cpu",
    columns: Columns | None = None,
    roles: Mapping[str, Role] | None = None,
    callback: Listener | None = None,
) -> Validation:
    """Train once, and score the validation participants alone. The arguments are `simulate`'s.

    The participants whom `simulate(folds=1)` holds out, for the same seed, are dropped as the table is read.
    So `simulate(data, config=best.settings)` tests the best of a search on people whom it never touched.
    """
    settings = Settings.of(config).but(
        strategy=strategy and name_of(strategy),
        network={"encoder": register_encoder(encoder)},
        folds=1,
        seed=seed,
        label_delay=label_delay,
    )
    if settings.privacy.epsilon:
        raise UserError(
            "A privacy budget covers one training, not a search, and a validation score is exact. "
            "Choose settings on public or synthetic data, without epsilon."
        )
    if settings.availability.pattern:
        raise UserError("A validation score needs no study of phones. Leave the availability out.")

    def held_out(everyone: list[str]) -> set[str]:
        if roles:
            return {name for name in everyone if roles.get(name, "held_out") == "held_out"}
        return held_out_of(everyone, 1, settings.seed)[0]

    cohort = load_cohort(
        data,
        attributes,
        participants=num_clients,
        seed=settings.seed,
        columns=columns,
        label_delay=settings.label_delay,
        without=held_out,
    )
    keepable_strategy(cohort, settings)
    fold = (
        Fold.of(0, {name: role for name, role in roles.items() if role != "held_out"}, cohort.samples)
        if roles
        else split(cohort.samples, (), 0, settings.seed)
    )
    nodes = Engine(engine, device, cpu_count())
    tell = callback or (lambda event: None)
    trained = train_fold(
        cohort, fold, settings, nodes, lambda event: tell(event.model_copy(update={"fold": 0}))
    )
    return Validation.of(fold_tables(cohort, fold, trained)[1], fold, settings)
