"""The protocol by itself: real members and a real aggregator, with a dictionary for a network."""

import os
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from wearfair.sums import masks, shamir
from wearfair.sums.aggregator import Aggregator
from wearfair.sums.graph import ring
from wearfair.sums.masker import Masker, Refusal
from wearfair.sums.wire import BOX, CARD, KEYS, PLACE

STEPS = ("keys", "share", "mask", "unmask")


class Cohort:
    def __init__(self, held, length=6):
        self.held = {100 + 7 * place: count for place, count in enumerate(held)}
        rng = np.random.default_rng(0)
        self.vectors = {node: rng.integers(-(2**52), 2**52, length) for node in self.held}
        self.members = {node: Masker({}, 5) for node in self.held}
        self.aggregator = Aggregator()
        self.length = length
        self.silent_from = {}
        self.spoil = lambda step, node, answer: answer
        self.heard = []

    def exchange(self, step, requests):
        answers = {}
        for node, request in requests.items():
            if node not in self.silent_from or STEPS.index(step) < STEPS.index(self.silent_from[node]):
                try:
                    answers[node] = self.spoil(step, node, self.answer(node, step, request))
                except Refusal:
                    continue
        self.heard.append((step, answers))
        return answers

    def answer(self, node, step, request):
        member = self.members[node]
        if step == "mask":
            return member.mask(request, self.vectors[node], self.held[node])
        return member.keys() if step == "keys" else getattr(member, step)(request)

    def sum(self, accept=lambda delivered: delivered):
        return self.aggregator.sum(self.exchange, self.held, self.length, accept)

    def assert_sums(self, result, nodes):
        assert result[1] == set(nodes)
        np.testing.assert_array_equal(result[0], sum(self.vectors[node] for node in nodes))

    def survivors(self):
        return {node for node in self.held if self.silent_from.get(node, "unmask") == "unmask"}


@pytest.mark.parametrize("held", [[5], [2, 3], [4, 1, 6], [1] * 5, [1] * 6, [1] * 60])
def test_the_sum_is_exact_and_later_sums_skip_the_key_step(held):
    cohort = Cohort(held)
    for _ in range(2):
        cohort.assert_sums(cohort.sum(), cohort.held)
    assert [step for step, _ in cohort.heard] == [*STEPS, *STEPS[1:]]


@given(
    st.lists(st.tuples(st.integers(1, 3), st.sampled_from([None] * 4 + [*STEPS])), min_size=1, max_size=30)
)
def test_any_dropouts_give_the_survivors_sum_or_nothing(nodes):
    cohort = Cohort([held for held, _ in nodes])
    cohort.silent_from = {node: step for node, (_, step) in zip(cohort.held, nodes, strict=True) if step}
    result = cohort.sum()
    steady = [node for node in cohort.held if node not in cohort.silent_from]
    enough = sum(cohort.held[node] for node in cohort.survivors()) >= 5
    if enough and len(steady) > len(nodes) // 3:
        assert result is not None
    if result is not None:
        assert enough
        cohort.assert_sums(result, cohort.survivors())


@pytest.mark.parametrize("steps", [*[[step] for step in STEPS], STEPS])
def test_85_nodes_survive_26_dropouts(steps):
    cohort, rng = Cohort([1] * 85), random.Random(0)
    cohort.silent_from = {node: rng.choice(steps) for node in rng.sample(list(cohort.held), 26)}
    cohort.assert_sums(cohort.sum(), cohort.survivors())


def test_too_many_dropouts_leave_the_sum_masked():
    cohort = Cohort([1] * 12)
    cohort.silent_from = dict.fromkeys(list(cohort.held)[ring(12).threshold - 1 :], "unmask")
    assert cohort.sum() is None


def test_an_abandoned_sum_asks_for_no_secret_and_the_next_one_works():
    cohort = Cohort([1] * 6)
    assert cohort.sum(lambda delivered: set()) is None
    assert "unmask" not in dict(cohort.heard)
    cohort.assert_sums(cohort.sum(), cohort.held)


def test_a_node_left_out_keeps_its_seed():
    cohort = Cohort([1] * 9)
    left_out, seeds = min(cohort.held), []

    def accept(delivered):
        seeds.append(cohort.members[left_out].state["seed"])
        return delivered - {left_out}

    cohort.assert_sums(cohort.sum(accept), set(cohort.held) - {left_out})
    assert seeds[0] not in b"".join(dict(cohort.heard)["unmask"].values())


def test_a_group_in_two_pieces_is_not_unmasked():
    cohort = Cohort([5] * 85)

    def two_far_apart(delivered):
        seats = {PLACE.unpack_from(cohort.members[node].state["invitation"])[1]: node for node in delivered}
        return {seats[0], seats[42]}

    assert cohort.sum(two_far_apart) is None
    assert "unmask" not in dict(cohort.heard)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("spoilt", [b"", b"too short"])
def test_a_malformed_answer_is_a_dropout(step, spoilt):
    cohort = Cohort([1] * 8)
    bad = min(cohort.held)
    cohort.spoil = lambda at, node, answer: spoilt if (at, node) == (step, bad) else answer
    cohort.assert_sums(cohort.sum(), set(cohort.held) - ({bad} if step != "unmask" else set()))


@pytest.mark.parametrize("step", ["keys", "share"])
def test_zeros_for_keys_or_boxes_harm_no_one_else(step):
    cohort = Cohort([1] * 8)
    bad = min(cohort.held)
    cohort.spoil = lambda at, node, answer: bytes(len(answer)) if (at, node) == (step, bad) else answer
    cohort.assert_sums(cohort.sum(), set(cohort.held) - {bad})


def test_a_vector_of_random_bytes_voids_the_sum():
    cohort = Cohort([1] * 8)
    bad = ("mask", min(cohort.held))
    cohort.spoil = lambda at, node, answer: os.urandom(len(answer)) if (at, node) == bad else answer
    assert cohort.sum() is None


def test_wrong_shares_are_passed_over():
    cohort = Cohort([1] * 9)
    bad, gone = list(cohort.held)[:2]
    cohort.silent_from = {gone: "mask"}
    cohort.spoil = lambda at, node, answer: (
        os.urandom(len(answer)) if (at, node) == ("unmask", bad) else answer
    )
    cohort.assert_sums(cohort.sum(), set(cohort.held) - {gone})


def test_masked_vectors_look_uniform_and_never_repeat():
    cohort = Cohort([1] * 5, length=2000)
    cohort.vectors = {node: np.zeros(2000, np.int64) for node in cohort.held}
    cohort.sum(), cohort.sum()
    heard = b"".join(
        answer for step, answers in cohort.heard if step == "mask" for answer in answers.values()
    )
    assert len(np.unique(np.frombuffer(heard, np.uint64))) == 2 * 5 * 2001
    assert chisquare(np.bincount(np.frombuffer(heard, np.uint8))).pvalue > 1e-9


def test_the_stream_is_aes_256_in_counter_mode():
    # AES-256 of the zero block under the zero key, from NIST's known answers.
    assert masks.stream(bytes(32), 2).tobytes().hex() == "dc95c078a2408989ad48a21492842087"


@given(st.integers(1, 12), st.integers(0, 5), st.randoms(use_true_random=False))
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(threshold, spare, rng):
    secret, holders = shamir.new_secret(), rng.sample(range(1000), threshold + spare)
    shares = rng.sample(list(zip(holders, shamir.split(secret, holders, threshold), strict=True)), threshold)
    assert shamir.combine(dict(shares)) == secret
    assert shamir.combine(dict(shares[1:])) != secret


class TestAMemberRefuses:
    vector = np.zeros(3, np.int64)
    boxes = b"\1" * BOX * 5

    def invite(self, member, nodes=6, seats=None, held=1):
        keys = [member.keys()] + [Masker({}, 5).keys() for _ in range(nodes - 1)]
        return PLACE.pack(seats or nodes, 0) + b"".join(CARD.pack(*KEYS.unpack(key), held) for key in keys)

    @pytest.fixture
    def invited(self):
        member = Masker({}, 5)
        member.share(self.invite(member))
        return member

    def test_a_small_group(self):
        member = Masker({}, 5)
        with pytest.raises(Refusal, match="must cover 5 participants, and this one has 4"):
            member.share(self.invite(member, nodes=4))

    def test_too_few_neighbours(self):
        member = Masker({}, 5)
        with pytest.raises(Refusal, match="not the neighbours"):
            member.share(self.invite(member, nodes=6, seats=85))

    def test_to_be_counted_as_more_than_it_holds(self):
        member = Masker({}, 5)
        member.share(self.invite(member, nodes=1, held=5))
        with pytest.raises(Refusal, match="counts 5 participants on this node, which has 1"):
            member.mask(b"", self.vector, 1)

    def test_to_mask_with_too_few(self, invited):
        with pytest.raises(Refusal, match="this one has 4"):
            invited.mask(self.boxes[: 3 * BOX] + bytes(2 * BOX), self.vector, 1)

    def test_to_use_a_mask_twice(self, invited):
        invited.mask(self.boxes, self.vector, 1)
        with pytest.raises(Refusal, match="out of turn, or twice"):
            invited.mask(self.boxes, self.vector, 1)

    def test_to_unmask_too_few(self, invited):
        invited.mask(self.boxes, self.vector, 1)
        with pytest.raises(Refusal, match="this one has 4"):
            invited.unmask(bytes([1, 1, 1, 1, 0, 0]))

    def test_to_give_the_other_kind_of_share_as_well(self, invited):
        invited.mask(self.boxes, self.vector, 1)
        invited.unmask(bytes([1, 1, 1, 1, 1, 1]))
        with pytest.raises(Refusal, match="out of turn, or twice"):
            invited.unmask(bytes([1, 1, 1, 1, 1, 0]))
