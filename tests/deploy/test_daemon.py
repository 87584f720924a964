import json
import shutil
import stat

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from probes import Labels

from wearfair.client.data_files import DataFiles, Files
from wearfair.data.prepare import prepare
from wearfair.errors import UserError
from wearfair.files import link_atomically
from wearfair.study.folder import Study
from wearfair.study.protocol import RELEASE
from wearfair.study.schema import draft_schema
from wearfair.sums.federation import NoSum
from wearfair.sums.task import HELLO, SUM, Request


@pytest.fixture
def clinics(site, fleet):
    """Two nodes of five training participants, who each have 20 rows in each class."""
    daemons = {}
    for name in ("north", "south"):
        site.enroll(name, 5, "training")
        daemons[name] = site.join(name, every=0.1)
    site.until(lambda: len(fleet.get_node_ids()) == 2)
    return daemons


def sent(site, name):
    return [json.loads(line) for line in (site.folder / name / "sent.jsonl").read_text().splitlines()]


def test_new_rows_are_picked_up_and_a_spoilt_file_loses_nothing(site, clinics, count_classes):
    assert count_classes().values.tolist() == [200, 200]
    with site.data("north").open("a") as rows:
        rows.write("north-0,tense,90,80\n")
    assert count_classes().values.tolist() == [200, 201]
    with site.data("north").open("a") as rows:
        rows.write("north-0,no such class,90,80\nnorth-0,tense,90,80\nnorth-0,tense,90,8")
    site.until(lambda: len(site.audited("problems")) == 1)  # it has dialled again to say so
    assert count_classes().values.tolist() == [200, 202]
    site.data("north").unlink()
    site.until(lambda: len(site.audited("problems")) == 2)
    assert count_classes().values.tolist() == [200, 202]


def test_new_rows_wait_for_the_end_of_training(site, clinics, count_classes):
    assert count_classes("scaling").values.tolist() == [200, 200]
    with site.data("north").open("a") as rows:
        rows.write("north-0,tense,90,80\n")
    assert count_classes("scaling").values.tolist() == [200, 200]
    assert count_classes("monitoring").values.tolist() == [200, 201]


def test_a_rollback_during_training_lets_no_new_row_in(site, fleet, clinics, count_classes):
    assert count_classes("scaling").values.tolist() == [200, 200]
    with site.data("north").open("a") as rows:
        rows.write("north-0,tense,90,80\n")
    model = RecordDict({"files": ConfigRecord({"model.json": b"{}"})})
    for message in (
        Message(model, site.node("north"), RELEASE),
        Message(RecordDict(), site.node("north"), HELLO),
    ):
        [reply] = fleet.send_and_receive([message], timeout=30)
        assert reply.has_content()
    assert count_classes("scaling").values.tolist() == [200, 200]


def test_a_node_that_joins_late_is_counted(site, clinics, count_classes):
    assert count_classes().participants == 10
    site.enroll("west", 5, "training")
    site.join("west")
    site.until(lambda: count_classes().participants == 15)


def test_a_message_of_an_unknown_type_does_not_end_the_daemon(site, fleet, clinics, count_classes):
    [reply] = fleet.send_and_receive([Message(RecordDict(), site.node("north"), "query.shell")], timeout=30)
    assert reply.has_error()
    assert count_classes().participants == 10


def test_the_owner_s_log_lists_all_that_was_sent(site, clinics, count_classes):
    count_classes()
    entries = sent(site, "north")
    assert [entry["sent"] for entry in entries] == [
        "participants in each role",
        "masked answer",
        "sum of others' masks",
    ]
    assert (entries[1]["task"], entries[1]["figures"]) == ("labels", 2)


def test_a_task_outside_a_secure_sum_is_refused(site, fleet, clinics):
    [reply] = fleet.send_and_receive(
        [Message(Request(Labels()).to_content(), site.node("north"), SUM)], timeout=30
    )
    assert "only inside a secure sum" in reply.error.reason


def test_the_text_of_a_fault_stays_on_the_phone(site, clinics, count_classes, monkeypatch, caplog):
    def fail(task, group):
        raise ValueError("a pulse of 187")

    monkeypatch.setattr(Labels, "answer", fail)
    with pytest.raises(NoSum):
        count_classes()
    assert "a pulse of 187" in caplog.text
    assert {entry["reason"] for entry in sent(site, "north") if entry["sent"] == "error"} == {
        "the node failed; its own log says why"
    }


def test_it_takes_part_only_while_the_condition_holds(site, fleet, caplog):
    caplog.set_level("INFO", "wearfair")
    site.enroll("ada")
    charging = site.folder / "on charge"
    site.join("ada", conditions=["true", f"test -e '{charging}'"], every=0.1)
    site.until(lambda: "Resting until" in caplog.text)
    assert not fleet.get_node_ids()
    charging.touch()
    site.until(fleet.get_node_ids)
    charging.unlink()
    site.until(lambda: not fleet.get_node_ids())


def test_it_waits_for_its_first_row(site, fleet):
    def held():
        replies = fleet.send_and_receive([Message(RecordDict(), site.node("ada"), HELLO)], timeout=30)
        return [reply.content["participants"]["training"] for reply in replies if reply.has_content()]

    site.enroll("ada")
    site.data("ada").write_text("participant,label,pulse,steps\n")
    site.join("ada", every=0.1)
    site.until(lambda: held() == [0])
    site.data("ada").write_text("participant,label,pulse,steps\nada-0,calm,60,100\n")
    site.until(lambda: held() == [1])


def test_raw_recordings_become_rows_as_they_grow(site, shared):
    export = sorted((shared / "exports" / "shanghai_cgm").glob("*/*.xls*"))
    whole = prepare(export[0], participant="ada")
    whole.recipe.save(site.folder / "recipe.toml")
    whole.samples.write_csv(site.folder / "example.csv")
    study = Study.create(
        site.folder / "glucose", draft_schema(site.folder / "example.csv"), host="::1", port=9092
    )
    kit = study.enroll("ada", site.folder / "ada")
    (raw := site.folder / "raw").mkdir()
    shutil.copy(export[0], raw)
    held = DataFiles(Files(kit.path, raw, recipe=site.folder / "recipe.toml"))
    assert (held.node().samples.participants, len(held.node().samples.y)) == (("ada",), whole.samples.height)
    shutil.copy(export[1], raw)
    assert len(held.node().samples.y) > whole.samples.height


def test_mistakes_at_the_start_are_named(site, clinics):
    with pytest.raises(UserError, match="already running"):
        site.join("north").result(30)
    site.enroll("ada")
    with pytest.raises(UserError, match="'is-it-charging' cannot be run"):
        site.join("ada", conditions=["is-it-charging"]).result(30)


def test_a_copied_kit_is_made_private_again(site, fleet):
    kit = site.enroll("ada")
    kit.key_file.chmod(0o644)
    site.join("ada")
    site.until(fleet.get_node_ids)
    assert stat.S_IMODE(kit.key_file.stat().st_mode) == 0o600


def test_each_release_and_rollback_reaches_nodes_once_even_late_ones(site, fleet, clinics):
    def release(name):
        (site.folder / name).mkdir(exist_ok=True)
        (site.folder / name / "model.json").write_text(name)
        link_atomically(site.study.released, site.folder / name)

    def holds(node, name):
        file = site.folder / node / "model" / "model.json"
        return file.exists() and file.read_text() == name

    for name in ("first", "second", "first"):
        release(name)
        site.until(lambda name=name: holds("north", name) and holds("south", name))
    site.enroll("late")
    site.join("late")
    site.until(lambda: len(site.audited("deliver")) == 7)
    assert holds("late", "first")

    clinics["north"].cancel()
    site.until(lambda: len(fleet.get_node_ids()) == 2)
    site.join("north")
    site.until(lambda: len(fleet.get_node_ids()) == 3)
    release("third")
    site.until(lambda: holds("north", "third"))
    site.until(lambda: len(site.audited("deliver")) == 10)
    assert sum(entry["sent"] == "receipt for a model" for entry in sent(site, "north")) == 4


@pytest.mark.parametrize("name", ["../kit.json", "sitecustomize.py"])
def test_a_release_holds_nothing_but_a_model(site, fleet, clinics, name):
    content = RecordDict({"files": ConfigRecord({name: b"{}"})})
    [reply] = fleet.send_and_receive([Message(content, site.node("north"), RELEASE)], timeout=30)
    assert reply.has_error()
    assert not (site.folder / "north" / "models").exists()
