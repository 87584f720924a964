import json
import socket
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from operations.served import set_status

from wearfair.client.node import Node
from wearfair.data.samples import read_samples
from wearfair.events import EventLog
from wearfair.model.model import Model, timelines
from wearfair.model.router import Router
from wearfair.server.app import Trained
from wearfair.server.monitoring import hold_round
from wearfair.server.operations import operate
from wearfair.settings import Settings
from wearfair.simulation.grid import LocalGrid
from wearfair.simulation.run import simulate
from wearfair.study.folder import Study
from wearfair.study.monitoring_rounds import ask_for_retraining, read_rounds
from wearfair.study.schema import DeclaredAttribute, Schema
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.ledger import Ledger

PEOPLE = [f"p{number:02}" for number in range(90)]
ROLES = {name: ("training", "validation", "held_out")[number % 3] for number, name in enumerate(PEOPLE)}
ATTRIBUTES = pl.DataFrame(
    {
        "participant": PEOPLE,
        "Device": ["band" if number % 5 < 2 else "watch" for number in range(90)],
        "age": [20.0 + number % 7 * 5 for number in range(90)],
    }
)
SCHEMA = Schema(
    features=("pulse", "steps", "sleep"),
    classes=("calm", "tense"),
    attributes={"device": DeclaredAttribute(levels=("band", "watch")), "age": DeclaredAttribute(edges=(32,))},
)


def days(first, count, seed=0):
    """Each participant's rows from the day `first` on. Band wearers' sleep is often missing."""
    random, size = np.random.default_rng([first, seed]), 90 * count
    tense, band = random.random(size) < 0.4, (ATTRIBUTES["Device"] == "band").to_numpy().repeat(count)
    level = np.random.default_rng(0).normal(60, 3, 90).repeat(count)
    return pl.DataFrame(
        {
            "participant": np.repeat(PEOPLE, count),
            "label": np.array(SCHEMA.classes)[1 * tense],
            "time": np.tile(np.arange(first, first + count), 90),
            "pulse": random.normal(level + 20 * tense, 8),
            "steps": random.lognormal(8 - 0.3 * tense, 0.5),
            "sleep": np.where(random.random(size) < 0.05 + 0.5 * band, np.nan, random.normal(420, 40, size)),
        }
    ).fill_nan(None)


@pytest.fixture(scope="session")
def rows():
    return days(0, 60)


@pytest.fixture(scope="session")
def trained(rows):
    short = {"training": {"rounds": 15}, "flare": {"most_clusters": 1, "adaptation_rounds": 0}}
    return simulate(rows, roles=ROLES, config=short)


@pytest.fixture(scope="session")
def clustered(trained, rows):
    """A model with a router, made without the wait for UMAP. Each cluster is one predicted class."""
    whole = trained.model.pretrained
    trunk = replace(whole.trunk, pretrained=whole.heads[0], frozen=1)
    inputs = torch.cat([piece for _, piece in trunk.inputs.encode(timelines(read_samples(rows)))])
    footing = trunk.output(inputs)
    descriptors = footing.descriptors.double()
    centre, spread = descriptors.mean(0), descriptors.std(0) + 1e-6
    router = Router(
        centre, spread, ((descriptors - centre) / spread)[::40], footing.logits.mean(1).argmax(1)[::40]
    )
    heads = whole.heads[:, :, -trunk.head.size :].repeat(2, 1, 1)
    heads[1] *= 1.2
    return Model(whole.manifest, replace(trunk, router=router), heads)


class Deployment:
    """A study whose nodes live in this process. Each holds every `nodes`-th participant."""

    days = staticmethod(days)
    roles = ROLES

    def __init__(self, folder, rows):
        self.folder, self.rows, self.attributes, self.nodes = folder, rows, ATTRIBUTES, 1
        self.study = Study.create(folder / "study", SCHEMA, host="127.0.0.1", port=1)
        self.ledger, self.offline, self.mods = Ledger(), set(), []

    def configure(self, **tables):
        self.study.settings = self.study.settings.model_validate(self.study.settings.model_dump() | tables)

    def add_run(self, run, model, baseline, events=()):
        folder = self.study.run_folder(run)
        model.save(folder / "model")
        baseline.save(folder / "baseline")
        (folder / "events.jsonl").touch()
        for event in events:
            EventLog(folder / "events.jsonl")(event)

    def federation(self, journal=None):
        samples = read_samples(self.rows, features=SCHEMA.features, classes=SCHEMA.classes)
        nodes = []
        for node in range(self.nodes):
            (self.folder / f"node-{node}").mkdir(exist_ok=True)
            own = samples.select(set(PEOPLE[node :: self.nodes]) - self.offline)
            nodes.append(Node(own, ROLES, self.attributes, folder=self.folder / f"node-{node}", secret=b""))
        return Federation(LocalGrid(nodes, self.mods), Rules(seed=0), journal=journal, ledger=self.ledger)

    def audited(self, action):
        entries = map(json.loads, self.study.audit_file.read_text().splitlines())
        return [entry for entry in entries if entry["action"] == action]


@pytest.fixture
def deployment(tmp_path, rows):
    return Deployment(tmp_path, rows)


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
