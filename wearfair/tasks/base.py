"""A task with its second half: what a participant computes."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wearfair.model.model import Manifest, Model
from wearfair.sums.budget import SHARES
from wearfair.sums.packing import Array, sent_as
from wearfair.sums.task import Protection, Task
from wearfair.tasks.group import Group

TASKS: dict[str, type["GroupTask"]] = {}

SentModel = Annotated[
    Model,
    sent_as(
        tuple[Manifest, dict[str, Array]],
        lambda model: (model.manifest, model.arrays),
        lambda parts: Model.from_arrays(*parts),
    ),
]


class GroupTask(Task):
    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    @abstractmethod
    def answer(self, group: Group) -> Iterator[Tensor]:
        """The answers of the group's participants, in chunks of [people, *shape]."""

    def partial_sums(self, group: Group) -> Iterator[Tensor]:
        """As `answer`, but some may be added up already. It is used where none is clipped or weighted."""
        return self.answer(group)

    def taking_part(self, group: Group) -> NDArray[np.int64]:
        """The places of those who answer."""
        return group.taking_part(None)


class Census(GroupTask):
    """It travels inside the task whose cells it counts, and never under differential privacy."""

    protection = Protection.HEAD_COUNT
    bound = 1.0
    share = SHARES["none"]


class LabelCensus(Census):
    """1 if the participant has labelled rows."""

    shape = ()

    def answer(self, group: Group) -> Iterator[Tensor]:
        return present([group.labelled_rows])


def present(answers: Iterable[Tensor]) -> Iterator[Tensor]:
    """1 for each figure that isn't zero, so that the sum counts contributors."""
    return ((chunk != 0).float() for chunk in answers)
