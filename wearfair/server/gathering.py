"""Waiting until enough participants have visited for a run to begin."""

import math
from collections.abc import Callable, Collection, Mapping

from wearfair.roles import MIN_PARTICIPANTS, ROLES, Role
from wearfair.sums.roster import Roster

GRACE = 10.0
"""Once enough have come, a run waits for more until none has for this many seconds."""

Counts = dict[Role, int]


def gather(
    roster: Roster,
    wanted: Callable[[], Mapping[Role, int]],
    enrolled: Callable[[], Collection[int]],
    *,
    insist: bool = False,
    tell: Callable[[Counts, Counts], None] = lambda seen, needed: None,
) -> None:
    """Wait until the `wanted` participants of each role have been seen, though never all at once.

    Unless told to `insist`, settle for the minimum a window after it has been reached.
    """
    clock, most, grew, minimal = roster.clock, 0, roster.clock.now(), math.inf
    while True:
        roster.look()
        seen, now = {role: sum(roster.expected(role).values()) for role in ROLES}, clock.now()
        if sum(seen.values()) > most:
            most, grew = sum(seen.values()), now
        minimal = min(minimal, now) if min(seen.values()) >= MIN_PARTICIPANTS else math.inf
        settled = not insist and now >= minimal + roster.window
        needed = {
            role: MIN_PARTICIPANTS if settled else max(MIN_PARTICIPANTS, count)
            for role, count in wanted().items()
        }
        tell(seen, needed)
        if all(seen[role] >= needed[role] for role in ROLES) and (
            now - grew > GRACE or roster.seen.keys() >= set(enrolled())
        ):
            return
        clock.sleep(clock.tick)
