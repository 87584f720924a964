"""Spreading a fold's participants over workers."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from wearfair.client.node import Node
from wearfair.client.secure import secure_mod
from wearfair.data.samples import Samples
from wearfair.roles import Role
from wearfair.simulation.grid import LocalGrid


@dataclass(frozen=True, eq=False)
class Shard:
    """The participants of one worker: one node for all of them, or under secure aggregation one for each."""

    samples: Samples
    roles: Mapping[str, Role]
    first_id: int
    device: str
    secure_minimum: int | None
    attributes: pl.DataFrame | None = None
    """Only for held-out participants, whose audit reads them."""

    @property
    def node_ids(self) -> range:
        return range(self.first_id, self.first_id + (len(self.roles) if self.secure_minimum else 1))

    def grid(self) -> LocalGrid:
        if not self.secure_minimum:
            return LocalGrid(
                [Node(self.samples, self.roles, self.attributes, self.device)], first_id=self.first_id
            )
        nodes = [
            Node(self.samples.select([name]), self.roles, self.attributes, self.device) for name in self.roles
        ]
        mod = secure_mod(lambda context: nodes[context.node_id - self.first_id], minimum=self.secure_minimum)
        return LocalGrid(nodes, [mod], self.first_id)


def divide(samples: Samples, roles: Mapping[str, Role], parts: int) -> Iterator[dict[str, Role]]:
    """`roles` in at most `parts` parts, each with a like share of every role's participants and rows."""
    rows = dict(zip(samples.participants, np.bincount(samples.owner), strict=True))
    queue = sorted(roles, key=lambda name: (roles[name], -rows[name]))
    for part in range(min(parts, len(queue))):
        yield {name: roles[name] for name in itertools.islice(queue, part, None, parts)}
