"""The page on one host and its reader on another, as two network namespaces joined by a cable."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from wearfair.study.folder import Study

PASSWORD = "sixteen letters, or more"
SERVE = """
import pathlib, sys
from wearfair.server.page import page
from wearfair.study.folder import Study
with page(Study(pathlib.Path(sys.argv[1]))) as url:
    print(url, flush=True)
    sys.stdin.read()
"""
READ = """
import ssl, sys, httpx
url, authority, password = sys.argv[1:]
trusted = ssl.create_default_context(cafile=authority)
with httpx.Client(base_url=url, verify=trusted, trust_env=False) as client:
    print(*(client.get(route).status_code for route in ("", "metrics", "health")))
    print(client.get("", auth=("me", password), timeout=60).text)
"""


@pytest.fixture
def hosts():
    """For each of 192.0.2.1 and 192.0.2.2, the words that run a program there."""
    names = [f"wearfair-{os.getpid()}-{number}" for number in (1, 2)]

    def ip(line, check=True):
        return subprocess.run(["ip", *line.split()], check=check).returncode

    with ExitStack() as stack:
        for name in names:
            if not shutil.which("ip") or ip(f"netns add {name}", check=False):
                pytest.skip("it takes iproute2 and the right to make a network namespace")
            stack.callback(ip, f"netns delete {name}")
        if ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}", check=False):
            pytest.skip("this kernel cannot join network namespaces")
        for number, name in enumerate(names, start=1):
            ip(f"-n {name} address add 192.0.2.{number}/24 dev cable")
            ip(f"-n {name} link set cable up")
        yield [["ip", "netns", "exec", name, sys.executable, "-c"] for name in names]


def test_another_host_reads_the_page_over_tls_with_its_password(hosts, deployment, tmp_path):
    settings = {"host": "0.0.0.0", "port": 9444, "password_file": "password"}
    study = Study.create(
        tmp_path / "far", deployment.study.schema, host="192.0.2.1", port=9443, page=settings
    )
    (study.path / "password").write_text(PASSWORD)
    study.enroll("ada", tmp_path / "ada")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*hosts[0], SERVE, study.path], **pipes) as server:
        url = server.stdout.readline().strip()
        assert url == "https://192.0.2.1:9444/"
        said = subprocess.check_output([*hosts[1], READ, url, study.authority, PASSWORD], text=True)
    assert said.startswith("401 401 503\n")
    assert "</i>ada</th>" in said
