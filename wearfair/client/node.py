"""The participants that one process holds: one on a phone, all of them in the local simulator."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
import torch
from flwr.app import RecordDict
from numpy.typing import NDArray

from wearfair.client.contribution import contribute
from wearfair.data.samples import Samples
from wearfair.roles import Role
from wearfair.sums.task import Request
from wearfair.tasks import TASKS
from wearfair.tasks.group import Group


class Node:
    def __init__(
        self,
        samples: Samples,
        roles: Mapping[str, Role],
        attributes: pl.DataFrame | None = None,
        device: str = "cpu",
        folder: Path | None = None,
        secret: bytes | None = None,
    ) -> None:
        self.samples = samples
        self.roles = roles
        self.attributes = attributes
        """Read only by evaluation tasks."""
        self.device = torch.device(device)
        self.folder = folder
        """Where monitoring remembers which rows are new."""
        self.secret = secret
        """A simulation's seed, from which secret weights then come. Otherwise they are new in each answer."""
        self._groups: dict[Role, Group] = {}

    def group(self, role: Role) -> Group:
        if role not in self._groups:
            members = {name for name in self.samples.participants if self.roles.get(name) == role}
            self._groups[role] = Group(
                self.samples, members, self.attributes, self.device, self.folder, self.secret
            )
        return self._groups[role]

    def answer(self, content: RecordDict) -> tuple[NDArray[np.int64], int]:
        """The vector for a request, and how many participants are in it."""
        request = Request.from_content(content, TASKS)
        group = self.group(request.task.role)
        return contribute(request, group), len(request.task.taking_part(group))
