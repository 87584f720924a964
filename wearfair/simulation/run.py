"""A whole simulation: train on each fold, audit the held-out predictions, and write the run's folder."""

import json
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl
from joblib import cpu_count

from wearfair.data.samples import Columns
from wearfair.data.tables import Source
from wearfair.data.writing import write_table
from wearfair.errors import UserError
from wearfair.events import EventLog, Listener, read_events
from wearfair.fairness.audit import Audit, audit
from wearfair.files import write_atomically
from wearfair.model.encoders import Maker, register_encoder
from wearfair.model.threads import one_thread
from wearfair.report import write_report
from wearfair.roles import MIN_PARTICIPANTS, Role
from wearfair.server.app import Trained
from wearfair.settings import Settings
from wearfair.simulation.about import run_card, run_notes
from wearfair.simulation.cohort import Cohort, load_cohort
from wearfair.simulation.engine import Engine, train_fold
from wearfair.simulation.folder import SEED_PREDICTIONS, SEEDS, VALIDATION, Provenance, RunFolder
from wearfair.simulation.folds import Fold, labelled_participants
from wearfair.simulation.phone_study import PhoneStudy, run_study
from wearfair.simulation.pooling import keepable_strategy
from wearfair.simulation.predictions import fold_tables
from wearfair.simulation.private import UNPROTECTED, marker, noisy_audit
from wearfair.simulation.progress import Screen, following
from wearfair.simulation.related import link_run
from wearfair.simulation.result import Run
from wearfair.simulation.seeds import seed_table, spread, trainings
from wearfair.simulation.validation import Validation
from wearfair.simulation.workers import shared_out
from wearfair.strategies import name_of
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.noise_limits import noise_warning

LARGE = 30_000_000
"""Past this many feature values, folds take turns, so that memory holds one fold's inputs at a time."""


class Scored(NamedTuple):
    held_out: pl.DataFrame
    calibration: pl.DataFrame
    validation: Validation | None


class FoldResult(NamedTuple):
    trained: Trained
    scored: Scored | None
    """None for the model that is trained on everyone."""
    study: PhoneStudy | None


class Judged(NamedTuple):
    predictions: pl.DataFrame
    audit: Audit
    by_seed: pl.DataFrame | None
    seed_predictions: pl.DataFrame | None


def simulate(
    data: Source | None = None,
    *,
    attributes: Source | None = None,
    num_clients: int | None = None,
    strategy: str | type[SumStrategy] | None = None,
    encoder: str | Maker | None = None,
    folds: int | None = None,
    seed: int | None = None,
    seeds: int = 1,
    config: Settings | Mapping[str, Any] | str | Path | None = None,
    label_delay: str | float | timedelta | None = None,
    specificity: float | None = None,
    sensitivity: float | None = None,
    positive: str | int | None = None,
    availability: str | None = None,
    secure: bool | None = None,
    epsilon: float | None = None,
    engine: Literal["local", "ray"] = "local",
    device: str = "cpu",
    columns: Columns | None = None,
    roles: Mapping[str, Role] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    callback: Listener | None = None,
) -> Run:
    """Train and audit a model in a simulated federation. The arguments are `wearfair simulate`'s options.

    Args:
        data: Samples, as a path or a polars or pandas frame. Without them, a synthetic cohort.
        encoder: Your own `torch.nn.Module`, a class or function that makes one, or "file.py:Name".
        seeds: How many to average in one report, counting up from `seed`.
        config: Settings, or their TOML file or dictionary. The other arguments override it.
        label_delay: How long after its row a label is known, such as "1d". The model then learns its wearer.
        specificity, sensitivity: One of them, such as 0.9, sets the threshold for the `positive` class.
        availability: "always", "nightly" or "same-night", to run one split as a study of phones.
        roles: Each participant's role, for one split of your own in place of folds.
        out: The folder to write the run to. Without it, nothing is kept on disk.
        progress: Whether to show it. By default, only in a terminal or a notebook.
        callback: Called with each event, from one other thread of this process. An exception that it raises
            ends the run once the fold in hand is trained.
    """
    folder = None if out is None else RunFolder.create(Path(out), overwrite)
    settings = Settings.of(config).but(
        strategy=None if strategy is None else name_of(strategy),
        folds=1 if roles else folds,
        seed=seed,
        network={"encoder": register_encoder(encoder)},
        label_delay=label_delay,
        specificity=specificity,
        sensitivity=sensitivity,
        positive=None if positive is None else str(positive),
        availability={"pattern": availability},
        privacy={"secure": secure, "epsilon": epsilon},
    )
    cohort = load_cohort(
        data,
        attributes,
        participants=num_clients,
        seed=settings.seed,
        columns=columns,
        label_delay=settings.label_delay,
    )
    plan, screen = Simulation(cohort, settings, Engine(engine, device), roles, seeds), Screen(progress)
    with ExitStack() as stack:
        listeners = [callback] if callback else []
        if screen.shown:
            plan.introduce(screen)
            listeners.append(stack.enter_context(screen.rounds(len(plan.trainings))))
        elif plan.warning:
            warnings.warn(plan.warning, stacklevel=2)
        if folder:
            return plan.run(folder, Provenance.of(data, cohort), listeners)
        return plan.train(Path(stack.enter_context(tempfile.TemporaryDirectory()), "events.jsonl"), listeners)


class Simulation:
    """Whatever a user can get wrong is refused here, before a folder is touched."""

    def __init__(
        self,
        cohort: Cohort,
        settings: Settings,
        engine: Engine,
        roles: Mapping[str, Role] | None = None,
        seeds: int = 1,
    ) -> None:
        self.strategy = keepable_strategy(cohort, settings)
        settings = self.strategy.spelled_out(settings)
        if settings.privacy.epsilon and settings.folds > 1:
            raise UserError(
                "A privacy budget covers one split, and more folds would each spend it again. Use --folds 1."
            )
        if settings.availability.pattern:
            settings = _for_phones(settings, engine, self.strategy)
        self.cohort, self.settings, self.engine, private = (
            cohort,
            settings,
            engine,
            bool(settings.privacy.epsilon),
        )
        samples = cohort.samples
        self.seeds, self.trainings = seeds, trainings(samples, settings, seeds, roles)
        self.folds = [training.fold for training in self.trainings]
        self.kept = -1 if settings.folds > 1 else 0
        _check_auditable(cohort, self.folds, settings)
        training = len(self.folds[0].members("training"))
        if (private or settings.availability.pattern) and min(
            self.folds[0].minimum, len(self.folds[0].members("held_out"))
        ) < MIN_PARTICIPANTS:
            raise UserError(
                f"{'Differential privacy' if private else 'A study'} needs {MIN_PARTICIPANTS} "
                "participants in each role, so 21 or more "
                f"in all{', and is of use only with many more' * private}."
            )
        self.warning = noise_warning(settings.privacy.budget, training, len(samples.features))
        self.findings = cohort.findings()

    def introduce(self, screen: Screen) -> None:
        screen.say(str(self.cohort), "bold")
        if self.warning:
            screen.say(self.warning, "yellow")
        for finding in self.findings:
            screen.say(str(finding), "yellow" if finding.topic == "leak" else "dim")

    def run(self, folder: RunFolder, provenance: Provenance, listeners: Sequence[Listener]) -> Run:
        """Train, and write the run."""
        provenance = provenance.model_copy(update={"roles": self.folds[self.kept].roles, "seeds": self.seeds})
        with folder.writing(self.settings, provenance) as draft:
            run = self.train(draft.events, listeners)
            run.model.save(draft.model)
            run.baseline.save(draft.baseline)
            if budget := self.settings.privacy.budget:
                (draft.path / UNPROTECTED).write_text(marker(budget), encoding="utf-8")
            write_table(run.predictions, draft.predictions)
            if run.validations:
                document = {"format_version": 1, "folds": [each.document() for each in run.validations]}
                write_atomically(draft.path / VALIDATION, json.dumps(document, indent=1))
            for name, table in ((SEEDS, run.by_seed), (SEED_PREDICTIONS, run.seed_predictions)):
                if table is not None:
                    write_table(table, draft.path / name)
            write_report(run.audit, draft.path, run=run_card(self, run, provenance.digest))
        link_run(folder.path, provenance.digest)
        return replace(run, folder=folder.path)

    def train(self, events: Path, listeners: Sequence[Listener]) -> Run:
        alone = self.engine != Engine() or self.cohort.samples.x.size > LARGE
        processes = 1 if alone else min(cpu_count(), len(self.folds))
        engine = replace(self.engine, cores=cpu_count() if processes == 1 else 1)
        calls = [(*training, engine, events) for training in self.trainings]
        held_out, finished = range(self.settings.folds * self.seeds), dict[int, FoldResult]()
        with (
            following(events, listeners) as check_listeners,
            closing(shared_out(self._fold, calls, processes)) as outcomes,
        ):
            for place, result in outcomes:
                finished[place] = result
                check_listeners()
                # A worker may meanwhile be training the model to keep.
                if place in held_out and finished.keys() >= set(held_out):
                    judged = self._judge([finished[place] for place in held_out])
        results, study = [finished[place] for place in range(len(calls))], finished[0].study
        logged = sorted(read_events(events), key=lambda event: (event.fold is None, event.fold))
        return Run(
            *results[self.kept].trained,
            judged.predictions,
            judged.audit,
            logged,
            self.settings,
            run_notes(self, logged, study),
            study and study.figures,
            self.findings,
            validations=[
                each.scored.validation for each in results if each.scored and each.scored.validation
            ],
            by_seed=judged.by_seed,
            seed_predictions=judged.seed_predictions,
            description=self.cohort.name if self.settings.privacy.epsilon else str(self.cohort),
        )

    def _judge(self, results: Sequence[FoldResult]) -> Judged:
        folds, first, study = self.settings.folds, self.settings.seed, results[0].study
        scored = [result.scored for result in results if result.scored]
        tables = {
            first + at: pl.concat(result.held_out for result in scored[at * folds :][:folds]).sort("row")
            for at in range(self.seeds)
        }
        by_seed = everything = None
        if self.settings.privacy.epsilon:
            audited = (study and study.audit) or noisy_audit(
                self.cohort, self.folds[0], self.settings, results[0].trained
            )
        else:
            audited = self._audit([*tables.values()], pl.concat(result.calibration for result in scored))
        if self.seeds > 1:
            by_seed = seed_table({seed: self._audit([table]) for seed, table in tables.items()})
            everything = pl.concat(
                table.select(pl.lit(seed, pl.Int64).alias("seed"), pl.all()) for seed, table in tables.items()
            )
            audited.notes.insert(0, spread(by_seed))
        audited.synthetic = self.cohort.manifest.synthetic
        return Judged(tables[first], audited, by_seed, everything)

    def _audit(self, seeds: Sequence[pl.DataFrame], calibration: pl.DataFrame | None = None) -> Audit:
        labelled, *repeats = (predictions.drop_nulls("label") for predictions in seeds)
        known = self.cohort.attributes
        return audit(
            labelled,
            attributes=None if known is None else known.join(labelled, "participant", "semi"),
            calibration=calibration,
            edges=self.settings.edges,
            repeats=repeats,
            positive=self.settings.positive,
            specificity=self.settings.reported_specificity,
        )

    def _fold(self, fold: Fold, settings: Settings, engine: Engine, events: Path) -> FoldResult:
        log = EventLog(events, fold.number)
        study = run_study(self.cohort, fold, settings, log) if settings.availability.pattern else None
        trained = study.trained if study else train_fold(self.cohort, fold, settings, engine, log)
        if fold.number is None:
            return FoldResult(trained, None, study)
        with one_thread():
            held_out, validating = fold_tables(self.cohort, fold, trained)
        validation = None if settings.privacy.epsilon else Validation.of(validating, fold, settings)
        return FoldResult(trained, Scored(held_out, validating, validation), study)


def _for_phones(settings: Settings, engine: Engine, strategy: type[SumStrategy]) -> Settings:
    if "folds" in settings.model_fields_set and settings.folds > 1:
        raise UserError("A study of phones has one split. With --availability, leave --folds out.")
    if engine != Engine() or strategy.needs != "sums":
        raise UserError(
            "--availability runs on the local engine's processor, with a strategy that works from sums."
        )
    return settings.but(folds=1, privacy={"secure": True})


def _check_auditable(cohort: Cohort, folds: list[Fold], settings: Settings) -> None:
    """What the audit would refuse only after all the training."""
    held_out = {name for fold in folds for name in fold.members("held_out")}
    if held_out.isdisjoint(labelled_participants(cohort.samples)):
        raise UserError(
            "No held-out participant has a labelled row to score. Use more folds, or another seed."
        )
    cohort.declared(settings)
