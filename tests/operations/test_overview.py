"""What the operator is told, for studies whose files are written by hand."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from wearfair.events import EventLog, Round
from wearfair.fairness.alarms import EVERYONE, Alarm, Readings, Standing, Sum
from wearfair.report.live import LivePage
from wearfair.report.live_standing import overview
from wearfair.server.metrics import Metrics
from wearfair.settings import Settings
from wearfair.study.monitoring_rounds import RECENT, MonitoringRound, ask_for_retraining, save_round
from wearfair.study.nodes import Sighting, Sightings
from wearfair.study.releases import Entry, Releases, RunModel
from wearfair.study.snapshot import of_study
from wearfair.study.status import Status

MEASURED = Standing(participants=30, f1=0.7, shift=0.0)
SUBGROUPS = dict.fromkeys(["everyone", "device: band", "device: watch", *"abcdefgh"], MEASURED)
DRIFT = Alarm(kind="inputs_drifted", subgroup="device: band", inputs={"higher": ("pulse",)})
FALL = Alarm(kind="f1_fell", subgroup="device: band")


@pytest.fixture
def study(deployment):
    study = deployment.study
    for run in (1, 2):
        RunModel(run=run).folder(study).mkdir(parents=True)
        for name in ("manifest.json", "weights.safetensors"):
            (RunModel(run=run).folder(study) / name).write_text(str(run))
        entry = Entry(action="release", subject=RunModel(run=run), against=RunModel(run=1))
        Releases(study).decide(entry, Releases(study).history().in_use)
    set_status(study)
    return study


def set_status(study, **fields):
    status = Status(**{"state": "monitoring", "updated": time.time() + 600, "run": 2} | fields)
    study.status_file.write_text(status.model_dump_json())


def add_round(study, number, **fields):
    save_round(
        study, MonitoringRound(round=number, run=2, model="run 2's model", trained=0, counted={}, **fields)
    )


def raised(study):
    [gauge] = [metric for metric in Metrics(of_study(study)).collect() if metric.name == "wearfair_alarms"]
    return {sample.labels["kind"] for sample in gauge.samples if sample.value}


def test_an_alarm_stands_until_its_own_figure_is_measured_again(study):
    add_round(study, 1, subgroups=SUBGROUPS, alarms=[DRIFT, FALL])
    for number in range(2, RECENT + 5):
        add_round(study, number)
    assert raised(study) == {"inputs_drifted", "f1_fell"}
    assert overview(of_study(study)).headline == "Alarm: inputs have drifted and F1 has fallen."
    add_round(study, 200, subgroups={"everyone": Standing(participants=30, f1=None, shift=None)})
    assert raised(study) == {"f1_fell"}
    add_round(study, 201, subgroups=SUBGROUPS)
    assert not raised(study)
    assert overview(of_study(study)).tone == "good"


def test_one_cause_is_one_notice_whose_step_follows_what_the_operator_does(study):
    falls = [Alarm(kind="f1_fell", subgroup=name) for name in "abcdefgh"]
    add_round(study, 1, subgroups=SUBGROUPS, alarms=[FALL, *falls, DRIFT])
    [notice] = overview(of_study(study)).notices
    assert notice.text.startswith("Inputs have drifted for “device: band” (30 participants). Higher: pulse.")
    assert (len(notice.details), notice.command) == (10, f"wearfair retrain {study.path}")

    ask_for_retraining(study, "")
    alarm, waiting = overview(of_study(study)).notices
    assert (alarm.command, waiting.text) == ("", "Run 3 has been asked for, and is waiting.")
    Releases(study).rollback()
    assert "no longer in use" in overview(of_study(study)).notices[0].step


def test_an_empty_fleet_is_never_green_and_those_long_gone_are_named(study, tmp_path):
    add_round(study, 1, subgroups=SUBGROUPS)
    study.enroll("clinic", tmp_path / "kit", participants=28)
    gone = Sighting(seen=datetime.now(UTC) - timedelta(days=2))
    study.nodes_file.write_text(Sightings(nodes={study.members()[0].node: gone}).model_dump_json())
    found = overview(of_study(study))
    assert found.tone == "neutral"
    assert [notice.text for notice in found.notices[1:]] == [
        "No node is online.",
        "Away for more than 24 hours: clinic, with 28 participants.",
    ]


@pytest.mark.parametrize(
    ("fields", "headline", "command"),
    [
        ({"updated": 1}, "The server is not running.", "server"),
        ({"state": "failed", "problem": "The disk is full."}, "The run has failed.", "server"),
        ({"state": "waiting", "needed": {"held_out": 5}}, "Waiting for participants.", "--role held_out"),
        ({"state": "training"}, "Training run 2, stage 1 of 4: scaling the inputs.", ""),
        ({"run": 3}, "Checking run 3's model before its release.", ""),
        ({}, "No new rows have been measured yet.", ""),
    ],
)
def test_every_state_has_a_next_step(study, fields, headline, command):
    set_status(study, **fields)
    found = overview(of_study(study))
    assert found.headline == headline
    assert found.notices[0].step
    assert command in found.notices[0].command


def test_a_run_that_waits_for_an_absent_node_names_it(study, tmp_path):
    study.enroll("clinic", tmp_path / "kit")
    set_status(study, state="training", awaited=[study.members()[0].node])
    notice = overview(of_study(study)).notices[0]
    assert notice.text.endswith("It waits for clinic.")
    assert notice.command.endswith("--nodes")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"privacy": {"epsilon": 1}}, "Under differential privacy, checkpoints are not scored"),
        ({"strategy": "fedavg"}, "This run trains only the baseline"),
        ({}, "That takes an attribute with two subgroups"),
    ],
)
def test_the_page_says_why_it_has_no_fairness_by_round(study, settings, reason):
    study.training_file.write_text(Settings.of(settings).toml())
    EventLog(study.events)(Round(stage="training", round=1, rounds=1, participants=30))
    assert reason in LivePage("").render(of_study(study), "live_sections.html")


@pytest.mark.parametrize("noise", [0.5, 200])
def test_figures_that_noise_drowns_are_withheld(noise):
    values = np.array([[85, 0, 0]] * 7 + [[30, 42, 42]] * 2, float)
    for seed in range(20):
        noisy = values + np.random.default_rng(seed).normal(0, noise, values.shape)
        [standing] = Readings({EVERYONE: Sum(noisy, np.full(9, noise**2))}, "abc").standings().values()
        if noise < 1:
            assert (standing.participants, standing.f1) == pytest.approx((85, 30 / 42), rel=0.06)
        else:
            assert standing == Standing(participants=None, f1=None, shift=None, noisy=True)


def test_a_noisy_round_is_not_called_quiet(study):
    study.training_file.write_text(Settings().but(privacy={"epsilon": 1}).toml())
    add_round(study, 1, subgroups={"everyone": Standing(participants=372, f1=1.0, shift=0.1)})
    now = of_study(study)
    assert (overview(now).tone, overview(now).headline) == (
        "neutral",
        "Evaluation round 1 is too noisy to tell.",
    )
    assert ">372<" not in (html := LivePage("").render(now, "live_sections.html"))
    assert html.count(">too noisy to tell<") == 3
