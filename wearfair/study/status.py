"""Where a deployed study stands. The server writes it; `wearfair status` and the operator's page read it."""

import time
from typing import Literal

from pydantic import BaseModel

from wearfair.roles import Role, spoken

HEARTBEAT = 5.0
"""A running server rewrites its status at least this often, in seconds."""

State = Literal["stopped", "waiting", "training", "monitoring", "failed"]


class Status(BaseModel):
    format: Literal[1] = 1
    updated: float = 0.0
    """Unix time."""
    state: State = "stopped"
    problem: str = ""
    """Why the run is held up or has failed."""
    settings_problem: str = ""
    """Why the next run could not begin with `training.toml` as it is."""

    run: int = 0
    """Counts from 1, and rises with each retraining."""
    strategy: str = ""
    stage: str = ""
    round: int = 0
    rounds: int = 0

    nodes_online: int = 0
    nodes_asked: int = 0
    nodes_dropped: int = 0
    """Of the nodes asked for the latest sum, those whose answer did not come."""
    sums: int = 0
    sums_abandoned: int = 0
    dropouts: int = 0
    """These three count from the server's start."""

    question: str = ""
    """What the open questions still wait for."""
    awaited: list[int] = []
    """The nodes whose answers they want."""
    garbled: list[int] = []
    """The nodes whose latest answer was."""

    participants: dict[Role, int] = {}
    """Seen lately, as last counted."""
    needed: dict[Role, int] = {}

    @property
    def running(self) -> bool:
        return self.state not in ("stopped", "failed") and time.time() - self.updated < 3 * HEARTBEAT

    @property
    def short(self) -> dict[Role, int]:
        """How many more participants each role needs."""
        lacking = {role: needed - self.participants.get(role, 0) for role, needed in self.needed.items()}
        return {role: count for role, count in lacking.items() if count > 0}

    @property
    def shortage(self) -> str:
        return ", ".join(
            f"{spoken(role)} is short by {count} ({self.needed[role] - count} of {self.needed[role]} seen)"
            for role, count in self.short.items()
        )
