"""The one kind of question that the server asks: each participant computes a vector, and it gets the sum."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from numpy.typing import NDArray

from wearfair.roles import Role
from wearfair.sums.budget import Share
from wearfair.sums.fixed_point import MOST_IN_FOUR_BYTES
from wearfair.sums.packing import pack, unpack

HELLO = "query.hello"
"""The message type that asks a node how many participants it holds in each role."""
SUM = "train.sum"
"""The message type that carries a request."""
UNMASK = "query.unmask"
"""The message type that asks a holder for its group's masks."""


class Protection(Enum):
    """What an answer holds, and so what keeps one person's part in a sum of them from being worked out."""

    UPDATE = auto()
    """Figures that are new each time, of which a sample is enough."""
    SUMMARY = auto()
    """Figures that no other sum holds, so that none can be subtracted from it."""
    HEAD_COUNT = auto()
    """Ones and zeros. Their sums carry a little noise."""
    ROW_COUNTS = auto()
    """Counts that other sums hold too. Each participant's are multiplied by a secret weight."""
    SUBGROUP_COUNTS = auto()
    """Figures by subgroup. The task and its census give each participant a secret weight in each."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(ABC):
    """Its fields are all that a node needs besides its rows, so nodes may restart between any two tasks."""

    name: ClassVar[str]
    protection: ClassVar[Protection]

    role: Role = "training"

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of each participant's answer, and so of the sum."""

    @property
    @abstractmethod
    def bound(self) -> float:
        """Under differential privacy, each participant's answer is scaled down to this L2 norm."""

    @property
    @abstractmethod
    def share(self) -> Share:
        """Under differential privacy, what this one sum spends."""

    @property
    def census(self) -> "Task | None":
        """If the answer has cells: a task whose answer is 1 for each cell to which the participant adds.

        Its shape leads this task's shape. Cells with too few contributors stay masked.
        """
        return None

    @property
    def pause(self) -> float | None:
        """None for a *survey*, which waits for everyone.

        A *round* takes whoever is online. If some are away, it comes this share of a window after the last
        of its `series`.
        """
        return None

    @property
    def largest(self) -> NDArray[np.float32] | None:
        """Along the last axis, the size at which each figure is clipped, so that it needs fewer bytes."""
        return None

    @property
    def series(self) -> str:
        return self.name

    @cached_property
    def packed(self) -> bytes:
        return pack(self)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.name.encode() + self.packed).hexdigest()

    @property
    def occasion(self) -> str:
        """With its seed, a simulation draws the task's noise and secret weights from this.

        A task that holds trained weights leaves them out, or a difference in rounding would draw all anew.
        """
        return self.digest


Asked = TypeVar("Asked", bound=Task, covariant=True)


class UnknownTask(LookupError):
    """A request names a task that is not installed."""


@dataclass(frozen=True)
class Request(Generic[Asked]):
    """A task, with the terms that the federation sets for one attempt at its sum."""

    task: Asked
    participants: int = 1
    """How many are asked, which bounds each one's share of the fixed-point range."""
    noise: float = 0.0
    """Under differential privacy, the deviation of each participant's share of the noise."""
    count_noise: float = 0.0
    """Without it, the deviation of each participant's share of the noise on head counts."""

    @property
    def census(self) -> Task | None:
        """Under differential privacy the noise protects thin cells too."""
        return None if self.noise else self.task.census

    @property
    def units(self) -> NDArray[np.float32] | None:
        """If there are any, figures are summed as multiples of these, from −1 to 1."""
        return None if self.noise else self.task.largest

    @property
    def width(self) -> int:
        """The bytes that each figure of the sum needs."""
        return 4 if self.units is not None and self.participants <= MOST_IN_FOUR_BYTES else 8

    @property
    def length(self) -> int:
        """Of a node's vector: any census twice, first with noise and then exact, and then the figures."""
        return math.prod(self.task.shape) + (2 * math.prod(census.shape) if (census := self.census) else 0)

    def to_content(self) -> RecordDict:
        record = ConfigRecord({"name": self.task.name, "fields": self.task.packed})
        record.update(participants=self.participants, noise=self.noise, count_noise=self.count_noise)
        return RecordDict({"task": record})

    @classmethod
    def from_content(cls, content: RecordDict, installed: Mapping[str, type[Asked]]) -> Self:
        record: Any = content["task"]
        if record["name"] not in installed:
            raise UnknownTask(f"unknown task {record['name']!r}")
        task = unpack(installed[record["name"]], record["fields"])
        return cls(task, record["participants"], record["noise"], record["count_noise"])


def pack_sum(values: NDArray[np.int64], held: int) -> RecordDict:
    """A node's reply to a request: the fixed-point sum over its `held` participants, and nothing else."""
    return RecordDict(
        {"sum": ConfigRecord({"values": values.astype("<i8", copy=False).tobytes(), "held": held})}
    )


def unpack_sum(content: RecordDict) -> tuple[NDArray[np.int64], int]:
    record: Any = content["sum"]
    return np.frombuffer(record["values"], "<i8"), record["held"]
