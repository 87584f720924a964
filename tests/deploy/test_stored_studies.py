"""What an earlier version saved still opens. `stored/` has a folder for each format version, never edited.

No private key is stored, so each test gives the study new certificates and the kit a new key.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from starlette.testclient import TestClient

import wearfair
from wearfair.events import Round, read_events
from wearfair.server.page import page_app
from wearfair.server.page_access import Token
from wearfair.study.certificates import make_certificates, make_node_key
from wearfair.study.folder import Study
from wearfair.study.kit import Kit
from wearfair.study.monitoring_rounds import read_rounds
from wearfair.study.snapshot import of_study

pytestmark = pytest.mark.parametrize(
    "stored", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name
)


def restore(stored, site):
    """A copy that can be served, on the site's port."""
    folder = shutil.copytree(stored, site.folder / "restored", symlinks=True)
    study, certificates, key = Study(folder / "study"), make_certificates("127.0.0.1"), make_node_key()
    [old] = study.members()
    new = old.model_copy(update={"key": key.public})
    changes = {
        "study/register.json": (json.dumps(old.key), json.dumps(new.key)),
        "study/privacy.json": (old.node, new.node),
        "study/study.toml": (study.settings.port, site.study.settings.port),
        "kit/kit.json": (study.settings.port, site.study.settings.port),
    }
    for name, (before, after) in changes.items():
        (folder / name).write_text((folder / name).read_text().replace(str(before), str(after)))
    study.authority.write_bytes(certificates.authority)
    study.certificate.write_bytes(certificates.server)
    study.certificate_key.write_bytes(certificates.server_key)
    (folder / "kit/ca.crt").write_bytes(certificates.authority)
    (folder / "kit/node.key").write_bytes(key.private)
    return Study(folder / "study")


def serve(study, site):
    folder = study.path.parent
    site.wearfair("server", study.path)
    files = "--data", folder / "rows.csv", "--attributes", folder / "people.csv"
    site.wearfair("client", folder / "kit", *files)


def test_a_finished_study_opens_whole(stored):
    study = Study(stored / "finished/study")
    now = of_study(study)
    assert [entry.action for entry in now.history.entries] == ["release"]
    assert now.audit.f1.value == json.loads(now.reports[1].with_suffix(".json").read_text())["f1"]["value"]
    assert now.measured.subgroups["everyone"].participants == 30
    assert {event.stage for event in now.events if isinstance(event, Round)} >= {"training", "pretraining"}
    client = TestClient(page_app(lambda: now, token := Token()), "http://localhost")
    assert [client.get(path + token.query).status_code for path in ("/", "/metrics", "/report.html")] == [
        200
    ] * 3


@pytest.mark.parametrize("holder", ["study", "kit"])
def test_its_model_predicts_as_it_did(stored, holder):
    then = pl.read_csv(stored / "finished/predicted.csv")
    now = wearfair.load(stored / "finished" / holder).predict(stored / "finished/rows.csv").head(len(then))
    assert now["prediction"].equals(then["prediction"])
    assert now["p_low_mood"].to_numpy() == pytest.approx(then["p_low_mood"].to_numpy(), abs=1e-4)


def test_a_finished_study_goes_on_monitoring_with_its_kit(stored, site):
    study = restore(stored / "finished", site)
    rows, kit = study.path.parent / "rows.csv", Kit(study.path.parent / "kit")
    old, roles, known = pl.read_csv(rows), kit.roles([]), len(read_rounds(study))
    pl.concat([old, old.with_columns(pl.col("time") + 100)]).write_csv(rows)
    serve(study, site)
    [latest] = site.until(lambda: read_rounds(study)[known : known + 1], 90)
    assert (latest.model, latest.subgroups["everyone"].participants) == ("run 1's model", 30)
    assert kit.roles([]) == roles
    assert study.latest_run == 1


def test_a_study_stopped_in_mid_run_finishes_within_its_budget(stored, site):
    study = restore(stored / "stopped", site)
    before = of_study(study)
    assert before.progress[None].stage == "pretraining"
    assert 0 < before.epsilon_spent < before.epsilon
    serve(study, site)
    site.until((study.path.parent / "kit/model").exists, 120)
    assert before.epsilon_spent < of_study(study).epsilon_spent <= before.epsilon
    rounds = [(event.stage, event.round) for event in read_events(study.events) if isinstance(event, Round)]
    assert len(rounds) == len(set(rounds))
    assert ("pretraining", 8) in rounds
