"""Spreading a fold's participants over workers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import polars as pl

from wearfair.client.node import Node
from wearfair.client.secure import secure_mod
from wearfair.data.samples import Samples
from wearfair.model.randomness import uniform
from wearfair.roles import Role
from wearfair.simulation.blocks import BLOCK, Block, BlockNode
from wearfair.simulation.grid import LocalGrid
from wearfair.sums.masks import Holder

Local = TypeVar("Local", bound=LocalGrid)


@dataclass(frozen=True, eq=False)
class Shard:
    """The participants of one worker: one node for all of them, or under secure aggregation one for each."""

    samples: Samples
    roles: Mapping[str, Role]
    first_id: int
    device: str
    secure_minimum: int | None
    seed: int
    attributes: pl.DataFrame | None = None
    """Only where the gate or the audit is made from sums."""
    sampled: float = 1.0
    """The share of training participants who are in each round, where the server can't choose among them."""

    @property
    def node_ids(self) -> range:
        return range(self.first_id, self.first_id + (len(self.roles) if self.secure_minimum else 1))

    def divided(self, parts: int) -> Iterator["Shard"]:
        """At most so many shards, each with a like share of every role's participants and rows."""
        rows = dict(zip(self.samples.participants, np.bincount(self.samples.owner), strict=True))
        queue = sorted(self.roles, key=lambda name: (self.roles[name], -rows[name]))
        for part in range(min(parts, len(queue))):
            roles = {name: self.roles[name] for name in queue[part::parts]}
            first_id = self.first_id + part * len(queue)
            yield replace(self, samples=self.samples.select(roles), roles=roles, first_id=first_id)

    def node(self, samples: Samples) -> Node:
        node = Node(samples, self.roles, self.attributes, self.device, secret=self.seed.to_bytes(4))
        if self.sampled < 1 and not self.secure_minimum:
            # Everyone's turn comes round as often as anyone else's, whoever shares their node.
            turns, share = uniform(node.group("training").keys, self.seed + 3, 1)[:, 0], self.sampled
            node.group("training").sample = lambda round: np.flatnonzero((turns + round * share) % 1 < share)
        return node

    def grid(self) -> LocalGrid:
        return self.grid_of(LocalGrid)

    def grid_of(self, kind: type[Local]) -> Local:
        # Once glibc has freed a block this large, it keeps smaller ones, which spares rounds page faults.
        np.empty(30 << 20, np.uint8)
        if not self.secure_minimum:
            return kind([self.node(self.samples)], first_id=self.first_id)
        names, nodes = list(self.roles), list[Node]()
        for part in (names[first : first + BLOCK] for first in range(0, len(names), BLOCK)):
            block = Block(self.node(self.samples.select(part)))
            nodes += [BlockNode(block, name) for name in part]
        holders = {node: Holder(None, self.secure_minimum) for node in self.node_ids}
        return kind(nodes, [secure_mod(lambda context: holders[context.node_id])], self.first_id)
