"""What a strategy works with: the federation, the settings, and someone to tell."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from wearfair.events import Event, Listener, Note
from wearfair.model.model import Manifest, Model
from wearfair.settings import Settings
from wearfair.strategies.pool import Pool
from wearfair.sums.federation import Federation
from wearfair.tasks.counting import LogRows

MOST_WEIGHT = 3.0
"""No participant counts for more than this many times the geometric mean of everyone's labelled rows."""


class Checkpoint(NamedTuple):
    strategy: str
    stage: str
    round: int
    rounds: int
    model: Model
    kept: bool = False
    """Whether it is the one that validation has chosen, which is shown again once it has."""


Observer = Callable[[Checkpoint], None]


@dataclass(frozen=True)
class Job:
    federation: Federation
    manifest: Manifest
    settings: Settings
    listener: Listener = lambda event: None
    pool: Pool | None = None
    """Only a simulation has one, and only for a strategy that cannot work from sums."""
    observer: Observer = lambda checkpoint: None
    """It is shown each checkpoint as it is made, and has no way to answer."""

    @property
    def private(self) -> bool:
        """Whether sums are under differential privacy."""
        return self.federation.ledger.budget is not None

    @cached_property
    def most_rows(self) -> float | None:
        """None under differential privacy, which clips each participant's answer anyway."""
        if self.private:
            return None
        people, logarithms = self.federation.sum(LogRows()).values
        return MOST_WEIGHT * math.exp(logarithms / max(people, 1))

    def signal(self) -> float:
        assert self.federation.ledger.budget
        return self.federation.ledger.budget.signal(self.federation.size("training"))

    def seed(self, *purpose: object) -> int:
        """Depends on the run's seed and on `purpose` alone."""
        return int.from_bytes(hashlib.sha256(repr((self.settings.seed, *purpose)).encode()).digest()[:4])

    def tell(self, event: Event) -> None:
        self.listener(event.model_copy(update={"strategy": self.settings.strategy}))

    def note(self, text: str) -> None:
        self.tell(Note(text=text))
