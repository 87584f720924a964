"""A whole simulation: train on each fold, audit the held-out predictions, and write the run's folder."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl
from joblib import cpu_count, delayed

from wearfair.data.check import Finding
from wearfair.data.samples import Columns
from wearfair.data.tables import Source
from wearfair.data.values import listed
from wearfair.data.writing import write_table
from wearfair.errors import UserError
from wearfair.events import Event, EventLog, Note, read_events
from wearfair.fairness.audit import Audit, audit
from wearfair.files import locked
from wearfair.model.model import Model
from wearfair.model.threads import MOST_THREADS
from wearfair.report import RunCard, write_report
from wearfair.report.card import StudyFigures
from wearfair.roles import MIN_PARTICIPANTS, Role
from wearfair.server.app import Trained
from wearfair.settings import Settings
from wearfair.simulation.cohort import Cohort, load_cohort
from wearfair.simulation.engine import Engine, train_fold
from wearfair.simulation.folder import Provenance, RunFolder
from wearfair.simulation.folds import Fold, labelled_participants, make_folds, split
from wearfair.simulation.phone_study import PhoneStudy, run_study
from wearfair.simulation.pooling import check_needs, pooling_note
from wearfair.simulation.predictions import held_out_table, validation_table
from wearfair.simulation.private import UNPROTECTED, marker, noisy_audit, promise
from wearfair.simulation.related import link_run
from wearfair.simulation.workers import workers
from wearfair.strategies import strategy_named
from wearfair.strategies.base import SumStrategy
from wearfair.strategies.noise_limits import noise_warning

LARGE = 30_000_000
"""Past this many feature values, folds take turns, so that memory holds one fold's inputs at a time."""


@dataclass(frozen=True, eq=False)
class Run:
    model: Model
    """Trained on everyone; or, with one fold, that fold's."""
    baseline: Model
    predictions: pl.DataFrame
    """Of held-out rows, each from the model of the fold that held it out."""
    audit: Audit
    events: list[Event]
    settings: Settings
    notes: list[str]
    study: StudyFigures | None = None
    """With an availability."""
    findings: Sequence[Finding] = ()
    """What `wearfair check` says of the rows."""


class FoldResult(NamedTuple):
    trained: Trained
    held_out: pl.DataFrame
    validation: pl.DataFrame
    study: PhoneStudy | None


def simulate(
    data: Source | None = None,
    *,
    attributes: Source | None = None,
    num_clients: int | None = None,
    strategy: str | None = None,
    folds: int | None = None,
    seed: int | None = None,
    config: Settings | Mapping[str, Any] | str | Path | None = None,
    label_delay: str | float | timedelta | None = None,
    availability: str | None = None,
    secure: bool | None = None,
    epsilon: float | None = None,
    engine: Literal["local", "ray"] = "local",
    device: str = "cpu",
    columns: Columns | None = None,
    roles: Mapping[str, Role] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Run:
    """Train and audit a model in a simulated federation. The arguments are `wearfair simulate`'s options.

    Args:
        data: Samples, as a path or a polars or pandas frame. Without them, a synthetic cohort.
        config: Settings, or their TOML file or dictionary. The other arguments override it.
        label_delay: How long after its row a label is known, such as "1d". The model then learns its wearer.
        availability: "always", "nightly" or "same-night", to run one split as a study of phones.
        roles: Each participant's role, for one split of your own in place of folds.
        out: The folder to write the run to. Without it, nothing is kept on disk.
    """
    settings = Settings.of(config).but(
        strategy=strategy,
        folds=1 if roles else folds,
        seed=seed,
        label_delay=label_delay,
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
    plan = Simulation(cohort, settings, Engine(engine, device), roles)
    if plan.warning:
        warnings.warn(plan.warning, stacklevel=2)
    if out is not None:
        return plan.run(RunFolder.create(Path(out), overwrite), Provenance.of(data, cohort))
    with tempfile.TemporaryDirectory() as scratch:
        return plan.train(Path(scratch) / "events.jsonl")


class Simulation:
    """Whatever a user can get wrong is refused here, before a folder is touched."""

    def __init__(
        self, cohort: Cohort, settings: Settings, engine: Engine, roles: Mapping[str, Role] | None = None
    ) -> None:
        self.strategy = strategy_named(settings.strategy, simulated=True)
        if self.strategy.unsaveable:
            raise UserError(
                f"{self.strategy.name} yields no model to keep: {self.strategy.unsaveable}. "
                f"Score it with `wearfair compare --strategies {self.strategy.name}`."
            )
        check_needs(self.strategy, cohort, settings)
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
        self.folds = (
            [Fold.of(0, roles, samples, private=private)]
            if roles
            else make_folds(samples, settings.folds, settings.seed, private=private)
        )
        if len(self.folds) > 1:
            self.folds.append(split(samples, (), None, settings.seed))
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

    def run(
        self,
        folder: RunFolder,
        provenance: Provenance,
        following: Callable[[Path], AbstractContextManager[object]] = nullcontext,
    ) -> Run:
        """Train inside `following`, which is given the file of events, and write the run."""
        provenance = provenance.model_copy(update={"roles": self.folds[-1].roles})
        with folder.writing(self.settings, provenance) as draft, locked(folder.lock):
            with following(draft.events):
                run = self.train(draft.events)
            run.model.save(draft.model)
            run.baseline.save(draft.baseline)
            if budget := self.settings.privacy.budget:
                (draft.path / UNPROTECTED).write_text(marker(budget), encoding="utf-8")
            write_table(run.predictions, draft.predictions)
            write_report(run.audit, draft.path, run=self._card(run, provenance.digest))
        link_run(folder.path, provenance.digest)
        return run

    def train(self, events: Path) -> Run:
        alone = self.engine != Engine() or self.cohort.samples.x.size > LARGE
        processes = 1 if alone else min(cpu_count(), len(self.folds))
        engine = replace(self.engine, threads=min(cpu_count() // processes, MOST_THREADS))
        results = workers(processes)(
            delayed(self._fold)(fold, engine, EventLog(events, fold.number)) for fold in self.folds
        )
        predictions = pl.concat(result.held_out for result in results[: self.settings.folds]).sort("row")
        calibration = pl.concat(result.validation for result in results[: self.settings.folds])
        known = self.cohort.attributes
        study = results[0].study
        if self.settings.privacy.epsilon:
            scored = (study and study.audit) or noisy_audit(
                self.cohort, self.folds[0], self.settings, results[0].trained
            )
        else:
            labelled = predictions.drop_nulls("label")
            scored = audit(
                labelled,
                attributes=None if known is None else known.join(labelled, "participant", "semi"),
                calibration=calibration,
                edges=self.settings.edges,
            )
        scored.synthetic = self.cohort.manifest.synthetic
        logged = sorted(read_events(events), key=lambda event: (event.fold is None, event.fold))
        model, baseline = results[-1].trained
        return Run(
            model,
            baseline,
            predictions,
            scored,
            logged,
            self.settings,
            self._notes(logged, study),
            study and study.figures,
            self.findings,
        )

    def _fold(self, fold: Fold, engine: Engine, log: EventLog) -> FoldResult:
        study = (
            run_study(self.cohort, fold, self.settings, log) if self.settings.availability.pattern else None
        )
        trained = study.trained if study else train_fold(self.cohort, fold, self.settings, engine, log)
        return FoldResult(
            trained,
            held_out_table(self.cohort, fold, trained),
            validation_table(self.cohort, fold, trained.model),
            study,
        )

    def _notes(self, events: list[Event], study: PhoneStudy | None) -> list[str]:
        notes = [*self.cohort.notes, *filter(None, [self.warning, pooling_note(self.strategy)])]
        if (minimum := min(fold.minimum for fold in self.folds)) < MIN_PARTICIPANTS:
            notes.append(
                f"The cohort is too small for sums of {MIN_PARTICIPANTS} participants, so this run "
                f"allowed sums of {minimum}. A deployment would refuse."
            )
        declared = {attribute.name for attribute in self.cohort.declared(self.settings)}
        known = [] if self.cohort.attributes is None else self.cohort.attributes.columns[1:]
        if undeclared := [name for name in known if name not in declared]:
            notes.append(
                "Left out of the report, since their levels would be read off the data: "
                f"{listed(undeclared)}. "
                "Declare them under [levels] or [edges] in the settings."
            )
        notes += [str(study.figures)] if study else []
        # Folds say much the same. Of each kind of note the last stands, and the kept model comes last.
        told = {event.text.partition(":")[0]: event.text for event in events if isinstance(event, Note)}
        return [*notes, *told.values()]

    def _card(self, run: Run, digest: str) -> RunCard:
        folds, masks = self.settings.folds, "with" if self.settings.privacy.secure else "without"
        told = {event.text for event in run.events if isinstance(event, Note)}
        budget = self.settings.privacy.budget
        if budget:  # Notes, findings and the number of rows are exact facts about participants.
            told |= set(self.cohort.notes)
        return RunCard(
            data=self.cohort.name if budget else str(self.cohort),
            synthetic=self.cohort.manifest.synthetic,
            digest="" if budget else digest,
            strategy=self.strategy.name,
            findings=() if budget else run.findings,
            simulated=True,
            evaluation=f"{folds} person-disjoint folds, numbered from 0"
            if folds > 1
            else "One person-disjoint split",
            features=self.cohort.samples.features,
            settings=self.settings.toml(),
            privacy=pooling_note(self.strategy)
            or (budget and f"{promise(budget)} The predictions are unprotected.")
            or (
                f"Simulated {masks} secure aggregation: training saw only sums. This report and the "
                "predictions are made from participants' rows and are unprotected."
            ),
            notes=[note for note in run.notes if note not in told],
            study=run.study,
            events=run.events,
        )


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
