"""The operator sees each node come, get the model and go."""

import json
import shutil
from pathlib import Path

from typer.testing import CliRunner

import wearfair.cli.status
from wearfair.server.conduct import StudyRunner
from wearfair.server.serving import serving
from wearfair.study.releases import Entry, Releases, RunModel
from wearfair.study.snapshot import of_study

MODEL = Path(__file__).parent / "stored/1/finished/study/runs/0001/model"


def status(site, *options):
    return CliRunner().invoke(wearfair.cli.app, ["status", str(site.study.path), *options]).output


def nodes(site):
    return {node.name: node for node in of_study(site.study).nodes}


def test_a_node_that_has_gone_is_named_with_its_model_even_after_a_restart(site):
    for name, participants in [("ada", 1), ("clinic", 28), ("cleo", 1)]:
        site.enroll(name, participants)
    first = RunModel(run=1)
    shutil.copytree(MODEL, first.folder(site.study))
    with serving(site.study) as fleet, (progress := StudyRunner(site.study, fleet).progress).published():
        site.join("ada")
        clinic = site.join("clinic")
        site.until(lambda: nodes(site)["ada"].online and nodes(site)["clinic"].online)
        assert nodes(site)["clinic"].model is None
        Releases(site.study).decide(Entry(action="release", subject=first, against=first), None)
        site.until(lambda: nodes(site)["ada"].model == nodes(site)["clinic"].model == first)
        clinic.cancel()
        site.until(lambda: not nodes(site)["clinic"].online)
        progress.update(awaited=[site.node("clinic")])
        site.until(lambda: nodes(site)["clinic"].awaited)
        said, left = status(site, "--nodes"), nodes(site)["clinic"].last_seen

    for fact in [
        "1 online of 3 enrolled",
        "Offline   cleo and clinic",
        "Awaited   clinic",
        "on 2 of 3 nodes",
    ]:
        assert fact in said
    assert "never" in next(line for line in said.splitlines() if line.startswith("cleo"))
    assert not any(node["online"] for node in json.loads(status(site, "--json"))["nodes"])

    before = site.study.nodes_file.stat().st_mtime_ns
    with serving(site.study):
        site.until(lambda: site.study.nodes_file.stat().st_mtime_ns > before)
    assert (nodes(site)["clinic"].last_seen, nodes(site)["clinic"].model) == (left, first)
