"""One run, of real processes, to which everything happens."""

import asyncio
import os
from contextlib import closing, suppress
from pathlib import Path

from wearfair.events import Round, read_events
from wearfair.model.model import Model
from wearfair.settings import Settings

SHORT = Settings().but(
    network={"encoder": (8, 4), "members": 1},
    training={"rounds": 12, "server_rate": 0.1},
    flare={"adaptation_rounds": 12},
)


NOT_ON_A_PHONE = (
    *("umap", "sklearn", "ray", "scipy", "numba", "matplotlib", "pandas", "dp_accounting", "joblib"),
    *("uv", "fastapi", "starlette", "uvicorn", "sqlalchemy", "alembic", "requests", "yaml", "pathspec"),
)


class Cable:
    """A loopback relay between a daemon and the server. Cut, it swallows everything and closes nothing."""

    def __init__(self, site, kit):
        self.whole = True
        self._port = site.study.settings.port
        relay = site.background(asyncio.start_server(self._connect, "127.0.0.1", 0)).result()
        site.background(relay.serve_forever())  # and closes with the site
        card = kit.card.model_copy(update={"address": f"127.0.0.1:{relay.sockets[0].getsockname()[1]}"})
        (kit.path / "kit.json").write_text(card.model_dump_json())
        self._ends = []

    def mend(self, site):
        """As when a phone finds another network: its old connections are gone."""

        async def reset():
            self.whole = True
            for end in self._ends:
                end.transport.abort()

        site.background(reset()).result()

    async def _connect(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError), closing(writer):
            inward, outward = await asyncio.open_connection("127.0.0.1", self._port)
            self._ends.append(writer)
            with closing(outward):
                await asyncio.gather(self._carry(reader, outward), self._carry(inward, writer))

    async def _carry(self, reader, writer):
        while data := await reader.read(2**16):
            if self.whole:
                writer.write(data)
        writer.close()


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def test_a_run_outlives_dead_servers_dead_daemons_and_a_cut_network(site, monkeypatch):
    study = site.study
    study.training_file.write_text(SHORT.toml())
    settings = study.path / "study.toml"
    settings.write_text(settings.read_text().replace("deadline = 60.0", "deadline = 5.0"))
    monkeypatch.setattr("wearfair.client.connection.LONGEST_WAIT", 0.5)

    # The phone's process cannot import what a phone does not install.
    absent = site.folder / "absent"
    absent.mkdir()
    for module in NOT_ON_A_PHONE:
        (absent / f"{module}.py").write_text(f"raise ModuleNotFoundError({module!r})")

    path = os.pathsep.join([str(absent), *filter(None, [os.environ.get("PYTHONPATH")])])

    phone = site.enroll("phone", 1, "training")
    cable = Cable(site, site.enroll("remote", 5, "training"))
    for name, role in (("clinic", "training"), ("validators", "validation"), ("judges", "held_out")):
        site.enroll(name, 12, role)
    for name in ("remote", "clinic", "validators"):
        site.join(name)
    server = site.wearfair("server", study.path)
    daemon = site.daemon("phone", PYTHONPATH=path)

    site.until(lambda: study.status().short == {"held_out": 10} and study.status().nodes_online == 4, 120)
    assert study.status().state == "waiting"
    assert not site.audited("sum")
    site.join("judges")

    def rounds():
        events = read_events(study.events) if study.events.exists() else []
        return [event for event in events if isinstance(event, Round)]

    def reach(stage, number=1):
        site.until(lambda: any(e.stage == stage and e.round >= number for e in rounds()), 180)

    reach("training", 2)
    cable.whole = False
    daemon.kill()
    daemon = site.daemon("phone", PYTHONPATH=path)
    site.until(lambda: any(event.participants <= 13 for event in rounds()), 60)
    cable.mend(site)

    for stage in ("pretraining", "clustering", "adaptation"):
        reach(stage)
        server.kill()
        server.wait()
        assert rounds()[-1].stage == stage
        server = site.wearfair("server", study.path)

    site.until(phone.model.exists, 180)
    assert (server.poll(), daemon.poll()) == (None, None)
    assert peak_megabytes(daemon) < 375

    # Each kill cost at most the sum in flight, and no round was run or reported twice.
    assert len(site.audited("resume")) == 3
    trained = site.audited("trained")[0]["time"]
    updates = [e["digest"] for e in site.audited("sum") if e["task"] == "train" and e["time"] <= trained]
    assert len(updates) - len(set(updates)) <= 3
    seen = [(event.stage, event.round) for event in rounds()]
    assert len(seen) == len(set(seen))
    assert [number for stage, number in seen if stage == "pretraining"] == list(range(1, 13))
    assert rounds()[-1].participants >= 17  # the node behind the cable is back

    server.terminate()
    assert server.wait(20) == 0
    assert study.status().state == "stopped"
    offline = Model.load(phone.path).predict(site.data("phone"))
    assert (offline["prediction"] == offline["label"]).mean() > 0.8
