"""The pages in Firefox, which is driven over its own protocol, WebDriver BiDi."""

import base64
import json
import os
import shutil
import subprocess
import time

import pytest
from operations.served import at
from websockets.sync.client import connect

from wearfair.server.page import page
from wearfair.study.monitoring_rounds import ask_for_retraining

OFFLINE = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}

pytestmark = pytest.mark.skipif(
    not (shutil.which("firefox-esr") and shutil.which("pdftotext")),
    reason="it takes firefox-esr and pdftotext",
)


class Tab:
    def __init__(self, socket):
        self.socket = socket
        self.ask("session.new", capabilities={})
        self.context = self.ask("browsingContext.getTree")["contexts"][0]["context"]

    def ask(self, method, **parameters):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        reply = json.loads(self.socket.recv(60))
        assert reply["type"] == "success", reply
        return reply["result"]

    def do(self, action, **parameters):
        return self.ask(f"browsingContext.{action}", context=self.context, **parameters)

    def evaluate(self, script):
        target = {"context": self.context}
        return self.ask("script.evaluate", expression=script, target=target, awaitPromise=False)["result"][
            "value"
        ]


@pytest.fixture
def firefox(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(
        "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in OFFLINE.items())
    )
    # With this, Firefox ends rather than connect to anything but loopback.
    variables = {
        "HOME": str(profile),
        "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1",
        "MOZ_CRASHREPORTER_DISABLE": "1",
    }
    command = ["firefox-esr", "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    with subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "listening on ws://" in line)
            with connect(f"{address}/session", max_size=None, proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()


def test_the_live_page_keeps_fresh_and_a_report_prints(firefox, study, reach_an_alarm):
    reach_an_alarm()
    with page(study) as url:
        firefox.do("navigate", url=url, wait="complete")
        firefox.do("setViewport", viewport={"width": 390, "height": 800})
        selected = "getSelection().toString()"
        firefox.evaluate(f"getSelection().selectAllChildren(document.querySelector('.headline')); {selected}")
        ask_for_retraining(study, "")
        deadline = time.monotonic() + 60
        while "Run 2 has been asked for" not in firefox.evaluate("document.body.innerText"):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert firefox.evaluate(selected).startswith("Alarm: inputs have drifted")
        assert firefox.evaluate("document.documentElement.scrollWidth") <= 390

        firefox.do("navigate", url=at(url, "report.html"), wait="complete")
        headline = firefox.evaluate("document.querySelector('.headline').innerText")
        pdf = base64.b64decode(firefox.do("print", shrinkToFit=False)["data"])
    printed = " ".join(
        subprocess.check_output(["pdftotext", "-layout", "-", "-"], input=pdf).decode().split()
    )
    assert headline in printed
    for text in ("device: band", "age: > 32", "check_every = 5", "Made by wearfair"):
        assert text in printed
