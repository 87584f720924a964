"""What the federation lets out, and what a node lets in."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message
from hypothesis import given
from hypothesis import strategies as st
from probes import Constant, Labels
from scipy.linalg import null_space

from wearfair.sums import blocks
from wearfair.sums.federation import Federation, NoSum, Rules
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import Ledger
from wearfair.sums.secure import SecureSum
from wearfair.sums.summation import plain_sum
from wearfair.sums.task import SUM, Protection, Request
from wearfair.tasks import TASKS

CLASSES = Labels(size=3)
CELLS = replace(CLASSES, gated=True)
REPEATED = replace(CLASSES, protection=Protection.REPEATED_ROW_COUNTS)


def counts(people):
    return np.random.default_rng(0).integers(1, 40, (people, 3))


def constant(value):
    return Constant(size=len(value), values=tuple(map(str, value)))


def test_large_weights_and_statistics_neither_overflow_nor_clip(network):
    task = constant([60_000.0, 60_000 * 5_000.0, -0.25])
    total = Federation(network(counts(12), secure=True), Rules(), SecureSum()).sum(task)
    assert total.values.tolist() == [720_000, 3_600_000_000, -3]


@pytest.mark.parametrize("value", [1e12, float("nan")])
def test_a_value_out_of_range_is_an_error(network, value):
    grid = network(counts(6), secure=True)
    with pytest.raises(NoSum):
        Federation(grid, Rules(), SecureSum()).sum(constant([value]))
    assert "not finite, or lies beyond" in grid.received[-1].error.reason


@pytest.mark.parametrize("per_node", [1, 3, 6, 12])
def test_masks_change_nothing_however_nodes_hold_participants(network, per_node):
    total = Federation(network(counts(12), secure=True, per_node=per_node), Rules(), SecureSum()).sum(CLASSES)
    assert (total.participants, total.values.tolist()) == (12, counts(12).sum(0).tolist())


def test_a_node_refuses_to_answer_unmasked(network):
    grid = network(counts(6), secure=True)
    with pytest.raises(NoSum):
        Federation(grid, Rules(), plain_sum).sum(CLASSES)
    assert {reply.error.reason for reply in grid.received[6:]} == {
        "refused: this node answers only inside a secure sum"
    }


def test_a_node_refuses_a_vector_without_the_steps_before(network):
    content = Request(CLASSES).to_content()
    content["secure"] = ConfigRecord({"step": "mask", "request": b""})
    (reply,) = network(counts(1), secure=True).send_and_receive([Message(content, 1, SUM)])
    assert "out of turn" in reply.error.reason


class Rows(Labels):
    name = "rows"


del TASKS[Rows.name]


@pytest.mark.parametrize(
    ("people", "task", "reason"),
    [(4, CLASSES, "must cover 5 participants"), (6, Rows(), "unknown task 'rows'")],
)
def test_a_node_refuses_what_a_lax_server_asks(network, people, task, reason):
    grid = network(counts(people), secure=True)
    with pytest.raises(NoSum):
        Federation(grid, Rules(minimum=1), SecureSum()).sum(task)
    assert reason in grid.received[-1].error.reason


def test_the_docs_say_what_every_task_reveals(request):
    page = (request.config.rootpath / "docs" / "privacy.md").read_text(encoding="utf-8")
    assert [
        name
        for name, kind in TASKS.items()
        if kind.__module__.startswith("wearfair") and f"`{name}`" not in page
    ] == []


def test_four_participants_make_no_sum(network):
    grid = network(counts(5))
    grid.silent = {1}
    with pytest.raises(NoSum, match="a sum needs 5"):
        Federation(grid, Rules()).sum(CLASSES)


@pytest.mark.parametrize(("contributors", "cells"), [(5, [1, 1, 1]), (4, [1, 0, 0])])
def test_a_cell_of_four_is_neither_asked_for_nor_left_to_be_subtracted(network, contributors, cells):
    own = counts(12)
    own[contributors:, 1], own[7:, 2] = 0, 0
    total = Federation(network(own), Rules()).sum(CELLS)
    assert total.cells.tolist() == cells
    assert total.values.tolist() == (own.sum(0) * cells).tolist()


def test_a_dropout_after_the_census_keeps_a_thin_cell_masked(network):
    own = counts(20)
    own[5:, 2] = 0
    grid, secure, unmasked = network(own, secure=True), SecureSum(), []

    def drop_after_census(grid, request, *rest):
        grid.silent = set() if request.task.protection is Protection.HEAD_COUNT else {1}
        result = secure(grid, request, *rest)
        unmasked.append(result is not None)
        return result

    total = Federation(grid, Rules(attempts=2), drop_after_census).sum(CELLS)
    assert unmasked == [True, False, True]
    assert total.cells.tolist() == [True, True, False]


def test_those_who_missed_the_census_are_counted_before_they_contribute(network):
    grid = network(counts(20))
    federation = Federation(grid, Rules())
    grid.offline = {1, 2, 3, 4, 5}
    assert federation.sum(CELLS.again()).participants == 15
    grid.offline = {1}
    assert federation.sum(CELLS.again()).participants == 15
    grid.offline = set()
    assert federation.sum(CELLS.again()).participants == 20


def test_one_dropout_cannot_be_subtracted_even_after_a_restart(network, tmp_path):
    grid = network(counts(17))
    assert Federation(grid, Rules(), ledger=Ledger(tmp_path / "l.json")).sum(CLASSES).participants == 17
    grid.silent = {3}
    assert Federation(grid, Rules(), ledger=Ledger(tmp_path / "l.json")).sum(CLASSES).participants == 12


def test_blocks_that_dropouts_left_out_are_asked_again(network):
    grid = network(counts(50))
    grid.dropout = 0.2
    federation = Federation(grid, Rules(attempts=20))
    counted = [federation.sum(REPEATED.again()).participants for _ in range(10)]
    assert np.mean(counted) >= 45  # one exchange would count a third of the blocks


def test_samples_with_cells_are_drawn_in_blocks(network):
    federation = Federation(network(counts(40)), Rules(sample=12))
    task = replace(CELLS, protection=Protection.UPDATE)
    assert all(10 <= federation.sum(task).participants <= 15 for _ in range(20))


def test_a_lone_newcomer_waits_for_others(network):
    grid = network(counts(15))
    federation = Federation(grid, Rules())
    for offline, counted in ((5, 10), (4, 10), (0, 15)):
        grid.offline = set(range(1, offline + 1))
        assert federation.sum(REPEATED.again()).participants == counted


def test_a_node_that_gained_a_participant_is_greeted_again(network):
    grid = network(counts(12), secure=True, per_node=6)
    whole, grid.nodes[2] = grid.nodes[2], network(counts(12), per_node=5).nodes[2]
    federation, task = Federation(grid, Rules(), SecureSum()), replace(CLASSES, protection=Protection.UPDATE)
    assert federation.sum(task).participants == 11
    grid.nodes[2] = whole
    assert [federation.sum(task).participants for _ in range(2)] == [6, 12]


@pytest.mark.parametrize(
    ("protection", "recovered"), [(Protection.UPDATE, 30), (Protection.REPEATED_ROW_COUNTS, 0)]
)
def test_least_squares_recovers_everyone_without_blocks_and_no_one_with(network, protection, recovered):
    own, rosters, sums = counts(30), [], []
    grid = network(own)
    grid.dropout = 0.2

    def watched(*arguments):
        if result := plain_sum(*arguments):
            rosters.append([node in result[1] for node in grid.nodes])
        return result

    federation = Federation(grid, Rules(), watched)
    for _ in range(60):
        with suppress(NoSum):
            sums.append(federation.sum(replace(CLASSES, protection=protection).again()).values)
    guess = np.linalg.lstsq(np.array(rosters, float), np.array(sums))[0]
    assert len(sums) > 40
    assert np.isclose(guess, own).all(axis=1).sum() == recovered


@given(st.lists(st.integers(1, 3), min_size=5, max_size=25), st.randoms(use_true_random=False))
def test_no_run_of_dropouts_and_arrivals_singles_out_fewer_than_five(held, rng):
    nodes, known, rosters = dict(enumerate(held)), [], [[0] * len(held)]
    for _ in range(25):
        turnout = rng.uniform(0.5, 1)
        present = {node: n for node, n in nodes.items() if rng.random() < turnout}
        if rng.random() < 0.1:
            known = blocks.finest(known, present, 5)
        counted = blocks.countable(known, present, 5)
        assert counted <= present.keys()
        known = blocks.after_sum(known, {node: nodes[node] for node in counted})
        rosters.append([node in counted for node in nodes])
    # Whatever the server can compute lies in the rosters' row space, so look at random vectors from it.
    hidden = null_space(np.array(rosters, float))
    weights = np.random.default_rng(0).normal(size=len(held))
    weights -= hidden @ (hidden.T @ weights)
    for weight in weights[np.abs(weights) > 1e-9]:
        assert np.array(held)[np.isclose(weights, weight)].sum() >= 5


def test_a_fixed_figure_is_asked_for_once(network):
    grid = network(counts(6))
    federation = Federation(grid, Rules())
    first, asked = federation.sum(Labels(size=3)), len(grid.received)
    assert federation.sum(Labels(size=3)).values.tolist() == first.values.tolist()
    assert len(grid.received) == asked


def test_a_damaged_entry_of_the_journal_is_asked_for_again(network, tmp_path):
    grid = network(counts(6))
    Federation(grid, Rules(), journal=Journal(tmp_path)).sum(CLASSES)
    [entry] = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:20])
    total = Federation(grid, Rules(), journal=Journal(tmp_path)).sum(CLASSES)
    assert total.values.tolist() == counts(6).sum(0).tolist()
