"""Masks come off exactly, only for a whole set, and whatever goes wrong is put down to the right node."""

import os

import numpy as np
import pytest
from flwr.app import Message
from probes import Constant, Labels
from scipy.stats import chisquare

from wearfair.sums import masks
from wearfair.sums.federation import NoSum
from wearfair.sums.masks import BOX_BYTES, Holder, Refusal, Unmasking, Unopened, mask, slots
from wearfair.sums.task import SUM, Request

LABELS = Labels(size=3)
EVERYTHING = Unmasking.places(np.ones(4, bool))


def counts(people):
    return np.random.default_rng(0).integers(1, 40, (people, 3))


def constant(*values):
    return Constant(size=len(values), values=tuple(map(str, values)))


@pytest.mark.parametrize("per_node", [1, 3, 6, 12])
def test_masks_change_nothing_however_nodes_hold_participants(network, per_node):
    total = network(counts(12), per_node=per_node).federation().sum(LABELS)
    assert (total.participants, total.values.tolist()) == (12, counts(12).sum(0).tolist())


def test_large_weights_and_statistics_neither_overflow_nor_clip(network):
    total = network(counts(12)).federation().sum(constant(60_000.0, 60_000 * 5_000.0, -0.25))
    assert total.values.tolist() == [720_000, 3_600_000_000, -3]


@pytest.mark.parametrize("value", [1e12, float("nan")])
def test_a_value_out_of_range_is_an_error(network, value):
    grid = network(counts(6))
    with pytest.raises(NoSum):
        grid.federation().sum(constant(value))
    assert any(
        "not finite, or lies beyond" in reply.error.reason for reply in grid.received if reply.has_error()
    )


def test_a_masked_answer_of_zeros_looks_random(network):
    grid = network(counts(6))
    grid.federation().sum(Constant(size=5000))
    sent = [
        reply.content["masked"]["answer"][:40_000] for reply in grid.received if "masked" in reply.content
    ]
    assert len(set(sent)) == 6
    assert chisquare(np.bincount(np.frombuffer(b"".join(sent), np.uint8))).pvalue > 1e-9


def test_a_node_refuses_to_answer_unmasked(network):
    [reply] = network(counts(1)).send_and_receive([Message(Request(LABELS).to_content(), 1, SUM)])
    assert reply.error.reason == "refused: this node answers only inside a secure sum"


def test_holders_refuse_a_lax_server(network):
    grid = network(counts(4))
    with pytest.raises(NoSum):
        grid.federation(minimum=1).sum(LABELS)
    assert any("must cover 5" in reply.error.reason for reply in grid.received if reply.has_error())


@pytest.fixture
def sealed():
    """Two holders, each a group, and seven answers of (number, 0, 0, 0): their words, and their boxes."""

    def make(holders):
        keys = [holder.public_key(0) for holder in holders]
        answers = [mask(np.array([number, 0, 0, 0]), 1, b"question", keys) for number in range(7)]
        words = np.array([np.frombuffer(answer[:40], np.uint64) for answer in answers])
        return keys, words, list(zip(*(slots(answer[56:], BOX_BYTES) for answer in answers), strict=True))

    return make


def test_it_takes_every_group_to_unmask(sealed):
    holders = [Holder(None, 5), Holder(None, 5)]
    keys, words, boxes = sealed(holders)
    first, second = (
        np.frombuffer(holder.unmask(Unmasking(b"question", key, b"".join(own), EVERYTHING)), np.uint64)
        for holder, key, own in zip(holders, keys, boxes, strict=True)
    )
    assert (words.sum(0) - first - second).tolist() == [7, 21, 0, 0, 0]
    assert (words.sum(0) - first).min() > 2**32


def test_a_holder_serves_one_set_even_after_a_restart(sealed, tmp_path):
    keys, _, (boxes, _) = sealed([Holder(tmp_path / "keys.json", 5), Holder(None, 5)])

    def unmask(chosen, question=b"question"):
        return Holder(tmp_path / "keys.json", 5).unmask(
            Unmasking(question, keys[0], b"".join(chosen), EVERYTHING)
        )

    with pytest.raises(Refusal, match="must cover 5"):
        unmask([boxes[0]] * 5)
    assert unmask(boxes) == unmask(boxes[::-1])
    with pytest.raises(Refusal, match="other nodes already"):
        unmask(boxes[1:])
    with pytest.raises(Unopened):
        unmask(boxes[1:], b"another question")


def test_old_keys_are_forgotten(sealed, tmp_path):
    holder = Holder(tmp_path / "keys.json", 5)
    keys, _, (boxes, _) = sealed([holder, Holder(None, 5)])
    assert len({holder.public_key(epoch) for epoch in range(masks.KEPT_KEYS + 1)}) == masks.KEPT_KEYS + 1
    with pytest.raises(Refusal, match="no longer has"):
        Holder(tmp_path / "keys.json", 5).unmask(Unmasking(b"question", keys[0], b"".join(boxes), EVERYTHING))


@pytest.mark.parametrize(
    ("record", "field", "spoil"),
    [
        ("masked", "answer", lambda sent: os.urandom(len(sent))),
        ("masked", "answer", lambda sent: sent[:-8]),
        ("masked", "answer", lambda sent: sent[:56] + os.urandom(len(sent) - 56)),
    ],
    ids=["noise", "cut short", "false seeds"],
)
def test_a_node_that_garbles_its_answers_is_named_and_left_out(network, record, field, spoil):
    grid = network(counts(9))

    def garble(reply):
        if reply.metadata.src_node_id == 4 and reply.has_content() and record in reply.content:
            reply.content[record][field] = spoil(reply.content[record][field])

    grid.spoil = garble
    assert grid.federation().sum(LABELS).values.tolist() == np.delete(counts(9), 3, 0).sum(0).tolist()
    assert set().union(*(question.garbled for question in grid.questions)) == {4}


def test_a_holder_that_garbles_is_named_and_another_stands_in(network):
    grid, liars = network(counts(9)), []

    def garble(reply):
        if "masks" in reply.content and not liars:
            liars.append(reply.metadata.src_node_id)
            reply.content["masks"]["sum"] = os.urandom(len(reply.content["masks"]["sum"]))

    grid.spoil = garble
    assert grid.federation().sum(LABELS).values.tolist() == counts(9).sum(0).tolist()
    assert [question.garbled for question in grid.questions] == [set(liars)]


def test_a_degenerate_key_stops_no_one_else(network):
    grid = network(counts(7))

    def zero_key(reply):
        if reply.metadata.src_node_id == 1 and "holder" in reply.content:
            reply.content["holder"]["key"] = bytes(32)

    grid.spoil = zero_key
    assert grid.federation().sum(LABELS).participants == 6


@pytest.mark.parametrize(("people", "width"), [(60, 4), (61, 8)])
def test_figures_with_a_largest_size_are_clipped_and_travel_short(network, monkeypatch, people, width):
    monkeypatch.setattr(Constant, "largest", np.array([16, 16, 16, 2048], np.float32).repeat(500))
    grid = network(counts(people), per_node=21)
    total = grid.federation().sum(constant(*np.repeat([-0.25, -1e6, 1e6, 1000], 500)))
    assert total.values[::500].tolist() == [people * value for value in (-0.25, -16, 16, 1000)]
    sizes = {
        len(reply.content["masked"]["answer"]) // 2000 for reply in grid.received if "masked" in reply.content
    }
    assert sizes == {width}
