"""Training strategies on the same folds, with each fold's result kept on disk."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from joblib import cpu_count
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from wearfair.data.delay import due_rows
from wearfair.events import Event, Note
from wearfair.files import read_document, write_atomically
from wearfair.model.encoders import ENCODERS
from wearfair.model.losses import LOSSES
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort
from wearfair.simulation.engine import Engine, fold_job
from wearfair.simulation.fingerprint import fingerprint
from wearfair.simulation.folder import digest
from wearfair.simulation.folds import Fold, make_folds
from wearfair.simulation.pooling import attributes_for
from wearfair.simulation.run import LARGE
from wearfair.simulation.workers import shared_out
from wearfair.strategies.base import SumStrategy
from wearfair.sums.journal import Journal

REMEMBERED_BYTES = 1 << 28


@dataclass(frozen=True)
class Variant:
    """A strategy and its settings, under the name that a table gives it."""

    name: str
    strategy: type[SumStrategy]
    settings: Settings


class Trial(BaseModel):
    """One variant on one fold."""

    format_version: Literal[1] = 1
    seconds: float
    """Of one processor, to train and predict. Sums that strategies share count for each."""
    predictions: list[int]
    """For the held-out rows, in the order of the input."""
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Trials:
    """A trial's file is named by all that decides its result, so no stale one is ever read."""

    cohort: Cohort
    folder: Path
    _code: dict[type, str] = field(default_factory=dict)
    """Each strategy as it was first seen, since training may change what its class holds."""

    def run(self, variants: Sequence[Variant], seeds: Sequence[int]) -> Iterator[int]:
        """Train whatever is missing, on every core. Yields the number of trials that are still to do."""
        work = [
            (missing, seed, fold)
            for seed in seeds
            for fold in self.folds(variants[0], seed)
            if (missing := [each for each in variants if not self._path(each, seed, fold).exists()])
        ]
        cores = 1 if self.cohort.samples.x.size > LARGE else cpu_count()
        pieces = -(-cores // max(1, len(work)))
        work = [
            (missing[first::pieces], seed, fold)
            for missing, seed, fold in work
            for first in range(min(pieces, len(missing)))
        ]
        yield (left := sum(len(missing) for missing, _, _ in work))
        self.folder.mkdir(parents=True, exist_ok=True)
        # Files are named here, since a worker has only a copy of any code from a script.
        calls = [
            ([(self._path(each, seed, fold), each) for each in missing], seed, fold)
            for missing, seed, fold in work
        ]
        with closing(shared_out(self._train, calls, cores)) as outcomes:
            for _, done in outcomes:
                yield (left := left - done)

    def folds(self, variant: Variant, seed: int) -> list[Fold]:
        return make_folds(self.cohort.samples, variant.settings.folds, seed)

    def complete(self, variant: Variant, seed: int) -> bool:
        return all(self._path(variant, seed, fold).exists() for fold in self.folds(variant, seed))

    def read(self, variant: Variant, seed: int) -> list[Trial]:
        return [read_document(self._path(variant, seed, fold), Trial) for fold in self.folds(variant, seed)]

    def predictions(self, variant: Variant, seed: int) -> pl.DataFrame:
        """`participant`, `label` and `prediction` for the labelled held-out rows of every fold."""
        samples, parts = self.cohort.samples, []
        for fold, trial in zip(self.folds(variant, seed), self.read(variant, seed), strict=True):
            held = np.array([fold.roles[name] == "held_out" for name in samples.participants])[samples.owner]
            parts.append(np.stack([samples.owner[held], samples.y[held], trial.predictions]))
        counted = np.hstack(parts)
        owner, label, prediction = counted[:, counted[1] >= 0]
        return pl.DataFrame(
            [
                pl.Series("participant", samples.participants).gather(owner),
                pl.Series("label", samples.classes).gather(label),
                pl.Series("prediction", samples.classes).gather(prediction),
            ]
        )

    def key(self, variant: Variant, seed: int) -> str:
        strategy, attributes = variant.strategy, self.cohort.attributes
        settings = variant.settings.but(seed=seed, **strategy.published)
        decisive = [
            self._data,
            strategy.name,
            fingerprint(strategy.tuned(settings)),
            self._code.setdefault(strategy, fingerprint(strategy)),
            self._losses,
            fingerprint(ENCODERS[encoder]) if isinstance(encoder := settings.network.encoder, str) else None,
            settings.model_dump(
                include={"seed", "folds", "inputs", "network", "training", "flare", "wearer"}
            ),
        ]
        if strategy.needs == "attributes" and attributes is not None:
            decisive += [attributes.write_csv(), settings.edges]
        return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:24]

    @cached_property
    def _data(self) -> tuple[object, ...]:
        samples = self.cohort.samples
        delay = self.cohort.manifest.label_delay
        timing = delay and (delay, hashlib.sha256(due_rows(samples, delay).data).hexdigest())
        return code_digest(), timing, digest(samples), samples.participants, samples.features, samples.classes

    @cached_property
    def _losses(self) -> str:
        """Which of them a strategy will name is known only once it runs."""
        return fingerprint(
            {name: loss for name, loss in LOSSES.importable().items() if loss is not LOSSES.ours.get(name)}
        )

    def _path(self, variant: Variant, seed: int, fold: Fold) -> Path:
        return self.folder / f"{self.key(variant, seed)}-{fold.number}.json"

    def _train(self, variants: Sequence[tuple[Path, Variant]], seed: int, fold: Fold) -> int:
        journal = Journal(room=REMEMBERED_BYTES)  # strategies that begin alike share that work
        with threadpool_limits(1):
            for path, variant in variants:
                trial = self._trial(variant.strategy, variant.settings.but(seed=seed), fold, journal)
                write_atomically(path, trial.model_dump_json())
        return len(variants)

    def _trial(
        self,
        strategy: type[SumStrategy],
        settings: Settings,
        fold: Fold,
        journal: Journal,
    ) -> Trial:
        cohort, began, events = self.cohort, time.thread_time(), list[Event]()
        shared, journal.recalled = dict(journal.seconds), set()
        held_out = cohort.samples.select(fold.members("held_out"))
        with Engine().grid(cohort, fold, settings) as grid:
            predict = strategy(
                fold_job(grid, cohort, fold, settings, events.append, journal, strategy)
            ).predictor()
        return Trial(
            predictions=predict(held_out, attributes_for(strategy, cohort, held_out)).argmax(1).tolist(),
            seconds=time.thread_time()
            - began
            + sum(shared.get(question, 0) for question in journal.recalled),
            notes=[event.text for event in events if isinstance(event, Note)],
        )


@cache
def code_digest() -> str:
    """Of the installed source, less the packages that can't change a prediction or a score."""
    root, hasher = Path(__file__).parents[1], hashlib.sha256()
    for file in sorted(root.rglob("*.py")):
        if file.relative_to(root).parts[0] not in ("cli", "report", "study", "server"):
            hasher.update(file.read_bytes())
    return hasher.hexdigest()
