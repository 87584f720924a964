"""Differential privacy, checked from outside: by the noise that arrives, and by another accountant."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from probes import Constant, Labels
from prv_accountant import GaussianMechanism, PRVAccountant
from scipy.stats import kstest

from wearfair.client.contribution import contribute
from wearfair.errors import UserError
from wearfair.sums.budget import PURPOSES, Budget, Share
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.fixed_point import decode
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import BudgetSpent, Ledger
from wearfair.sums.secure import SecureSum
from wearfair.sums.summation import plain_sum
from wearfair.sums.task import Protection, Request

BUDGET = Budget(epsilon=4, delta=1e-6, monitoring=0.2)
CLASSES = Labels(protection=Protection.UPDATE, norm=3, spends=Share("updates", 0.1))


def spent(ledger):
    return sum(ledger.entries.spent["training"].values())


@pytest.mark.parametrize("epsilon", [1, 8])
def test_epsilon_agrees_with_an_independent_accountant(network, epsilon):
    ledger = Ledger(budget=Budget(epsilon=epsilon, delta=1e-6, monitoring=0.2))
    federation = Federation(network([(1, 1)] * 10, per_node=10), Rules(), ledger=ledger)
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
    total = Federation(grid, Rules(attempts=2), SecureSum(), ledger=ledger).sum(task)
    assert total.participants == 20 - silent * per_node
    assert total.values.var() == pytest.approx(total.noise**2, rel=0.04)
    assert kstest(total.values / total.noise, "norm").pvalue > 1e-9
    assert spent(ledger) == pytest.approx((task.bound / total.noise) ** 2)
    assert spent(ledger) <= BUDGET.planned("training", CLASSES.share) * (1 + 1e-12)


def test_a_budget_is_not_wasted_on_a_sample(network):
    grid, task = network([(1, 1)] * 20), CLASSES
    plain, private = (
        Federation(grid, Rules(sample=8), ledger=Ledger(budget=b)).sum(task) for b in (None, BUDGET)
    )
    assert (plain.participants, private.participants) == (8, 20)


def test_each_participant_is_clipped_by_themselves():
    request = Request(Labels(norm=5), 5, 1e-12)
    answers = torch.tensor([[30.0, 40.0], [0.5, 0.0], [float("nan"), float("inf")], [0.0, -1e30]])
    assert decode(contribute(request, [answers], 4)) == pytest.approx([3.5, -1], abs=1e-5)


def test_rounding_never_carries_an_answer_past_its_bound():
    request = Request(Labels(size=999, norm=1e-3), 1, 1e-12)
    for value in np.linspace(1, 2, 5):
        assert np.linalg.norm(decode(contribute(request, [torch.full((1, 999), value)], 1))) <= 1e-3


def test_cells_are_gated_by_noisy_counts(network):
    task = replace(CLASSES, gated=True)
    grid = network([(1, 1)] * 5)
    gates = {
        tuple(Federation(grid, Rules(), ledger=Ledger(budget=BUDGET)).sum(task).cells) for _ in range(30)
    }
    assert len(gates) > 1


def test_restarts_never_pass_the_budget_and_monitoring_keeps_its_share(network, tmp_path):
    grid, path = network([(1, 1)] * 5, per_node=5), tmp_path / "privacy.json"

    def restart_for_ever():
        for _ in range(100):
            Federation(grid, Rules(), ledger=Ledger(path, BUDGET)).sum(CLASSES)

    with pytest.raises(BudgetSpent, match="nothing left for updates"):
        restart_for_ever()
    ledger = Ledger(path, BUDGET)
    assert spent(ledger) <= 0.8 * BUDGET.total
    total = Federation(grid, Rules(), ledger=ledger).sum(replace(CLASSES, spends=Share("monitoring", 0.98)))
    assert (CLASSES.bound / total.noise) ** 2 == pytest.approx(0.98 * 0.2 * BUDGET.total)
    assert 3.9 < ledger.entries.epsilon_spent <= 4


def test_a_sum_is_paid_for_before_it_is_seen_and_a_replay_is_free(network, tmp_path):
    grid, path = network([(1, 1)] * 5), tmp_path / "privacy.json"

    def crashing(*arguments):
        plain_sum(*arguments)
        raise SystemExit

    def run(summation):
        return Federation(grid, Rules(), summation, Journal(tmp_path / "sums"), Ledger(path, BUDGET)).sum(
            CLASSES
        )

    with pytest.raises(SystemExit):
        run(crashing)
    first, replayed = run(plain_sum), run(plain_sum)
    assert (first.values.tolist(), first.noise) == (replayed.values.tolist(), replayed.noise)
    assert spent(Ledger(path, BUDGET)) == pytest.approx(2 * BUDGET.planned("training", CLASSES.share))


@pytest.mark.parametrize("other", [None, Budget(epsilon=8, delta=1e-6, monitoring=0.2)])
def test_a_budget_in_use_cannot_be_raised_or_dropped(tmp_path, other):
    Ledger(tmp_path / "privacy.json", BUDGET).charge("training", "updates", 0.01)
    with pytest.raises(UserError, match="restore those settings"):
        Ledger(tmp_path / "privacy.json", other)


def test_no_role_plans_more_than_it_has():
    assert all(sum(shares.values()) < 0.99 for shares in PURPOSES.values())
