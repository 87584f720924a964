"""Differential privacy, checked from outside: by the noise that arrives, and by another accountant."""

import sys
from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from probes import Constant, Labels
from prv_accountant import GaussianMechanism, PRVAccountant
from scipy.stats import kstest

from wearfair.client.contribution import contribute
from wearfair.errors import UserError
from wearfair.sums.budget import PURPOSES, Budget, Share
from wearfair.sums.fixed_point import decode
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import BudgetSpent, Ledger
from wearfair.sums.task import Protection, Request

BUDGET = Budget(epsilon=4, delta=1e-6, monitoring=0.2)
CLASSES = Labels(protection=Protection.UPDATE, norm=3, spends=Share("updates", 0.1))


def spent(ledger):
    return sum(ledger.entries.spent["training"].values())


@pytest.mark.parametrize("epsilon", [1, 8])
def test_epsilon_agrees_with_an_independent_accountant(network, epsilon):
    ledger = Ledger(budget=Budget(epsilon=epsilon, delta=1e-6, monitoring=0.2))
    federation = network([(1, 1)] * 10, per_node=10).federation(ledger=ledger)
    plan = {"scaling": 2, "updates": 20, "prototypes": 3, "monitoring": 4}
    multipliers = []
    for purpose, sums in plan.items():
        task = replace(CLASSES, spends=Share(purpose, 0.98) / sums)
        (noise,) = {federation.sum(task).noise for _ in range(sums)}
        multipliers.append(noise / task.bound)
    repeats = list(plan.values())
    other = PRVAccountant([GaussianMechanism(z) for z in multipliers], 0.01, 1e-10, repeats)
    low, _, high = other.compute_epsilon(1e-6, repeats)
    assert low <= ledger.entries.epsilon_spent <= high
    assert 0.95 * epsilon < ledger.entries.epsilon_spent <= epsilon


@pytest.mark.parametrize(("silent", "per_node"), [(0, 1), (6, 1), (1, 4)])
def test_the_noise_is_as_stated_and_never_less_than_planned(network, silent, per_node):
    grid, ledger = network([(1, 1)] * 20, secure=True, per_node=per_node), Ledger(budget=BUDGET)
    grid.silent = set(range(1, silent + 1))
    task = Constant(size=50_000, norm=3, spends=CLASSES.share)
    total = grid.federation(ledger=ledger).sum(task)
    assert total.participants == 20 - silent * per_node
    assert total.values.var() == pytest.approx(total.noise**2, rel=0.04)
    assert kstest(total.values / total.noise, "norm").pvalue > 1e-9
    assert spent(ledger) == pytest.approx((task.bound / total.noise) ** 2)
    assert spent(ledger) <= BUDGET.planned("training", CLASSES.share) * (1 + 1e-12)


def test_a_budget_is_not_wasted_on_a_sample(network):
    grid, task = network([(1, 1)] * 20), replace(CLASSES, gap=0.0)
    plain, private = (grid.federation(sample=8, ledger=Ledger(budget=b)).sum(task) for b in (None, BUDGET))
    assert (plain.participants, private.participants) == (8, 20)


def contribution(answers, norm, monkeypatch):
    monkeypatch.setattr(Labels, "answer", lambda task, group: [answers])
    return decode(
        contribute(
            Request(Labels(size=answers.shape[1], norm=norm), 5, 1e-12), MagicMock(__len__=lambda _: 1)
        )
    )


def test_each_participant_is_clipped_by_themselves(monkeypatch):
    answers = torch.tensor([[30.0, 40.0], [0.5, 0.0], [float("nan"), float("inf")], [0.0, -1e30]])
    assert contribution(answers, 5, monkeypatch) == pytest.approx([3.5, -1], abs=1e-5)


def test_rounding_never_carries_an_answer_past_its_bound(monkeypatch):
    for value in np.linspace(1, 2, 5):
        assert np.linalg.norm(contribution(torch.full((1, 999), value), 1e-3, monkeypatch)) <= 1e-3


def test_no_exact_count_of_a_cell_is_asked_for(network):
    grid = network([(1, 0)] * 5 + [(1, 1)])
    assert grid.federation(ledger=Ledger(budget=BUDGET)).sum(replace(CLASSES, gated=True)).cells.all()
    assert len(grid.questions[0].sum.total) == 2


def test_restarts_never_pass_the_budget_and_monitoring_keeps_its_share(network, tmp_path):
    grid, path = network([(1, 1)] * 5, per_node=5), tmp_path / "privacy.json"

    def restart_for_ever():
        for _ in range(100):
            grid.federation(ledger=Ledger(path, BUDGET)).sum(CLASSES)

    with pytest.raises(BudgetSpent, match="nothing left for updates"):
        restart_for_ever()
    ledger = Ledger(path, BUDGET)
    assert spent(ledger) <= 0.8 * BUDGET.total
    total = grid.federation(ledger=ledger).sum(replace(CLASSES, spends=Share("monitoring", 0.98)))
    assert (CLASSES.bound / total.noise) ** 2 == pytest.approx(0.98 * 0.2 * BUDGET.total)
    assert 3.9 < ledger.entries.epsilon_spent <= 4


def test_a_sum_is_paid_for_before_it_is_seen_and_a_replay_is_free(network, tmp_path):
    grid, path = network([(1, 1)] * 5), tmp_path / "privacy.json"

    def run(crash=False):
        federation = grid.federation(journal=Journal(tmp_path / "sums"), ledger=Ledger(path, BUDGET))
        federation.watch = lambda question: sys.exit() if crash and question.state == "unmasking" else None
        return federation.sum(CLASSES)

    with pytest.raises(SystemExit):
        run(crash=True)
    assert spent(Ledger(path, BUDGET))
    first, replayed = run(), run()
    assert (first.values.tolist(), first.noise) == (replayed.values.tolist(), replayed.noise)
    assert spent(Ledger(path, BUDGET)) == pytest.approx(BUDGET.planned("training", CLASSES.share))


@pytest.mark.parametrize("other", [None, Budget(epsilon=8, delta=1e-6, monitoring=0.2)])
def test_a_budget_in_use_cannot_be_raised_or_dropped(tmp_path, other):
    Ledger(tmp_path / "privacy.json", BUDGET).charge("training", "updates", 0.01)
    with pytest.raises(UserError, match="restore those settings"):
        Ledger(tmp_path / "privacy.json", other)


def test_no_role_plans_more_than_it_has():
    assert all(sum(shares.values()) < 0.99 for shares in PURPOSES.values())
