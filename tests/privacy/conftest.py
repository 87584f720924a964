import numpy as np
import polars as pl
import pytest

from wearfair.client.node import Node
from wearfair.client.secure import secure_mod
from wearfair.data.samples import read_samples
from wearfair.simulation.grid import LocalGrid
from wearfair.sums.clock import VirtualClock
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.masks import Holder
from wearfair.sums.roster import Roster

HOUR = 3600


class Network(LocalGrid):
    """Nodes that are away or silent when told to, and a record of everything that the server gets."""

    def __init__(self, nodes, secure=True):
        self.holders = {node: Holder(None, 5) for node in range(1, len(nodes) + 1)}
        super().__init__(nodes, [secure_mod(lambda context: self.holders[context.node_id])] if secure else [])
        self.secure, self.clock = secure, VirtualClock(HOUR / 2)
        self.silent, self.offline, self.away = set(), set(), lambda node, hour: False
        self.spoil, self.received, self.questions = lambda reply: None, [], []

    def federation(self, *, hours=0, journal=None, ledger=None, file=None, **rules):
        roster = Roster(self, self.clock, window=hours * HOUR, file=file)
        return Federation(
            self, Rules(**{"masked": self.secure, **rules}), journal, ledger, roster, self._note
        )

    def _note(self, question):
        if question.state in ("sum", "abandon"):
            self.questions.append(question)

    @property
    def hour(self):
        return self.clock.now() / HOUR

    def get_node_ids(self):
        return [node for node in self.nodes if node not in self.offline and not self.away(node, self.hour)]

    def deliver(self, messages):
        online = self.get_node_ids()
        replies = super().deliver(
            [
                message
                for message in messages
                if (node := message.metadata.dst_node_id) in online
                and not ("task" in message.content and node in self.silent)
            ]
        )
        for reply in replies:
            self.spoil(reply)
        self.received += replies
        return replies


@pytest.fixture
def recording():
    return Network


@pytest.fixture
def network():
    """Builds a network of training participants from each one's rows in each class."""

    def build(counts, *, secure=True, per_node=1):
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
