"""What a run says of itself, beside its figures."""

from typing import TYPE_CHECKING

from wearfair.data.channels import by_channel
from wearfair.data.values import listed
from wearfair.events import Event, Note
from wearfair.report import RunCard
from wearfair.report.threshold import threshold_told
from wearfair.roles import MIN_PARTICIPANTS
from wearfair.simulation.phone_study import PhoneStudy
from wearfair.simulation.pooling import pooling_note
from wearfair.simulation.private import promise
from wearfair.simulation.result import Run

if TYPE_CHECKING:
    from wearfair.simulation.run import Simulation


def run_notes(plan: "Simulation", events: list[Event], study: PhoneStudy | None) -> list[str]:
    notes = [*plan.cohort.notes, *filter(None, [plan.warning, pooling_note(plan.strategy)])]
    if (minimum := min(fold.minimum for fold in plan.folds)) < MIN_PARTICIPANTS:
        notes.append(
            f"The cohort is too small for sums of {MIN_PARTICIPANTS} participants, so this run "
            f"allowed sums of {minimum}. A deployment would refuse."
        )
    declared = {attribute.name for attribute in plan.cohort.declared(plan.settings)}
    known = [] if plan.cohort.attributes is None else plan.cohort.attributes.columns[1:]
    if undeclared := [name for name in known if name not in declared]:
        notes.append(
            "Left out of the report, since their levels would be read off the data: "
            f"{listed(undeclared)}. "
            "Declare them under [levels] or [edges] in the settings."
        )
    notes += [str(study.figures)] if study else []
    return [*notes, *_told(plan, events)]


def _told(plan: "Simulation", events: list[Event]) -> list[str]:
    """Folds say much the same. Of each kind of note the kept model's stands, or else the last fold's."""
    kept = plan.folds[plan.kept].number
    notes = sorted((event for event in events if isinstance(event, Note)), key=lambda note: note.fold == kept)
    by_kind = {note.text.partition(":")[0]: note for note in notes}
    return [note.text + f" (Fold {note.fold}.)" * (note.fold != kept) for note in by_kind.values()]


def run_card(plan: "Simulation", run: Run, digest: str) -> RunCard:
    folds, masks = plan.settings.folds, "with" if plan.settings.privacy.secure else "without"
    told = set(_told(plan, run.events))
    budget = plan.settings.privacy.budget
    if budget:  # Notes, findings and the number of rows are exact facts about participants.
        told |= set(plan.cohort.notes)
    return RunCard(
        data=run.description + f", over {plan.seeds} seeds" * (plan.seeds > 1),
        synthetic=plan.cohort.manifest.synthetic,
        digest="" if budget else digest,
        strategy=plan.strategy.name,
        threshold=threshold_told(run.model, plan.settings, run.audit),
        findings=() if budget else run.findings,
        simulated=True,
        evaluation=(f"{folds} person-disjoint folds" if folds > 1 else "One person-disjoint split")
        + f" for each of {plan.seeds} seeds" * (plan.seeds > 1)
        + ", numbered from 0" * (len(plan.folds) > 1),
        features=tuple(by_channel(plan.cohort.samples.features)),
        settings=plan.settings.toml(),
        privacy=pooling_note(plan.strategy)
        or (budget and f"{promise(budget)} The predictions are unprotected.")
        or (
            f"Simulated {masks} secure aggregation: training saw only sums. This report and the "
            "predictions are made from participants' rows and are unprotected."
        ),
        notes=[note for note in run.notes if note not in told],
        study=run.study,
        events=run.events,
    )
