"""Flower's own programs, unchanged, in a wearfair study."""

import pytest
import tomli_w
from flwr.app import Message, RecordDict

from wearfair.client.data_files import DataFiles, Files
from wearfair.files import locked
from wearfair.server.conduct import StudyRunner
from wearfair.sums.task import HELLO
from wearfair.tasks.counting import LogRows


@pytest.fixture
def supernode(site):
    kit = site.enroll("stock", 5, "training")
    return lambda: site.start(
        "flower-supernode",
        *("--superlink", kit.address, "--port", site.free_port()),
        *("--root-certificates", kit.authority, "--auth-supernode-private-key", kit.key_file),
        *("--node-config", f'kit="{kit.path}" data="{site.data("stock")}"'),
    )


def test_a_stock_supernode_that_is_killed_gets_back_in_at_once_and_answers(site, fleet, supernode):
    first = supernode()
    [node] = site.until(fleet.get_node_ids, 60)
    first.kill()
    first.wait()
    owed = fleet.ask(Message(RecordDict(), node, HELLO))
    supernode()
    assert owed.result(45).has_error()  # at its return: its last heartbeat holds for 60 s

    site.until(fleet.get_node_ids)
    DataFiles(Files(site.folder / "stock", site.data("stock"))).answer_for(1, fix=True)
    with site.data("stock").open("a") as rows:
        rows.write("too late for run 1,tense,90,80\n")
    runner = StudyRunner(site.study, fleet)
    runner.grid.run_number = 1
    assert runner.federation().sum(LogRows()).participants == 5


def test_flwr_run_starts_the_study(site):
    for role in ("training", "validation", "held_out"):
        site.enroll(role, 5, role)
        site.join(role)
    port, study = site.free_port(), site.study
    server = site.start("wearfair", "server", study.path, "--control-port", port)
    link = {"address": f"127.0.0.1:{port}", "root-certificates": str(study.authority)}
    (site.folder / "flwr").mkdir(exist_ok=True)
    (site.folder / "flwr" / "config.toml").write_text(
        tomli_w.dumps({"superlink": {"default": "study", "study": link}})
    )
    site.until(lambda: "flwr run" in (site.folder / "wearfair.log").read_text(), 90)

    run = site.start("flwr", "run", study.flower_app, "study", "--run-config", f'study="{study.path}"')
    assert run.wait(90) == 0
    assert site.until(lambda: site.audited("sum"), 120)[0]["participants"] == 5
    server.terminate()
    with locked(study.path / ".run.lock"):  # is free once the ServerApp has ended with its server
        assert server.wait(20) == 0
