"""A daemon outlasts what goes wrong on its device, and the operator is told."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import wearfair.cli.status
from wearfair.client import connection
from wearfair.client.daemon import take_part
from wearfair.client.data_files import Files
from wearfair.errors import UserError
from wearfair.files import link_atomically
from wearfair.study import protocol
from wearfair.study.problems import NodeProblems
from wearfair.study.snapshot import of_study

HEADER = "participant,label,pulse,steps\n"


@pytest.fixture
def told(site, fleet):
    """Waits until these are the problems that the operator has for the node "ada"."""
    site.enroll("ada")
    node = site.node("ada")
    return lambda *codes: site.until(lambda: NodeProblems.of(site.study).nodes.get(node, set()) == set(codes))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "data_unreadable"),
        ("", "data_unreadable"),
        ("participant,label,pulse\nada-0,calm,187\n", "data_unreadable"),
        (f"{HEADER}ada-0,furious,187,1\nada-0,calm,60,1\n", "rows_skipped"),
    ],
)
def test_a_daemon_that_starts_on_a_bad_file_tells_only_a_code_and_recovers(site, told, content, problem):
    site.data("ada").unlink()
    if content is not None:
        site.data("ada").write_text(content)
    daemon = site.join("ada", every=0.1)
    told(problem)
    said = CliRunner().invoke(wearfair.cli.app, ["status", str(site.study.path)]).output
    assert f"Problem   {of_study(site.study).problems[0]}" in said
    assert "furious" not in said + site.study.audit_file.read_text()
    assert json.loads((site.folder / "ada/sent.jsonl").read_text())["codes"] == [problem]

    site.data("ada").write_text(f"{HEADER}ada-0,calm,60,1\n")
    told()
    assert not daemon.done()


def test_bad_attributes_hold_no_rows_back(site, told):
    (site.folder / "ada-attributes.csv").write_text("")
    site.join("ada")
    told("attributes_unreadable")
    assert "ada-0" in (site.folder / "ada/roles.json").read_text()


def test_only_known_codes_reach_the_operator(site, told):
    async def never(message):
        raise AssertionError

    kit = site.study.enroll("bob", site.folder / "bob")
    site.background(connection.stay_connected(kit, never, ["<b>pulse 187</b>", "rows_skipped"]))
    assert site.until(lambda: site.audited("problems"))[0]["problems"] == ["rows_skipped"]


def test_a_model_that_could_not_be_installed_is_sent_again(site, told, monkeypatch):
    monkeypatch.setattr("wearfair.server.delivery.FIRST_WAIT", 0.2)
    (obstacle := site.folder / "ada/models").touch()
    (site.folder / "first").mkdir()
    (site.folder / "first/model.json").write_text("{}")
    link_atomically(site.study.released, site.folder / "first")
    site.join("ada")
    told("model_not_installed")
    obstacle.unlink()
    told()
    assert (site.folder / "ada/model/model.json").read_text() == "{}"


def test_a_kit_on_two_phones_is_left_out_until_one_stops(site, fleet, told, monkeypatch):
    monkeypatch.setattr("wearfair.client.connection.LONGEST_WAIT", 0.3)
    monkeypatch.setattr("wearfair.server.copied_kits.ALONE_SECONDS", 2.0)
    copy = shutil.copytree(site.folder / "ada", site.folder / "copy")
    site.enroll("bob")
    for name in ("ada", "bob"):
        site.join(name)
    second = site.background(take_part(Files(copy, site.data("ada"))))
    told("kit_copied")
    site.until(lambda: fleet.get_node_ids() == [site.node("bob")])
    refusals = len(site.audited("refuse"))
    site.until(lambda: len(site.audited("refuse")) > refusals + 4)
    assert fleet.get_node_ids() == [site.node("bob")]
    second.cancel()
    told()
    site.until(lambda: len(fleet.get_node_ids()) == 2)


def test_a_daemon_of_the_first_version_is_told_to_upgrade(site, told, monkeypatch):
    def without_a_version(kit, sign=connection.credentials):
        return {name: value for name, value in sign(kit).items() if name != protocol.VERSION_HEADER}

    with monkeypatch.context() as old:
        old.setattr(connection, "credentials", without_a_version)
        with pytest.raises(UserError, match="Upgrade wearfair on this device"):
            site.join("ada").result(30)
    told("other_version")
    site.join("ada")
    told()


def test_a_newer_daemon_waits_for_the_server(site, told, monkeypatch, caplog):
    newer = {protocol.VERSION_HEADER: str(protocol.VERSION + 1)}
    monkeypatch.setattr(connection, "credentials", lambda kit, sign=connection.credentials: sign(kit) | newer)
    daemon = site.join("ada")
    site.until(lambda: caplog.text.count("The server runs an older wearfair") > 1)
    assert not daemon.done()
