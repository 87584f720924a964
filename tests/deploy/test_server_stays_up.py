"""One real server, through a full disk, damaged files and bad edits."""

import re
import resource
import time

import httpx
import pytest
from typer.testing import CliRunner

import wearfair.cli.retrain
from wearfair.errors import UserError
from wearfair.settings import Settings
from wearfair.study.monitoring_rounds import ask_for_retraining, read_rounds
from wearfair.study.snapshot import of_study

SHORT = Settings().but(strategy="fedavg", network={"encoder": (8, 4), "members": 1}, training={"rounds": 40})


def test_a_server_outlives_a_full_disk_a_cut_journal_and_bad_settings(site, monkeypatch):
    monkeypatch.setattr("wearfair.client.connection.LONGEST_WAIT", 0.5)
    study, log = site.study, site.folder / "wearfair.log"
    study.training_file.write_text(SHORT.toml())
    for role in ("training", "validation", "held_out"):
        site.enroll(role, 6, role)
        site.join(role)

    def get(route):
        url = re.findall(r"page is at (\S+)", log.read_text())[-1]
        return httpx.get(url.replace("?", f"{route}?"), timeout=60)

    def journal():
        return sorted(study.run_folder(1).glob("journal/*.safetensors"), key=lambda f: f.stat().st_mtime_ns)

    server = site.wearfair("server", study.path)
    site.until(lambda: len(journal()) > 3, 120)
    usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    time.sleep(2)  # in which every write fails
    assert server.poll() is None
    saved, freed = len(journal()), time.time()
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)
    site.until(lambda: len(journal()) > saved and study.status().updated > freed, 60)
    assert "too large" in site.audited("fail")[0]["reason"]

    server.kill()
    server.wait()
    assert not site.audited("trained")
    journal()[-2].write_bytes(journal()[-2].read_bytes()[:50])
    study.training_file.write_text("strategy = ")
    server = site.wearfair("server", study.path)
    site.until(lambda: read_rounds(study), 120)
    assert [get(route).status_code for route in ("health", "", "metrics")] == [200] * 3
    assert "training.toml is not valid TOML" in of_study(study).problems[0]

    study.training_file.write_text(SHORT.but(strategy="fedvag").toml())
    with pytest.raises(UserError, match="no strategy 'fedvag'"):
        CliRunner().invoke(wearfair.cli.app, ["retrain", str(study.path)], catch_exceptions=False)
    ask_for_retraining(study, "An alarm asked for it.")
    site.until(lambda: study.status().run == 2 and "fedvag" in study.status().settings_problem)
    assert get("health").status_code == 200
    study.training_file.write_text(SHORT.toml())
    site.until(lambda: study.status().state == "training" and not study.status().settings_problem, 60)

    (study.run_folder(1) / "report.json").write_text("{")
    assert [get(route).status_code for route in ("health", "")] == [200] * 2
    assert "Traceback" not in log.read_text()
