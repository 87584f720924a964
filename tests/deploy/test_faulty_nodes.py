"""One node of three goes wrong. The sum is then the other two's, and the operator is told which."""

import asyncio
import os

import pytest
from flwr.app import Context, RecordDict
from probes import Labels

from wearfair.client import phone
from wearfair.client.connection import stay_connected
from wearfair.server.conduct import StudyRunner
from wearfair.sums.task import Protection


@pytest.fixture
def faulty(site, fleet):
    """Connects two sound nodes, and one whose masked answer goes through `spoil` first."""

    def connect(spoil):
        for name in ("north", "south"):
            site.enroll(name, 5, "training")
            site.join(name)
        kit = site.enroll("faulty", 5, "training")
        context = Context(0, 0, {"kit": str(kit.path), "data": str(site.data("faulty"))}, RecordDict(), {})

        async def answer(message):
            reply = phone.app(message, context)
            if "task" in message.content and reply.has_content():
                reply.content["masked"]["answer"] = await spoil(reply.content["masked"]["answer"])
            return reply

        site.background(stay_connected(kit, answer))
        site.until(lambda: len(fleet.get_node_ids()) == 3)

    return connect


def attempts(site):
    """Among three nodes each holds masks too, so a sum is abandoned if the faulty one won't take them off."""
    return site.audited("abandon") + site.audited("sum")


async def unchanged(answer):
    return answer


async def truncated(answer):
    return answer[:-8]


async def disconnected(answer):
    raise ConnectionAbortedError


@pytest.mark.parametrize("spoil", [truncated, disconnected])
def test_a_malformed_or_missing_answer_is_left_out(site, faulty, count_classes, spoil):
    faulty(spoil)
    total = count_classes()
    assert (total.participants, total.values.tolist()) == (10, [200, 200])
    first, *_ = attempts(site)
    assert first["dropped"] == [site.node("faulty")]
    assert first["seconds"] < site.study.settings.deadline


def test_an_answer_that_is_not_finite_is_left_out(faulty, count_classes, monkeypatch):
    def labels(task, group, sound=Labels.answer):
        return (
            part * (float("nan") if "faulty-0" in group.participants else 1) for part in sound(task, group)
        )

    monkeypatch.setattr(Labels, "answer", labels)
    faulty(unchanged)
    assert count_classes().values.tolist() == [200, 200]


def test_a_node_that_garbles_its_answer_is_named_and_left_out(site, faulty, count_classes, caplog):
    async def garbled(answer):
        return os.urandom(len(answer))

    faulty(garbled)
    assert count_classes().values.tolist() == [200, 200]
    assert site.audited("abandon")[0]["garbled"] == [site.node("faulty")]
    assert "faulty sent a garbled answer" in caplog.text


def test_a_silent_node_costs_one_deadline_and_is_not_asked_again(site, fleet, faulty, count_classes):
    faulty(lambda answer: asyncio.Event().wait())
    site.study.settings = site.study.settings.model_copy(update={"deadline": 2.0})
    federation = StudyRunner(site.study, fleet).federation()
    for _ in range(2):
        assert federation.sum(Labels(protection=Protection.UPDATE)).participants == 10
    assert [entry["nodes"] for entry in attempts(site)] == [3, 2, 2]
