"""How long it is worth waiting for an exchange in which no one drops out.

One dropout costs a block of five, and with it the small subgroups. Asking again costs only time, since an
abandoned sum reveals nothing.
"""

import statistics
from collections.abc import Sequence

TRIES = 400
DEADLINES = 10
"""The longest wait for one sum, in deadlines."""
TOO_MANY_DROPOUTS = 6
"""Where this many nodes drop out of a typical exchange, one without dropouts is too rare to wait for."""


def worth_another(silences: Sequence[frozenset[int]]) -> bool:
    """Going by the nodes that were silent in each try so far."""
    if not all(silences):  # no one dropped out, so too few are online
        return False
    if len(silences) < 8:
        return True
    stuck = frozenset.intersection(*silences[-8:])
    return len(silences) < TRIES and not stuck and statistics.mean(map(len, silences)) < TOO_MANY_DROPOUTS
