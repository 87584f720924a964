"""However participants are stacked, sampled or added up, a round gives the same sum."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from wearfair.client.contribution import contribute
from wearfair.client.node import Node
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.engine import Engine, train_fold
from wearfair.simulation.folds import make_folds
from wearfair.simulation.shards import Shard
from wearfair.strategies.flare.pretraining import pretraining_objective
from wearfair.strategies.training import Trainer, new_trunk
from wearfair.sums.task import Request
from wearfair.tasks import training
from wearfair.tasks.group import Group

ROWS = [1, 3, 7, 16, 40] * 4


@pytest.fixture
def asked(make_job, make_table):
    """A round of pretraining, and the group that answers it."""
    job, _ = make_job(make_table(rows=ROWS), training={"local_steps": 3, "local_rate": 2.0})
    trunk, sent = new_trunk(job), []
    trainer = Trainer(job, "pretraining", trunk, pretraining_objective(job, trunk))
    trainer.ask = lambda task: sent.append(task) or job.federation.sum(task)
    trainer.round(1)
    return sent[0], job.federation.grid.nodes[1].group("training")


def test_a_shared_first_layer_gives_what_copies_do(asked, monkeypatch):
    task, group = asked
    answers = {}
    for shares in (False, True):
        monkeypatch.setattr(training, "saves_work", lambda *_, shares=shares: shares)
        answers[shares] = torch.cat([*task.answer(group)])
        torch.testing.assert_close(torch.cat([*task.partial_sums(group)]).sum(0), answers[shares].sum(0))
    assert answers[True][..., :-1].abs().max() > 0.1
    torch.testing.assert_close(answers[True], answers[False], atol=1e-4, rtol=1e-4)


def test_answers_worked_out_together_are_those_of_separate_nodes(asked):
    task, group = asked
    request = Request(task, len(group))
    for name, vector in zip(group.participants, contribute(request, group, apart=True), strict=True):
        alone = contribute(request, Node(group.samples, {name: "training"}).group("training"))
        assert vector == pytest.approx(alone, abs=200)  # of 2**24


def test_each_row_counts_once_where_a_batch_holds_them_all(asked):
    task, group = asked
    few = np.diff(group.starts) <= task.batch
    first, second = (torch.cat([*replace(task, seed=seed).answer(group)]) for seed in (1, 2))
    assert first[few].equal(second[few])
    assert not first[~few].allclose(second[~few])


def test_a_sample_hears_everyone_alike_whoever_shares_a_node(make_table):
    samples = load_cohort(make_table(400, 1)).samples
    roles = dict.fromkeys(samples.participants, "training")
    shard = Shard(samples, roles, 1, "cpu", None, 0, sampled=0.25)

    def heard(parts, round):
        groups = (part.node(part.samples).group("training") for part in shard.divided(parts))
        return {group.participants[place] for group in groups for place in group.taking_part(round)}

    rounds = [heard(1, number) for number in range(1, 5)]
    assert rounds == [heard(3, number) for number in range(1, 5)]
    assert sorted(name for names in rounds for name in names) == sorted(roles)
    assert all(70 < len(names) < 130 for names in rounds)


@pytest.mark.parametrize("secure", [False, True])
def test_what_nodes_worked_out_is_freed_with_their_fold(secure, make_table, quick, monkeypatch):
    groups, made = weakref.WeakSet(), []
    build = Group.__init__
    monkeypatch.setattr(
        Group, "__init__", lambda *given: (build(*given), groups.add(given[0]), made.append(1))[0]
    )
    cohort, settings = load_cohort(make_table()), quick.but(privacy={"secure": secure})
    gc.disable()
    try:
        train_fold(cohort, make_folds(cohort.samples, 2, 0)[1], settings, Engine(), lambda event: None)
        assert made
        assert not groups
    finally:
        gc.enable()
