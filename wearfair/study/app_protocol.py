"""What the two halves of a user's own Flower app tell each other, in place of a study's schema and kits."""

from pydantic import BaseModel, Field

from wearfair.data.samples import Columns
from wearfair.roles import Role

DESCRIBE = "query.describe"
"""The message type that asks a node for its `Description`."""
RECORD, FIELD = "wearfair", "json"
"""Where a message holds a `Description` or `Terms`."""


class Description(BaseModel):
    """It is sent in the clear, so it holds no value from any row."""

    columns: Columns
    header: tuple[str, ...]
    """The other columns, less any attributes."""
    words: tuple[str, ...]
    """Those of them that hold words."""
    given: dict[Role, int]
    """How many participants have each role by their owner's choice."""
    free: int = Field(ge=0, lt=2**24)
    """How many are still to be dealt one."""
    synthetic: bool = False
    """Whether they are of the generated cohort."""
    partition: int = 0
    """In Flower's simulation, whose node ids change from run to run."""

    @property
    def participants(self) -> int:
        return self.free + sum(self.given.values())


class Terms(BaseModel):
    """They go with every message, so a node that restarts has lost nothing."""

    features: tuple[str, ...]
    classes: tuple[str, ...] | None = None
    """None until they are agreed."""
    label_delay: str | None = None
    seats: tuple[Role, ...] = ()
    """The roles of this node's free participants."""
    seed: int = 0
