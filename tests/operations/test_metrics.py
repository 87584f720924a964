import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml
from operations.served import at, bare, keep_checkpoint, scrape, set_status

from wearfair.server.page import page

RULES = Path(__file__).parents[2] / "deploy" / "prometheus" / "alerts.yml"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def test_metrics_and_health_follow_the_study(study, reach_an_alarm, trained):
    with page(study) as url:
        assert httpx.get(bare(url, "health")).status_code == 503
        assert httpx.get(at(url, "report.html")).status_code == 404
        assert scrape(url)["wearfair_state", "stopped"] == 1
        reach_an_alarm()
        keep_checkpoint(study, 1, 'device: "band"')
        assert httpx.get(bare(url, "health")).json() == {"healthy": True, "state": "monitoring"}
        metrics, text = scrape(url), httpx.get(bare(url, "metrics")).text
        set_status(study, state="monitoring", updated=time.time() - 60)
        assert httpx.get(bare(url, "health")).status_code == 503
    assert metrics["wearfair_alarms", "inputs_drifted"] == 1
    assert metrics["wearfair_checkpoint", "low", "benefit", "20", "pretraining"] == -0.01
    assert metrics["wearfair_checkpoint_worst", "20", "pretraining", 'device: "band"'] == 1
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
    (file := tmp_path / "cases.yml").write_text(
        yaml.dump({"rule_files": [str(RULES)], "evaluation_interval": "5m", "tests": cases})
    )
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", file], check=True)
