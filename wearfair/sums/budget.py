"""A budget of differential privacy, and how it is divided.

Every release is a Gaussian mechanism. One whose noise is z times the bound on a participant's answer *costs*
1/z², and any sequence of them is exactly as private as one whose cost is the total (Dong, Roth and Su,
"Gaussian differential privacy", 2022). That holds even when each cost is chosen after seeing earlier releases
(Smith and Thakurta, "Fully adaptive composition for Gaussian differential privacy", 2022).

A participant has one role and is in no other role's sums, so each role has the whole budget to itself.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict

from wearfair.roles import Role

Purpose = Literal["scaling", "updates", "prototypes", "decisions", "evaluation", "monitoring"]


@dataclass(frozen=True)
class Share:
    """A part of what a role may spend on one purpose."""

    purpose: Purpose
    fraction: float

    def __truediv__(self, sums: float) -> "Share":
        return Share(self.purpose, self.fraction / sums)


PURPOSES: dict[Role, dict[Purpose, float]] = {
    "training": {"scaling": 0.25, "updates": 0.67, "prototypes": 0.05},
    "validation": {"decisions": 0.45, "evaluation": 0.52},
    "held_out": {"evaluation": 0.97},
}
"""How a role's budget is divided once monitoring has had its share. What is over pays for repeated sums."""

SHARES = {
    "ranges": Share("scaling", 0.8),
    "classes": Share("scaling", 0.18),
    "weights by cluster": Share("scaling", 0.02),
    "one network": Share("updates", 0.5),
    "pretraining before adaptation": Share("updates", 0.4),
    "adaptation": Share("updates", 0.09),
    "prototypes": Share("prototypes", 0.8),
    "profile": Share("prototypes", 0.14),
    "checkpoints": Share("decisions", 0.4),
    "thresholds": Share("decisions", 0.55),
    "members": Share("evaluation", 0.08),
    "tallies": Share("evaluation", 0.52),
    "deviations": Share("evaluation", 0.4),
    "arrivals": Share("monitoring", 0.1),
    "shifts": Share("monitoring", 0.9),
    "none": Share("updates", 0),
}
"""How each purpose's is divided. A line that pays for several sums is split evenly among them.

Tasks on the last line are never asked under a budget.
"""


class Budget(BaseModel):
    model_config = ConfigDict(frozen=True)

    epsilon: float
    delta: float
    monitoring: float
    """The share of the cost that is kept for monitoring."""

    @cached_property
    def total(self) -> float:
        """The most that one role's releases may cost."""
        from dp_accounting import get_sigma_gaussian  # Slow to import, and most runs have no budget.

        # A hair below, since the accountant's root search may land on either side.
        return float(get_sigma_gaussian(self.epsilon, self.delta)) ** -2 * (1 - 1e-9)

    def pool(self, purpose: str) -> float:
        """The cost that `purpose` draws on: monitoring has a pool of its own, and the rest share one."""
        return self.total * (self.monitoring if purpose == "monitoring" else 1 - self.monitoring)

    def planned(self, role: Role, share: Share) -> float:
        """The cost of a release that takes this share."""
        of_role = 1 if share.purpose == "monitoring" else PURPOSES[role][share.purpose]
        return share.fraction * self.pool(share.purpose) * of_role

    def signal(self, participants: int) -> float:
        """How many deviations of noise their sum would stand above, were it the only one and all agreed."""
        return participants * math.sqrt(self.pool("updates"))

    def epsilon_at(self, cost: float) -> float:
        from dp_accounting import get_epsilon_gaussian

        return float(get_epsilon_gaussian(cost**-0.5, self.delta)) if cost else 0.0
