"""The budget that sums have spent so far, or else that they were released without one."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from wearfair.errors import UserError
from wearfair.files import read_document, write_atomically
from wearfair.roles import Role, spoken
from wearfair.sums.budget import Budget, Share


class BudgetSpent(UserError):
    """Too little of the budget is left for a release to be worth its noise."""


class Entries(BaseModel):
    format: Literal[1] = 1
    budget: Budget | None = None
    spent: dict[str, dict[str, float]] = {}
    """The cost so far, by role and purpose."""
    replanned: dict[str, float] = {}
    """The part of each role's budget that was left when its run last had to begin again."""

    @property
    def epsilon_spent(self) -> float | None:
        """For the participants who have spent most. None without a budget."""
        most = max((sum(costs.values()) for costs in self.spent.values()), default=0)
        return self.budget.epsilon_at(most) if self.budget else None


class Ledger:
    """Written before each sum is unmasked, so a crash can waste budget but never win it back.

    With no `path` it lasts as long as the process, which is enough for a simulation.
    """

    def __init__(self, path: Path | None = None, budget: Budget | None = None) -> None:
        self.path, self.budget = path, budget
        self.entries = read_document(path, Entries) if path and path.exists() else Entries(budget=budget)
        if self.entries.budget != budget:
            promised = self.entries.budget or "no epsilon"
            raise UserError(
                f"{path} records sums that were released under other privacy settings ({promised}). "
                "What participants were promised can't change afterwards: restore those settings."
            )

    def quote(self, role: Role, share: Share) -> float:
        """What the next release may cost: as planned, or less where repeats have eaten into the pool."""
        assert self.budget
        purpose, planned = share.purpose, self.budget.planned(role, share)
        if purpose != "monitoring":
            planned *= self.entries.replanned.get(role, 1)
        left = self._left(role, purpose)
        # Never quite emptying the pool leaves something for a last sum that a crash makes us ask twice.
        cost = (
            planned
            if planned <= 0.8 * left or planned <= left - 0.01 * self.budget.pool(purpose)
            else left / 2
        )
        if cost <= planned / 20:
            raise BudgetSpent(
                f"The privacy budget (ε = {self.budget.epsilon:g}) has nothing left for {purpose} "
                f"among {spoken(role)} participants, so no more of it will be released."
            )
        return cost

    def charge(self, role: str, purpose: str, cost: float) -> None:
        if not self.budget:
            if self.path and not self.path.exists():
                self._save()
            return
        if cost > self._left(role, purpose):
            raise BudgetSpent(f"A release for {purpose} would pass the privacy budget.")
        costs = self.entries.spent.setdefault(role, {})
        costs[purpose] = costs.get(purpose, 0) + cost
        self._save()

    def replan(self) -> None:
        """Fit a whole run into what is left."""
        if self.budget:
            pool = self.budget.pool("updates")
            self.entries.replanned = {role: self._left(role, "updates") / pool for role in self.entries.spent}
            self._save()

    def _left(self, role: str, purpose: str) -> float:
        assert self.budget
        costs = self.entries.spent.get(role, {})
        same_pool = (
            cost for other, cost in costs.items() if (other == "monitoring") == (purpose == "monitoring")
        )
        return self.budget.pool(purpose) - sum(same_pool)

    def _save(self) -> None:
        if self.path:
            write_atomically(self.path, self.entries.model_dump_json())
