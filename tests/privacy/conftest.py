import random

import numpy as np
import polars as pl
import pytest

from wearfair.client.node import Node
from wearfair.client.secure import secure_mod
from wearfair.data.samples import read_samples
from wearfair.simulation.grid import LocalGrid


class Network(LocalGrid):
    """Nodes that fall silent when told to, or by chance, and a record of everything that the server gets."""

    def __init__(self, nodes, secure):
        super().__init__(nodes, [secure_mod(lambda context: self.nodes[context.node_id])] if secure else [])
        self.silent, self.offline, self.dropout = set(), set(), 0.0
        self.received, self.masked = [], []
        self._chance = random.Random(0)

    def get_node_ids(self):
        return [node for node in self.nodes if node not in self.offline]

    def deliver(self, messages):
        def arrives(message):
            if "task" not in message.content:
                return True
            return message.metadata.dst_node_id not in self.silent and self._chance.random() >= self.dropout

        messages = sorted(messages, key=lambda message: message.metadata.dst_node_id)  # seats are not seeded
        replies = super().deliver([message for message in messages if arrives(message)])
        if messages and "task" in messages[0].content and "secure" in messages[0].content:
            self.masked += [reply.content["secure"]["answer"] for reply in replies if reply.has_content()]
        self.received += replies
        return replies


@pytest.fixture
def recording():
    return Network


@pytest.fixture
def network():
    """Builds a network of training participants from each one's rows in each class."""

    def build(counts, *, secure=False, per_node=1):
        rows = [
            (f"p{person:04}", f"class {label}", float(row))
            for person, own in enumerate(counts)
            for row, label in enumerate(np.repeat(np.arange(len(own)), own))
        ]
        samples = read_samples(pl.DataFrame(rows, ["participant", "label", "x"], orient="row"))
        people = samples.participants
        groups = [people[first : first + per_node] for first in range(0, len(people), per_node)]
        return Network([Node(samples, dict.fromkeys(group, "training")) for group in groups], secure)

    return build
