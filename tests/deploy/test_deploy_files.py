"""Each file in deploy/, by its own program where that is installed."""

import re
import shutil
import ssl
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

import httpx
import pytest
from flwr.app import Message, RecordDict
from packaging.requirements import Requirement

from wearfair.client.connection import credentials
from wearfair.server.serving import serving
from wearfair.study.protocol import MAX_MESSAGE
from wearfair.sums.task import HELLO

DEPLOY = Path(__file__).parents[2] / "deploy"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def accepts(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@needs("systemd-analyze")
@pytest.mark.parametrize("kind", ["server", "client"])
def test_systemd_accepts_the_unit(tmp_path, kind):
    unit = (DEPLOY / "systemd" / f"wearfair-{kind}@.service").read_text()
    installed = tmp_path / f"wearfair-{kind}@example.service"
    installed.write_text(unit.replace("/opt/wearfair/bin", str(Path(sys.executable).parent)))
    accepts("systemd-analyze", "verify", "--man=no", installed)


@needs("shellcheck")
def test_shellcheck_accepts_the_termux_scripts():
    accepts("shellcheck", "--shell=sh", *DEPLOY.glob("termux/*.sh"))


@needs("docker-compose")
def test_compose_accepts_its_file():
    accepts("docker-compose", "--file", DEPLOY / "docker" / "compose.yaml", "config", "--quiet")


def test_a_phone_asks_for_the_versions_that_the_package_and_flower_do():
    lines = (DEPLOY / "phone-requirements.txt").read_text().splitlines()
    phone = {
        wanted.name: wanted for wanted in map(Requirement, filter(lambda line: line[:1].isalpha(), lines))
    }
    package = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    asked = [wanted for wanted in map(Requirement, [*package, *requires("flwr")]) if not wanted.marker]
    assert phone.keys() <= {wanted.name for wanted in asked} - {"uv", "flwr"}
    for wanted in asked:
        if wanted.name in phone:
            limits = {limit for limit in wanted.specifier if limit.operator.startswith("<")}
            assert limits <= set(phone[wanted.name].specifier)
        if wanted.name == "flwr":
            for file in (
                "phone-requirements.txt",
                "termux/setup.sh",
                "docker/Dockerfile",
                "../docs/phones.md",
            ):
                assert Requirement(re.search(r"'(flwr.*?)'", (DEPLOY / file).read_text())[1]) == wanted
    termux = {"polars": "1.41.0", "torch": "2.11.0", "numpy": "2.4.0", "cryptography": "50.0.0"}
    assert all(version in phone[name].specifier for name, version in termux.items())


@needs("nginx")
def test_nginx_carries_a_daemon_and_refuses_the_rest(site):
    kit, inner, public = site.enroll("ada"), site.free_port(), site.study.settings.port
    front = (DEPLOY / "nginx" / "wearfair.conf").read_text()
    front = front.replace("listen 9092", f"listen 127.0.0.1:{public}").replace(":9443", f":{inner}")
    scratch = "".join(
        f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (site.folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ {scratch}\n{front.replace('/var/lib/wearfair/study', str(site.study.path))} }}"
    )
    site.start("nginx", "-p", site.folder, "-c", "nginx.conf", "-e", "stderr")
    trust = ssl.create_default_context(cafile=kit.authority)
    with (
        serving(site.study, listen=f"127.0.0.1:{inner}") as fleet,
        httpx.Client(base_url=f"https://{kit.address}", verify=trust, trust_env=False) as client,
    ):
        site.join("ada")
        [node] = site.until(fleet.get_node_ids)
        [reply] = fleet.send_and_receive([Message(RecordDict(), node, HELLO)], timeout=30)
        assert reply.content["participants"]["training"] == 1
        assert client.post("/v1/control/start-run").status_code == 404
        assert client.post("/v1/fleet/pull-messages").status_code == 401
        too_large = client.post(
            "/v1/fleet/push-object", headers=credentials(kit), content=bytes(MAX_MESSAGE + 1)
        )
        assert too_large.status_code == 413
