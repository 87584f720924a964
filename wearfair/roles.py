"""Dealing roles to participants one at a time, so that the shares are right however many have joined."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

Role = Literal["training", "validation", "held_out"]
ROLES: tuple[Role, ...] = ("training", "validation", "held_out")

MIN_PARTICIPANTS = 5
"""The fewest people in any sum, in any subgroup that is judged, and so in any role."""
PROPORTIONS: dict[Role, float] = {"training": 0.64, "validation": 0.16, "held_out": 0.2}
"""A fifth are held out, and a fifth of the rest validate."""


def deal(taken: Iterable[Role], count: int, *, fewest: int = MIN_PARTICIPANTS) -> list[Role]:
    """The roles of the next `count` participants: each role is filled to `fewest`, then kept at its share."""
    held = Counter(taken)
    dealt: list[Role] = []
    for _ in range(count):
        role = min(ROLES, key=lambda role: (min(held[role], fewest), (held[role] + 0.5) / PROPORTIONS[role]))
        held[role] += 1
        dealt.append(role)
    return dealt


def spoken(role: Role) -> str:
    return role.replace("_", "-")


def tally(counts: Mapping[Role, int]) -> str:
    return ", ".join(f"{counts[role]} {spoken(role)}" for role in ROLES if counts.get(role)) or "no one"
