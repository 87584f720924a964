import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from probes import Labels
from programs import Program

from wearfair.client.daemon import take_part
from wearfair.client.data_files import Files
from wearfair.server.conduct import StudyRunner
from wearfair.server.serving import serving
from wearfair.study.folder import Study
from wearfair.study.schema import DeclaredAttribute, Schema
from wearfair.sums.budget import Share

PROGRAMS = Path(sys.executable).parent
SCHEMA = Schema(
    features=("pulse", "steps"),
    classes=("calm", "tense"),
    attributes={"sex": DeclaredAttribute(levels=("f", "m"))},
)


class Site:
    """A study on a free loopback port, with its kits, data and processes under one folder."""

    def __init__(self, folder):
        self.folder = folder
        self.study = Study.create(
            folder / "study", SCHEMA, host="127.0.0.1", port=self.free_port(), window_hours=1 / 3600
        )
        self._processes = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    @staticmethod
    def until(condition, seconds=15):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.02)
        return result

    def enroll(self, name, participants=1, role=None, rows=40):
        """A kit, and beside it NAME.csv and NAME-attributes.csv. Half of everyone's rows are tense."""
        kit = self.study.enroll(name, self.folder / name, participants=participants, role=role)
        random = np.random.default_rng(list(name.encode()))
        people = [f"{name}-{index}" for index in range(participants)]
        tense = np.arange(participants * rows) % 2
        pl.DataFrame(
            {
                "participant": np.repeat(people, rows),
                "label": np.array(SCHEMA.classes)[tense],
                "pulse": random.normal(60 + 25 * tense, 8),
                "steps": random.normal(100 - 20 * tense, 30),
            }
        ).write_csv(self.data(name))
        sexes = ["fm"[index % 2] for index in range(participants)]
        pl.DataFrame({"participant": people, "sex": sexes}).write_csv(self.folder / f"{name}-attributes.csv")
        return kit

    def data(self, name):
        return self.folder / f"{name}.csv"

    def background(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def join(self, name, **options):
        """A daemon inside this process."""
        attributes = self.folder / f"{name}-attributes.csv"
        return self.background(take_part(Files(self.folder / name, self.data(name), attributes), **options))

    def wearfair(self, *words, log="wearfair", **options):
        output = self.folder / f"{log}.log"
        self._processes.append(process := Program(*words, stdout=output, stderr=output, **options))
        return process

    def start(self, program, *arguments, log=None, **variables):
        """An installed program, which starts from nothing."""
        environment = (
            os.environ
            | variables
            | {
                "FLWR_HOME": str(self.folder / "flwr"),
                "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            }
        )
        with (self.folder / f"{log or program}.log").open("a") as output:
            process = subprocess.Popen(
                [program, *map(str, arguments)], stdout=output, stderr=output, env=environment
            )
        self._processes.append(process)
        return process

    def daemon(self, name, **variables):
        attributes = self.folder / f"{name}-attributes.csv"
        options = ["--data", self.data(name), "--attributes", attributes]
        return self.start("wearfair", "client", self.folder / name, *options, log=name, **variables)

    def node(self, name):
        return next(member.node for member in self.study.members() if member.name == name)

    def audited(self, action):
        entries = map(json.loads, self.study.audit_file.read_text().split("\n")[:-1])
        return [entry for entry in entries if entry["action"] == action]

    def close(self):
        async def cancel_all():
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        for process in self._processes:
            process.terminate()
        self.background(cancel_all()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        for process in self._processes:
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    yield made
    made.close()


@pytest.fixture
def fleet(site):
    """The public port, served from this process, with no run on it."""
    with serving(site.study) as served:
        yield served


@pytest.fixture
def count_classes(site, fleet):
    """Makes a secure sum of the training participants' rows in each class."""
    federation = StudyRunner(site.study, fleet).federation()
    return lambda purpose="monitoring": federation.sum(Labels(spends=Share(purpose, 0.01)).again())
