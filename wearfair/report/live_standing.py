"""What an operator most needs to know, and the next step. The page and `wearfair status` both say this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from wearfair.events import BASELINE, Round
from wearfair.fairness.outcome import Tone
from wearfair.report.live_alarms import causes
from wearfair.report.live_notice import Notice, command, moment, some
from wearfair.report.wording import conclude, counted
from wearfair.study.snapshot import Snapshot
from wearfair.study.status import Status

STAGES = ("scaling the inputs", "training the networks", "finding clusters", "adapting")
"""Only Flare has the last two."""
_STAGE_OF = {"clustering": 3, "adaptation": 4, "correction": 4}


@dataclass(frozen=True)
class Overview:
    tone: Tone
    headline: str
    notices: list[Notice] = field(default_factory=list)


def overview(now: Snapshot) -> Overview:
    if not now.status:
        return _of_simulation(now)
    state, alarms = _state(now, now.status), causes(now)
    others = [*_releases(now), *(_fleet(now) if now.healthy else ())]
    calm = "neutral" if state.tone == "good" and (others or now.problems) else state.tone
    first, second = (alarms, state.notices) if now.state == "monitoring" else (state.notices, alarms)
    return Overview("bad" if alarms else calm, state.headline, [*first, *second, *others])


def _of_simulation(now: Snapshot) -> Overview:
    if now.audit:
        conclusion = conclude(now.audit)
        step = "Read the full report. To see what sets the model's clusters apart:"
        notice = Notice(conclusion.headline, step, command("explain", now.folder))
        return Overview(conclusion.tone, "The simulation has finished.", [notice])
    if now.state == "silent":
        step = "See its terminal for the reason, and give the same command again with --overwrite."
        return Overview("bad", "The simulation has stopped.", [Notice("It ended without a report.", step)])
    return _training(now, "")


def _state(now: Snapshot, status: Status) -> Overview:
    heard = moment(datetime.fromtimestamp(status.updated, UTC))
    if now.state == "failed" and status.problem:
        step = "Mend that. A running server tries again by itself. If it has ended, start it:"
        notice = Notice(f"{status.problem} ({heard})", step, command("server", now.folder))
        return Overview("bad", "The run has failed.", [notice])
    if not now.healthy:
        text = f"It was last heard from at {heard}." if status.updated else "It has never been started."
        notice = Notice(text, "Start it, and it goes on from where it was:", command("server", now.folder))
        return Overview("bad", "The server is not running.", [notice])
    if now.state == "waiting":
        return _waiting(now, status)
    if now.state == "training":
        return _training(now, status.question)
    if not now.history.decision(status.run):
        text = f"Validation participants are comparing it with {now.history.in_use or 'its baseline'}."
        notice = _asking(now, f"{text} {status.question}", "Nothing to do: it is released if it passes.")
        return Overview("neutral", f"Checking run {status.run}'s model before its release.", [notice])
    return _monitoring(now, status)


def _waiting(now: Snapshot, status: Status) -> Overview:
    shortage = status.shortage and f"{status.shortage[0].upper()}{status.shortage[1:]}."
    text = f"{shortage} {status.problem}".strip() or "Enough have come, and a few more may be on their way."
    unfilled = [
        role
        for role in status.short
        if sum(node.roles.get(role, 0) for node in now.nodes) < status.needed[role]
    ]
    if unfilled:
        enroll = command("enroll", now.folder, "NAME", "--out", "KIT", "--role", unfilled[0])
        notice = Notice(text, "Too few are enrolled. Make more kits:", enroll)
    elif shortage or status.problem:
        step = "The run goes on by itself when enough have visited. See who is away:"
        notice = Notice(text, step, command("status", now.folder, "--nodes"))
    else:
        notice = Notice(text, "Nothing to do: the run is about to go on.")
    return Overview("bad" if status.problem else "neutral", "Waiting for participants.", [notice])


def _training(now: Snapshot, question: str) -> Overview:
    rounds = [event for event in now.events if isinstance(event, Round)]
    stages = len(STAGES) if now.strategy.startswith("flare") else 2
    stage, text = 1, "Each feature's range is being found."
    if rounds:
        latest = rounds[-1]
        stage = min(max(_STAGE_OF.get(one.stage, 2) for one in rounds if one.fold == latest.fold), stages)
        whose = "The baseline" if latest.strategy == BASELINE != now.strategy else "The model"
        fold = ", after the folds" if latest.fold is None else f", in fold {latest.fold}"
        where = fold if now.folds > 1 else ""
        text = f"{whose} is at round {latest.round} of {latest.rounds} of {latest.stage}{where}."
    headline = (
        f"Training{f' run {now.run}' if now.status else ''}, stage {stage} of {stages}: {STAGES[stage - 1]}."
    )
    return Overview("neutral", headline, [_asking(now, f"{text} {question}", "Nothing to do until it ends.")])


def _asking(now: Snapshot, text: str, step: str) -> Notice:
    """With whoever holds an open question up."""
    if away := [node.name for node in now.nodes if node.awaited and not node.online]:
        step = "It goes on without them in time, or as soon as they are back. See when each left:"
        return Notice(
            f"{text.strip()} It waits for {some(away)}.", step, command("status", now.folder, "--nodes")
        )
    return Notice(text.strip(), step)


def _monitoring(now: Snapshot, status: Status) -> Overview:
    last, measured = now.checks[-1] if now.checks else None, now.measured
    if last and last.last:
        step = "No alarm can be raised from now on. Only a new study has a new budget."
        quiet, notice = "Monitoring has spent its privacy budget.", Notice(" ".join(last.notes), step)
    elif not now.every_hours:
        step = f"Set every_hours under [monitoring] in {now.folder / 'study.toml'}, and restart the server."
        quiet, notice = "Monitoring is off.", Notice("No one would notice if the model got worse.", step)
    else:
        due = last and f"The next round is due at {moment(last.time + timedelta(hours=now.every_hours))}."
        plan = f"A round is open. {status.question}" if status.question else due or "The first round is near."
        if not (last and measured and measured.everyone):
            step = "It takes five participants of one role whose data files have gained rows."
            quiet, notice = "No new rows have been measured yet.", Notice(plan, step)
        elif measured.model != str(now.history.in_use):
            text = f"The latest figures are of {measured.model}. {plan}"
            quiet, notice = (
                "The model in use has not been measured yet.",
                Notice(text, "Wait for that round."),
            )
        elif measured.everyone.noisy and measured.everyone.shift is None:
            text = f"Privacy noise hides any change in F1, so a lack of alarms says little. {plan}"
            step = "Enrol more participants, or lower planned_rounds under [monitoring] to ask more sharply."
            quiet, notice = f"Evaluation round {measured.round} is too noisy to tell.", Notice(text, step)
        elif now.alarms:
            return Overview("bad", _alarmed(now))
        else:
            return _no_alarm(now, plan)
    return Overview("neutral", _alarmed(now) if now.alarms else quiet, [notice])


def _no_alarm(now: Snapshot, plan: str) -> Overview:
    measured, last = now.measured, now.checks[-1]
    assert measured
    doubts = [*last.notes]
    if drowned := sum(one.noisy and one.shift is None for one in measured.subgroups.values()):
        doubts.append(f"For {counted(drowned, 'subgroup')} it is too noisy to tell.")
    if measured.everyone and measured.everyone.shift is None:
        doubts.append("Too few of the new rows have labels, so only the inputs were checked.")
    text = " ".join([f"Measured on {measured.model} at {moment(measured.time)}.", *doubts, plan])
    notice = (
        Notice(text, "If that goes on, see who is away:", command("status", now.folder, "--nodes"))
        if doubts
        else Notice(text, "Nothing to do.")
    )
    return Overview(
        "neutral" if doubts else "good", f"No alarm in evaluation round {measured.round}.", [notice]
    )


def _alarmed(now: Snapshot) -> str:
    kinds = {alarm.kind for _, alarm in now.alarms}
    found = {
        "inputs have drifted": "inputs_drifted" in kinds,
        "F1 has fallen": "f1_fell" in kinds,
        "a gap has widened": "gap_widened" in kinds and "f1_fell" not in kinds,
    }
    return f"Alarm: {some([words for words, holds in found.items() if holds])}."


def _releases(now: Snapshot) -> Iterator[Notice]:
    history = now.history
    if history.entries and history.entries[-1].action == "keep_back":
        if now.epsilon:
            yield Notice(str(history.entries[-1]), "The privacy budget allows no second run.")
        elif not now.retraining and history.decision(now.run):
            step = "Gather more rows, or change training.toml, and train again:"
            yield Notice(str(history.entries[-1]), step, command("retrain", now.folder))
    in_use = history.in_use
    final = now.final_audits.get(in_use.run) if in_use and in_use.part == "model" else None
    if final and final.audit.harmed:
        harmed = some([f"“{subgroup.name}”" for subgroup in final.audit.harmed], 3)
        text = f"On held-out participants, {in_use} is shown to harm {harmed} against its baseline."
        if history.earlier():
            step = f"Read the run's report. To go back to {history.earlier()[-1]}:"
            yield Notice(text, step, command("rollback", now.folder))
        else:
            yield Notice(text, "Read the run's report before anyone relies on the model.")
    if now.retraining:
        held = now.status and now.status.settings_problem
        step = "Mend training.toml." if held else "It begins once the server has enough participants at hand."
        yield Notice(f"Run {now.run + 1} has been asked for, and is waiting.", step)


def _fleet(now: Snapshot) -> Iterator[Notice]:
    """Phones come and go, so only an empty fleet, or an absence longer than a question waits, is news."""
    nodes, listing = now.nodes, command("status", now.folder, "--nodes")
    if nodes and not any(node.online for node in nodes):
        step = (
            "Unless they are all away for the day, check that they can reach the server. See when each left:"
        )
        yield Notice("No node is online.", step, listing)
    since = datetime.now(UTC) - timedelta(hours=now.window_hours)
    if gone := [node for node in nodes if not node.online and node.last_seen and node.last_seen < since]:
        text = (
            f"Away for more than {now.window_hours:g} hours: {some([node.name for node in gone])}, "
            f"with {counted(sum(node.participants for node in gone), 'participant')}."
        )
        step = "Ask their owners to start the daemon again. For one who has left the study:"
        yield Notice(text, step, command("revoke", now.folder, "NAME"))
