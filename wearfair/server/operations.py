"""What follows training in a deployment: the release gate, the final audit, and monitoring."""

import logging

from wearfair.events import read_events
from wearfair.fairness.gate import GateResult
from wearfair.fairness.result import Audit
from wearfair.files import write_atomically
from wearfair.model.model import Model
from wearfair.report import RunCard, write_report
from wearfair.report.live import DRAWING
from wearfair.report.wording import conclude, counted, with_span
from wearfair.roles import MIN_PARTICIPANTS
from wearfair.server.app import Trained
from wearfair.server.evaluation import Unscored, compare, evaluate
from wearfair.server.monitoring import Federate, monitor
from wearfair.settings import Settings
from wearfair.study.folder import Study
from wearfair.study.monitoring_rounds import read_rounds
from wearfair.study.releases import Entry, Releases, RunModel
from wearfair.sums.federation import Federation, NoSum
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import BudgetSpent

log = logging.getLogger("wearfair")


def operate(study: Study, run: int, trained: Trained, federation: Federate, settings: Settings) -> None:
    """Returns when the next run is to begin. After a crash or a `NoSum`, it goes on where it stopped."""
    folder, together = study.run_folder(run), federation(Journal()).together
    if (folder / "report.html").exists():
        release(study, run, trained.model, federation)
    else:
        sums = federation(Journal(folder / "evaluation"))
        decision, audit = together(
            lambda: release(study, run, trained.model, federation),
            lambda: _audit(study, run, trained, sums, settings),
        )
        if audit:
            report(study, run, audit, settings, decision)
    monitor(study, run, federation)


def release(study: Study, run: int, model: Model, federation: Federate) -> Entry:
    """Release the run's model, unless it is shown to harm some of the validation participants.

    It is compared with the model in use. The first is compared with its run's baseline, which takes its place
    if it is kept back.
    """
    releases, folder = Releases(study), study.run_folder(run)
    releases.mend()
    while not (decision := (history := releases.history()).decision(run)):
        against = history.in_use or RunModel(run=run, part="baseline")
        sums = federation(Journal(folder / f"gate-{against.slug}"))
        entry = Entry(action="keep_back", subject=RunModel(run=run), against=against)
        try:
            comparison = compare(sums, model, Model.load(against.folder(study)), study.schema.declared)
        except (Unscored, BudgetSpent) as error:
            entry.reason = f"It could not be checked. {error}"
        else:
            write_atomically(folder / "gate.json", comparison.model_dump_json(indent=1))
            entry.action = "keep_back" if comparison.harmed else "release"
            entry.reason = _grounds(comparison, against)
        if releases.decide(entry, history.in_use):
            log.info("%s", entry)
    return decision


def _grounds(comparison: GateResult, against: RunModel) -> str:
    audit = comparison.audit
    setting = f"Against {against}, on {counted(audit.participants, 'validation participant')}, F1 changes by"
    if comparison.harmed:
        losses = (f"{with_span(harmed.change, True)} for “{harmed.name}”" for harmed in comparison.harmed)
        return f"{setting} {', and '.join(losses)}."
    judged = sum(subgroup.judged for subgroup in audit.subgroups)
    parts = (
        f", or in any cluster or subgroup ({judged} could be judged)"
        if judged
        else ", and no cluster or subgroup could be judged"
    )
    return f"{setting} {with_span(audit.everyone.change, True)}. No harm is shown overall{parts}."


def _audit(study: Study, run: int, trained: Trained, sums: Federation, settings: Settings) -> Audit | None:
    """Of the run's model against its baseline, on held-out participants."""
    try:
        return evaluate(
            sums, trained.model, trained.baseline, study.schema.declared, settings.reported_specificity
        )
    except (Unscored, BudgetSpent, NoSum) as error:
        # Nodes give up a run's rows once it is monitored, so then waiting would bring no more answers.
        if isinstance(error, NoSum) and all(check.run != run for check in read_rounds(study)):
            raise
        log.warning("Run %d has no final audit. %s", run, error)
        study.record("no_report", run=run, reason=str(error))
    return None


def report(study: Study, run: int, audit: Audit, settings: Settings, decision: Entry) -> None:
    folder = study.run_folder(run)
    privacy = f"Training and this report saw only secure sums over {MIN_PARTICIPANTS} or more participants."
    if budget := settings.privacy.budget:
        privacy += (
            f" They carry noise for differential privacy: ε = {budget.epsilon:g}, δ = {budget.delta:g}."
        )
    card = RunCard(
        data=f"Run {run} of the study “{study.path.resolve().name}”",
        strategy=settings.strategy,
        evaluation="Held-out participants, who took no part in training or in any choice within it",
        features=study.schema.features,
        settings=settings.toml(),
        privacy=privacy,
        notes=[
            str(decision),
            "A deployment asks for neither calibration nor crossed attributes, whose cells are thin.",
        ],
        events=read_events(folder / "events.jsonl"),
    )
    with DRAWING:
        write_report(audit, folder, run=card)
    study.record("report", run=run, participants=audit.participants)
    log.info("%s See %s.", conclude(audit).headline, folder / "report.html")
