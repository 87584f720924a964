"""The one kind of question that the server asks: each participant computes a vector, and it gets the sum."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from flwr.app import ConfigRecord, RecordDict
from numpy.typing import NDArray

from wearfair.roles import Role
from wearfair.sums.budget import Share
from wearfair.sums.packing import pack, unpack

HELLO = "query.hello"
"""The message type that asks a node how many participants it holds in each role."""
SUM = "train.sum"
"""The message type that carries a request."""


class Protection(Enum):
    """What an answer holds, and so how sums of it are kept from being subtracted from each other."""

    UPDATE = auto()
    """Figures that are new each time. Any participants may be counted, and a sample is enough."""
    HEAD_COUNT = auto()
    """Ones and zeros. All head counts of training participants count the same blocks."""
    SUMMARY = auto()
    """Fixed figures that no other kind of task holds, so it has blocks of its own."""
    ROW_COUNTS = auto()
    """Fixed figures that other kinds hold too, so it counts its role's blocks."""
    REPEATED_ROW_COUNTS = auto()
    """The same, asked for so often that blocks are first cut as small as they may be."""
    EVALUATION = auto()
    """Figures by subgroup. It counts its role's blocks even under differential privacy."""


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

        Its shape leads this task's shape. Cells with too few contributors are left out of the sum.
        """
        return None

    @cached_property
    def packed(self) -> bytes:
        return pack(self)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.name.encode() + self.packed).hexdigest()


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
    cells: NDArray[np.bool_] | None = None
    """The cells that are asked for, in the shape of the census."""

    def to_content(self) -> RecordDict:
        record = ConfigRecord({"name": self.task.name, "fields": self.task.packed})
        record.update(participants=self.participants, noise=self.noise)
        if self.cells is not None:
            record.update(cells=self.cells.tobytes(), cell_axes=self.cells.ndim)
        return RecordDict({"task": record})

    @classmethod
    def from_content(cls, content: RecordDict, installed: Mapping[str, type[Asked]]) -> Self:
        record = content.config_records["task"]
        if (name := str(record["name"])) not in installed:
            raise UnknownTask(f"unknown task {name!r}")
        task, cells = unpack(installed[name], cast(bytes, record["fields"])), None
        if "cells" in record:
            shape = task.shape[: cast(int, record["cell_axes"])]
            cells = np.frombuffer(cast(bytes, record["cells"]), np.bool_).reshape(shape)
        return cls(task, cast(int, record["participants"]), cast(float, record["noise"]), cells)


def pack_sum(values: NDArray[np.int64]) -> RecordDict:
    """A node's reply to a request: the fixed-point sum over its participants, and nothing else."""
    return RecordDict({"sum": ConfigRecord({"values": values.astype("<i8", copy=False).tobytes()})})


def unpack_sum(content: RecordDict) -> NDArray[np.int64]:
    return np.frombuffer(cast(bytes, content["sum"]["values"]), "<i8")
