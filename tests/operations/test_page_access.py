import socket
import ssl
from contextlib import nullcontext
from types import SimpleNamespace

import httpx
import pytest
from operations.served import at, bare
from pydantic import ValidationError

from wearfair.cli.monitor import monitor
from wearfair.errors import UserError
from wearfair.server.page import page
from wearfair.study.operating import PageSettings

PASSWORD = "sixteen letters, or more"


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
