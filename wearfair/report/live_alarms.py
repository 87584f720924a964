"""Alarms in words, gathered by their likely cause."""

from collections.abc import Sequence
from functools import partial

from wearfair.fairness.alarms import Alarm, Standing
from wearfair.report.live_notice import Notice, command, moment, some
from wearfair.report.wording import TOO_NOISY, counted, points
from wearfair.study.monitoring_rounds import MonitoringRound
from wearfair.study.snapshot import Snapshot

Raised = tuple[MonitoringRound, Alarm]


def explain_alarm(check: MonitoringRound, alarm: Alarm) -> str:
    standing = check.subgroups[alarm.subgroup]
    whom = _quoted(alarm.subgroup)
    if standing.participants is not None:
        whom += f" ({'about ' * standing.noisy}{counted(standing.participants, 'participant')})"
    if alarm.kind == "f1_fell":
        return f"F1 has fallen for {whom}. On their new rows it is {spell_f1(standing)}."
    if alarm.ahead:
        return (
            f"The gap has widened: on new rows, F1 is {spell_f1(standing)} for {whom} and "
            f"{spell_f1(check.subgroups[alarm.ahead])} for “{alarm.ahead}”."
        )
    ways = " ".join(f"{way.capitalize()}: {', '.join(names)}." for way, names in alarm.inputs.items())
    return f"Inputs have drifted for {whom}. {ways}"


def spell_f1(standing: Standing) -> str:
    if not standing.noisy:
        return points(standing.f1)
    return TOO_NOISY if standing.f1 is None else f"about {100 * standing.f1:.0f}"


def causes(now: Snapshot) -> list[Notice]:
    """One change shows in every subgroup that overlaps its own, and in F1 as well as in the inputs.

    So there is a notice for the inputs, with the falls in F1 of the same round, and one for any other falls.
    """
    drifts = [(check, alarm) for check, alarm in now.alarms if alarm.kind == "inputs_drifted"]
    falls = [(check, alarm) for check, alarm in now.alarms if alarm.kind != "inputs_drifted"]
    explained = [(check, alarm) for check, alarm in falls if drifts and check is drifts[0][0]]
    others = [raised for raised in falls if raised not in explained]
    return [*([_drift(now, drifts, explained)] if drifts else []), *([_fall(now, others)] if others else [])]


def _drift(now: Snapshot, drifts: Sequence[Raised], falls: Sequence[Raised]) -> Notice:
    text = [explain_alarm(*drifts[0])]
    if len(drifts) > 1:
        text.append(f"They have also drifted for {_whom(drifts[1:])}.")
    if falls:
        text.append(f"At the same time F1 fell, or fell behind, for {_whom(falls)}.")
    step = (
        "Find out what changed on their devices, such as a sensor, its firmware or a unit, and mend it there."
    )
    return _notice(now, text, [*drifts, *falls], step, "If the change is real and will last, train again:")


def _fall(now: Snapshot, falls: Sequence[Raised]) -> Notice:
    text = [explain_alarm(*falls[0])]
    if others := [raised for raised in falls if raised[1].subgroup != falls[0][1].subgroup]:
        text.append(f"F1 also fell, or fell behind, for {_whom(others)}.")
    step = "No drift in the inputs explains it. Check whether the way that they are labelled has changed."
    return _notice(now, text, falls, step, "If it has not, train again:")


def _notice(now: Snapshot, text: list[str], alarms: Sequence[Raised], step: str, failing_that: str) -> Notice:
    check = alarms[0][0]
    source = f"Measured on {check.model} in evaluation round {check.round}, {moment(check.time)}."
    notice = partial(
        Notice,
        " ".join([*text, source]),
        details=[explain_alarm(*raised) for raised in alarms] if len(alarms) > 1 else [],
    )
    if check.model != str(now.history.in_use):
        return notice("That model is no longer in use. Wait for a round that measures the one that is.")
    if now.epsilon:
        return notice(f"{step} The privacy budget allows no second run.")
    if now.retraining or not now.history.decision(now.run):
        return notice(f"{step} A new run has been asked for already.")
    return notice(f"{step} {failing_that}", command("retrain", now.folder))


def _whom(alarms: Sequence[Raised]) -> str:
    return some([*dict.fromkeys(_quoted(alarm.subgroup) for _, alarm in alarms)], 2)


def _quoted(subgroup: str) -> str:
    return subgroup if subgroup == "everyone" else f"“{subgroup}”"
