import re
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import polars as pl
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from pydantic import ValidationError

from wearfair.cli.monitor import monitor
from wearfair.errors import UserError
from wearfair.events import EventLog, Note, Round
from wearfair.server.app import Trained
from wearfair.server.monitoring import hold_round
from wearfair.server.operations import operate
from wearfair.server.page import page
from wearfair.settings import Settings
from wearfair.simulation.run import simulate
from wearfair.simulation.snapshot import watch
from wearfair.study.monitoring_rounds import ask_for_retraining, read_rounds
from wearfair.study.operating import PageSettings
from wearfair.study.releases import Entry, Releases, RunModel
from wearfair.study.status import Status

sync_api = pytest.importorskip("playwright.sync_api")

RULES = Path(__file__).parents[2] / "deploy" / "prometheus" / "alerts.yml"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIRST = RunModel(run=1)
PASSWORD = "sixteen letters, or more"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


def at(url, route):
    return url.replace("?", f"{route}?")


def bare(url, route=""):
    """Without the token."""
    return url.partition("?")[0] + route


@contextmanager
def opened(browser, url):
    """The page, which must be loaded only once, ask only its own server, and raise no error."""
    tab, asked, errors = browser.new_page(), [], []
    tab.on("request", lambda request: asked.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("dialog", lambda dialog: errors.append(dialog))
    tab.goto(url)
    yield tab
    tab.close()
    assert set(asked) == {url, at(url, "live.js"), at(url, "sections")}
    assert asked.count(url) == 1
    assert not errors


def shows(tab, text):
    sync_api.expect(tab.locator("main")).to_contain_text(text, timeout=60_000)


def set_status(study, **fields):
    study.status_file.write_text(
        Status(**{"updated": time.time() + 600, "run": 1} | fields).model_dump_json()
    )


def scrape(url):
    families = text_string_to_metric_families(httpx.get(bare(url, "metrics")).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.fixture
def study(deployment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        deployment.configure(page={"port": probe.getsockname()[1]})
    return deployment.study


@pytest.fixture
def reach_an_alarm(deployment, study, trained):
    def go():
        models = Trained(trained.model, trained.baseline)
        deployment.add_run(1, *models, trained.events)
        ask_for_retraining(study, "so that it returns")
        operate(study, 1, models, deployment.federation, Settings())
        (study.run_folder(1) / "retrain").unlink()
        for first, shift in [(60, 0), (74, 0), (88, 30)]:
            new = deployment.days(first, 14).with_columns(pl.col("pulse") + shift)
            deployment.rows = pl.concat([deployment.rows, new])
            hold_round(study, 1, deployment.federation, read_rounds(study))
        set_status(study, state="monitoring", nodes_online=9, nodes_asked=9, nodes_dropped=2, sums=40)

    return go


def test_the_page_follows_a_simulation_as_it_runs(browser, rows, deployment, tmp_path, monkeypatch):
    may_pass, append, out = threading.Semaphore(0), EventLog.__call__, tmp_path / "run"

    def pause_at_some_rounds(log, event):
        append(log, event)
        if isinstance(event, Round) and event.round == 6:
            may_pass.acquire(timeout=120)

    monkeypatch.setattr(EventLog, "__call__", pause_at_some_rounds)
    config = {"training": {"rounds": 10}, "flare": {"most_clusters": 1, "adaptation_rounds": 5}}
    options = {"roles": deployment.roles, "attributes": deployment.attributes, "config": config, "out": out}
    run = threading.Thread(target=simulate, args=[rows], kwargs=options, daemon=True)
    run.start()
    while run.is_alive() and not (out / "events.jsonl").exists():
        run.join(0.05)

    command = [Path(sys.executable).with_name("wearfair"), "monitor", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with opened(browser, re.search(r"http://\S+", server.stdout.readline())[0]) as tab:
                shows(tab, "The baseline is at round 6 of 10")
                marks = tab.locator(".made").count()
                may_pass.release()
                shows(tab, "The model is at round 6 of 10 of pretraining")
                shows(tab, "stage 2 of 4")
                may_pass.release(9)
                shows(tab, "The simulation has finished.")
                assert (
                    tab.locator(".made").count()
                    == (out / "events.jsonl").read_text().count('"decision"')
                    > marks
                )
                shows(tab, "Benefit, ΔB")
                server.terminate()
                sync_api.expect(tab.locator("#lost")).to_be_visible(timeout=30_000)
                assert re.search(r"stood at \d{4}-.* UTC", tab.inner_text("#lost"))
                assert server.wait(30) == 0
        finally:
            may_pass.release(9)
            server.terminate()
    run.join()
    (out / "report.html").unlink()  # as a run that was killed a moment ago leaves its folder
    assert watch(out)().state == "silent"


def test_the_page_follows_a_study_from_waiting_to_an_alarm_and_a_rollback(
    browser, deployment, study, reach_an_alarm, trained
):
    set_status(study, state="waiting", needed={"held_out": 5}, participants={"held_out": 3})
    study.enroll(clinic := "clinic-" + "x" * 57, deployment.folder / "kit", participants=28)
    with page(study) as url, opened(browser, url) as tab:
        shows(tab, "Held-out is short by 2")
        reach_an_alarm()
        EventLog(study.events)(Note(text=(markup := "<img src=x onerror=alert(1)>")))
        for text in [
            "Inputs have drifted for everyone",
            f"wearfair retrain {study.path}",
            "On 0 of 1 node",
            clinic,
            "Run 1, release gate",
            "Released run 1's model.",
            "F1 by device",
            markup,
        ]:
            shows(tab, text)
        assert tab.locator("img").count() == 0
        assert "Fairness audit" in httpx.get(tab.evaluate("document.getElementById('report').href")).text
        for width in (1280, 390):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") == width

        wide = Round(stage="w" * 60, round=6, rounds=9, participants=30)
        EventLog(study.events)(wide)
        shows(tab, "6 of at most 9")
        tab.click("#alarms summary")
        tab.focus("#report")
        tab.evaluate("getSelection().selectAllChildren(document.querySelector('#now .notice p'))")
        tab.evaluate("document.getElementById('rounds').scrollLeft = 30")
        state = """[getSelection().toString(), document.activeElement.id,
            document.getElementById('rounds').scrollLeft, document.getElementById('alarms').open]"""
        before = tab.evaluate(state)
        assert all(before)
        EventLog(study.events)(wide.model_copy(update={"round": 7}))
        ask_for_retraining(study, "")
        shows(tab, "Run 2 has been asked for, and is waiting.")
        assert tab.evaluate(state) == before

        deployment.add_run(2, trained.model, trained.baseline)
        for name in ("report.json", "report.html"):
            shutil.copy(study.run_folder(1) / name, study.run_folder(2))
        Releases(study).decide(Entry(action="release", subject=RunModel(run=2), against=FIRST), FIRST)
        shows(tab, "How fair is run 2's model?")
        shows(tab, "run 1's model, no longer in use")
        Releases(study).rollback()
        shows(tab, "How fair is run 1's model?")
        shows(tab, "Run 2's report")


def test_metrics_and_health_follow_the_study(study, reach_an_alarm, trained):
    with page(study) as url:
        assert httpx.get(bare(url, "health")).status_code == 503
        assert httpx.get(at(url, "report.html")).status_code == 404
        assert scrape(url)["wearfair_state", "stopped"] == 1
        reach_an_alarm()
        assert httpx.get(bare(url, "health")).json() == {"healthy": True, "state": "monitoring"}
        metrics, text = scrape(url), httpx.get(bare(url, "metrics")).text
        set_status(study, state="monitoring", updated=time.time() - 60)
        assert httpx.get(bare(url, "health")).status_code == 503
    assert metrics["wearfair_alarms", "inputs_drifted"] == 1
    assert metrics[("wearfair_sums_total",)] == 40
    assert {name for name, *_ in metrics} >= set(re.findall(r"wearfair_\w+", RULES.read_text()))
    # A study's F1 is from counts under secret weights.
    assert pytest.approx(trained.audit.f1.value, abs=0.015) in [
        v for k, v in metrics.items() if {"f1", "value"} <= set(k)
    ]
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_a_real_prometheus_scrapes_a_study_and_fires_an_alert(study, reach_an_alarm, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    target = {"targets": [f"127.0.0.1:{study.settings.page.port}"]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "wearfair", "static_configs": [target]}],
    }
    (file := tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    options = [
        f"--config.file={file}",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]

    def firing():
        with suppress(httpx.HTTPError):
            alerts = httpx.get(f"http://{address}/api/v1/alerts").raise_for_status().json()["data"]["alerts"]
            return {alert["labels"]["alertname"] for alert in alerts if alert["state"] == "firing"}
        return set()

    with page(study), subprocess.Popen(["prometheus", *options], cwd=tmp_path) as prometheus:
        try:
            reach_an_alarm()
            deadline = time.monotonic() + 60
            while "WearfairInputsDrifted" not in firing():
                assert prometheus.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            prometheus.kill()


@needs_promtool
def test_each_alert_fires_when_it_should_and_no_sooner(tmp_path):
    well = {
        'up{job="wearfair"}': "1x500",
        'wearfair_alarms{kind="f1_fell"}': "0x500",
        'wearfair_alarms{kind="gap_widened"}': "0x500",
        'wearfair_alarms{kind="inputs_drifted"}': "0x500",
        'wearfair_state{state="training"}': "1x500",
        'wearfair_state{state="waiting"}': "0x500",
        "wearfair_kept_back": "0x500",
        "wearfair_problems": "0x500",
        "wearfair_nodes_online": "3x500",
        "wearfair_harmed_subgroups": "0x500",
        "wearfair_monitoring_stopped": "0x500",
        "wearfair_evaluation_interval_seconds": "3600x500",
        "wearfair_evaluation_timestamp_seconds": "0+60x500",
        "wearfair_sums_total": "0+1x500",
        "wearfair_sums_abandoned_total": "0x500",
    }
    faults = {
        "Down": ('up{job="wearfair"}', "0x500"),
        "SubgroupFell": ('wearfair_alarms{kind="f1_fell"}', "1x500"),
        "GapWidened": ('wearfair_alarms{kind="gap_widened"}', "1x500"),
        "InputsDrifted": ('wearfair_alarms{kind="inputs_drifted"}', "2x500"),
        "Waiting": ('wearfair_state{state="waiting"}', "1x500"),
        "NoNodeOnline": ("wearfair_nodes_online", "0x500"),
        "Problems": ("wearfair_problems", "1x500"),
        "ModelKeptBack": ("wearfair_kept_back", "1x500"),
        "HarmInAudit": ("wearfair_harmed_subgroups", "1x500"),
        "MonitoringBudgetSpent": ("wearfair_monitoring_stopped", "1x500"),
        "NotMeasuring": ("wearfair_evaluation_timestamp_seconds", "0x500"),
        "TrainingStalled": ("wearfair_sums_total", "7x500"),
        "SumsAbandoned": ("wearfair_sums_abandoned_total", "0+2x500"),
    }
    assert {f"Wearfair{name}" for name in faults} == set(re.findall(r"alert: (\w+)", RULES.read_text()))

    def case(series, firing):
        expected = [{"labels": f'{{alertname="Wearfair{name}"}}', "value": 1} for name in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "7h", "exp_samples": expected}],
        }

    cases = [case(well, []), *(case(well | dict([fault]), [name]) for name, fault in faults.items())]
    (file := tmp_path / "cases.yml").write_text(yaml.dump({"rule_files": [str(RULES)], "tests": cases}))
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", file], check=True)


def test_without_a_password_only_loopback_is_served(study):
    with pytest.raises(ValidationError, match="needs a password_file"):
        PageSettings(host="0.0.0.0")
    with page(study) as url:
        assert url.startswith("http://127.0.0.1:")
        assert httpx.get(bare(url, "metrics"), headers={"Host": "localhost:1"}).status_code == 200
        assert httpx.get(bare(url, "metrics"), headers={"Host": "elsewhere.example"}).status_code == 403
        assert httpx.post(url).status_code == 405


def test_by_default_all_but_health_and_metrics_need_the_token(study, deployment):
    study.enroll("ada", deployment.folder / "kit")
    with page(study) as url:
        for route in ("", "sections", "report.html", "runs/1/report.html", "?token=", "?token=é"):
            assert httpx.get(bare(url, route)).status_code == 403
        assert "ada" in httpx.get(at(url, "sections")).text
        assert "ada" not in httpx.get(bare(url, "metrics")).text + httpx.get(bare(url, "health")).text
    assert (study.path / "page.token").stat().st_mode & 0o077 == 0
    with page(study) as again:
        assert again == url
    (study.path / "page.token").write_text("")
    with page(study) as renewed:
        assert httpx.get(url).status_code == 403
        assert httpx.get(renewed).status_code == 200


def test_monitor_asks_for_the_studys_password(study, monkeypatch):
    with (study.path / "study.toml").open("a") as settings:
        settings.write('password_file = "password"\n')
    (study.path / "password").write_text(PASSWORD)
    url, answers = f"http://127.0.0.1:{study.settings.page.port}/metrics", []

    def visit():
        answers.extend(httpx.get(url, auth=auth).status_code for auth in (None, ("me", PASSWORD)))

    monkeypatch.setattr("wearfair.cli.monitor.stop_on_signals", nullcontext)
    monkeypatch.setattr(
        "wearfair.cli.monitor.threading", SimpleNamespace(Event=lambda: SimpleNamespace(wait=visit))
    )
    monitor(study.path, study.settings.page.port)
    assert answers == [401, 200]


def test_beyond_loopback_it_takes_a_password_over_tls(deployment, study, monkeypatch):
    monkeypatch.setattr(PageSettings, "on_loopback", False)
    deployment.configure(page={"port": study.settings.page.port, "password_file": "password"})
    (study.path / "password").write_text("short\n")
    with pytest.raises(UserError, match="needs 16 characters"), page(study):
        pass

    (study.path / "password").write_text(f"{PASSWORD}\n")
    with (
        page(study) as url,
        httpx.Client(base_url=url, verify=ssl.create_default_context(cafile=study.authority)) as client,
    ):
        assert url.startswith("https://")
        for route in ("", "sections", "metrics", "report.html"):
            assert client.get(route).status_code == 401
        assert client.get("metrics", auth=("me", PASSWORD[:-1])).status_code == 401
        assert client.get("metrics", headers={"Authorization": "Basic ?"}).status_code == 401
        assert client.get("metrics", auth=("me", PASSWORD)).status_code == 200
        assert client.get("health").json()["state"] == "stopped"


def test_a_taken_port_is_an_error_only_if_it_was_chosen(deployment, study):
    with socket.create_server(("127.0.0.1", taken := study.settings.page.port)):
        with pytest.raises(UserError, match="Cannot listen"), page(study):
            pass
        deployment.configure(port=taken - 1, page={})
        with page(study) as url:
            assert httpx.get(bare(url, "metrics")).status_code == 200


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="neither a simulation nor a study"):
        watch(tmp_path)
