import threading

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter
from sklearn.metrics import f1_score

from wearfair.errors import UserError
from wearfair.fairness import drift
from wearfair.fairness.alarms import EVERYONE, Key, Readings, Sum
from wearfair.fairness.drift import Series, Spans
from wearfair.report.live_alarms import explain_alarm
from wearfair.server.monitoring import hold_round, monitor
from wearfair.server.operations import release
from wearfair.settings import Settings
from wearfair.study.monitoring_rounds import ask_for_retraining, read_rounds, retraining_asked
from wearfair.sums.budget import Budget
from wearfair.sums.federation import NoSum
from wearfair.sums.ledger import Ledger

BAND = pl.col("participant").str.slice(1).cast(int) % 5 < 2


@pytest.fixture
def week(deployment, trained):
    """Adds 14 rows for everyone, changed by some expressions, and holds an evaluation round."""

    def hold(*changes, days=14):
        new = deployment.days(deployment.rows["time"].max() + 1, days).with_columns(*changes)
        deployment.rows = pl.concat([deployment.rows, new])
        return hold_round(deployment.study, 1, deployment.federation, read_rounds(deployment.study))

    deployment.add_run(1, trained.model, trained.baseline)
    release(deployment.study, 1, trained.model, deployment.federation)
    hold(days=0)
    return hold


def for_band(column, value):
    return pl.when(BAND).then(value).otherwise(column).alias(column)


def test_quiet_rounds_score_the_new_rows_and_raise_nothing(deployment, week, trained):
    assert not week().alarms
    check = week()
    new = trained.model.predict(deployment.rows).filter(pl.col("time").cast(int) >= 74, BAND)
    assert not check.alarms
    assert check.subgroups["device: band"].participants == pytest.approx(36, abs=5)
    assert check.subgroups["device: band"].f1 == pytest.approx(
        f1_score(new["label"], new["prediction"], average="macro"), abs=0.01
    )


def test_a_sensor_shift_in_one_subgroup_raises_every_alarm(deployment, week):
    week()
    check = week(for_band("pulse", pl.col("pulse") + 30))
    alarms = {alarm.kind: alarm for alarm in reversed(check.alarms)}
    assert {alarm.subgroup for alarm in alarms.values()} == {"device: band"}
    assert alarms["inputs_drifted"].inputs == {"higher": ("pulse",)}
    assert alarms["gap_widened"].ahead == "device: watch"
    assert "F1 has fallen for “device: band” (" in deployment.audited("alarm")[0]["text"]
    assert not retraining_asked(deployment.study, 1)


def test_a_dead_sensor_is_noticed_without_labels(week):
    check = week(for_band("steps", None), pl.lit(None, pl.String).alias("label"))
    people = check.subgroups["device: band"].participants
    assert [explain_alarm(check, alarm) for alarm in check.alarms] == [
        f"Inputs have drifted for “device: band” ({people} participants). Missing more often: steps."
    ]


def test_only_a_new_alarm_starts_retraining(deployment, week):
    deployment.configure(monitoring={"retrain": True})
    assert week(pl.col("sleep") - 100).alarms
    assert retraining_asked(deployment.study, 1)
    assert week(pl.col("sleep") - 100).alarms
    assert len(deployment.audited("retrain")) == 1


def test_rows_wait_while_too_few_participants_have_any(deployment, week):
    first = deployment.days(60, 14)
    deployment.rows = pl.concat([deployment.rows, first.filter(pl.col("participant") < "p12")])
    assert not week(days=0).subgroups
    deployment.rows = pl.concat([deployment.rows, first.filter(pl.col("participant") >= "p12")])
    assert week(days=0).subgroups["everyone"].participants == 90
    assert not week(days=0).subgroups


@pytest.mark.parametrize("timed", [True, False])
def test_new_rows_are_found_after_old_ones_are_dropped(deployment, week, trained, timed):
    rows, dropped = pl.concat([deployment.rows, deployment.days(60, 20)]), [] if timed else ["time"]
    for first, last in [(0, 66), (0, 70), (30, 80)]:
        deployment.rows = rows.filter(pl.col("time").is_between(first, last - 1)).drop(dropped)
        check = hold_round(deployment.study, 1, deployment.federation, read_rounds(deployment.study))
    new = trained.model.predict(rows.filter(pl.col("time") >= 30)).filter(pl.col("time").cast(int) >= 70)
    assert check.subgroups["everyone"].f1 == pytest.approx(
        f1_score(new["label"], new["prediction"], average="macro"), abs=0.01
    )


def test_labels_that_come_a_round_late_are_scored(deployment, week):
    labelled = pl.concat([deployment.rows, deployment.days(60, 14)])
    assert week(pl.lit(None, pl.String).alias("label")).subgroups["everyone"].f1 is None
    deployment.rows = labelled
    assert week(days=0).subgroups["everyone"].f1 > 0.7


def test_a_role_that_is_away_is_left_out_and_all_away_is_no_round(deployment, week):
    deployment.offline = {name for name, role in deployment.roles.items() if role == "training"}
    check = week()
    assert check.subgroups["everyone"].participants == 60
    assert check.notes == ["Too few training participants answered."]
    deployment.offline = set(deployment.roles)
    with pytest.raises(NoSum):
        week()
    assert len(read_rounds(deployment.study)) == 2


def test_monitoring_stops_when_its_budget_is_spent(deployment, week):
    deployment.ledger = Ledger(budget=Budget(epsilon=1000, delta=1e-5, monitoring=0.5))
    deployment.configure(monitoring={"planned_rounds": 1})
    checks = [week()]
    while not checks[-1].last:
        checks.append(week())
    assert checks[0].subgroups["everyone"].participants == pytest.approx(90, abs=25)
    assert not any(check.alarms for check in checks)
    assert "Monitoring has stopped" in checks[-1].notes[-1]
    deployment.study.training_file.write_text(Settings().but(privacy={"epsilon": 8}).toml())
    with pytest.raises(UserError, match="cannot train again"):
        ask_for_retraining(deployment.study, "")


def test_rounds_come_on_schedule_until_retraining_is_asked_for(deployment, week):
    deployment.configure(monitoring={"every_hours": 1e-5})
    watcher = threading.Thread(target=monitor, args=(deployment.study, 1, deployment.federation), daemon=True)
    watcher.start()
    while len(read_rounds(deployment.study)) < 3 and watcher.is_alive():
        watcher.join(0.05)
    assert ask_for_retraining(deployment.study, "asked") == 2
    watcher.join(30)
    assert not watcher.is_alive()
    assert [check.round for check in read_rounds(deployment.study)][:3] == [0, 1, 2]


def test_a_shift_is_a_rank_among_ones_own_stretches():
    values = np.array([[1, 1, 5, 5, 3, 3, 9, 9, 10, 10]], float).T
    series = Series.of_inputs(values)
    above_all, no_past = series.shifts(Spans(np.array([0, 8]), np.array([8, 8]), np.array([10, 10])))
    assert above_all == pytest.approx(
        [(1 + drift.BEYOND * (10 - 9) / (9 - 1)) / np.sqrt((1 + 2 / 4) / 3), 0], abs=1e-4
    )
    assert np.isnan(no_past).all()


def test_skewed_sticky_features_and_rare_classes_stay_quiet():
    """Where a t-test on changes in the mean raises alarm after alarm."""
    random, people, length = np.random.default_rng(0), 40, 40 + 100 * 5
    starts, noisy = np.arange(people) * length, 0
    for _ in range(4):
        walk = lfilter([1], [1, -0.95], random.normal(size=(people * length, 3)), axis=0)
        values = np.stack(
            [np.exp(walk[:, 0]), walk[:, 1] > 5, np.where(walk[:, 2] > 2, np.nan, walk[:, 2])], 1
        )
        label, prediction = 1 * (walk[:, 0] > 5), 1 * (walk[:, 0] + walk[:, 1] / 2 > 5)
        inputs, outcomes = Series.of_inputs(values), Series.of_outcomes(label, prediction, 2)
        for new in range(40, length, 5):
            spans = Spans(starts, starts + new, starts + new + 5)
            answers = np.nan_to_num(drift.answer(inputs, spans, outcomes, spans))
            members = {EVERYONE: answers, Key("site", "a"): answers[:6], Key("site", "b"): answers[6:]}
            sums = {key: Sum(own.sum(0), np.zeros(own.shape[1])) for key, own in members.items()}
            noisy += bool(Readings(sums, "abc").alarms(0.001, 0, {}))
    assert noisy <= 1
