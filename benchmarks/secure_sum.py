"""A secure sum against Flower's SecAgg+, and its cost for each node as the cohort grows.

    python benchmarks/secure_sum.py

Both run whole, server and nodes, through Flower messages in one process, on the same 20,000 values a node.
"""

import logging
import os
import statistics
import time
from collections import Counter

from wearfair.sums.budget import SHARES
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

import numpy as np
import polars as pl
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key

from wearfair.client.node import Node
from wearfair.client.secure import secure_mod
from wearfair.data.samples import read_samples
from wearfair.simulation.grid import LocalGrid, SimulatedGrid
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.masks import Holder

VALUES = np.random.default_rng(0).uniform(-1, 1, 20_000).astype(np.float32)
SHARES_OF_A_KEY, THRESHOLD = 43, 17
"""With these, SecAgg+ outlasts the dropout of 30% of 85 nodes."""


class Values(GroupTask):
    name, protection = "values", Protection.UPDATE
    shape, bound, share = VALUES.shape, 1.0, SHARES["one network"]

    def answer(self, group):
        yield torch.tensor(VALUES[None])


class TimedGrid(LocalGrid):
    """Adds up the nodes' time, and the bytes of the protocol in both directions."""

    def __init__(self, size):
        samples = read_samples(
            pl.DataFrame({"participant": ["a", "a"], "label": ["x", "y"], "f": [0.0, 1.0]})
        )
        node = Node(samples, {"a": "training"})
        holders = [Holder(None, 5) for _ in range(size + 1)]
        super().__init__([node] * size, [secure_mod(lambda context: holders[context.node_id])])
        self.cost = Counter()

    def deliver(self, messages):
        start = time.process_time()
        replies = super().deliver(messages)
        self.cost["seconds"] += time.process_time() - start
        for message in (*messages, *replies):
            self.cost["bytes"] += sum(
                record.count_bytes() for record in message.content.config_records.values()
            )
        return replies


def ours(size):
    """Seconds in all, and a node's seconds and bytes, for a first sum: one that still has to fetch keys."""
    grid = TimedGrid(size)
    start = time.process_time()
    total = Federation(grid, Rules(masked=True)).sum(Values())
    seconds = time.process_time() - start
    np.testing.assert_allclose(total.values / size, VALUES, atol=1e-7)
    return seconds, grid.cost["seconds"] / size, grid.cost["bytes"] / size


class Constant(NumPyClient):
    def fit(self, parameters, config):
        return [VALUES], 1000, {}


class FlowerGrid(SimulatedGrid):
    def __init__(self, size):
        super().__init__()
        self.app = ClientApp(lambda context: Constant().to_client(), mods=[secaggplus_mod])
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in range(1, size + 1)}

    def get_node_ids(self):
        return list(self.contexts)

    def deliver(self, messages):
        for message in messages:
            # The mod consumes its configuration, which a real grid would have copied.
            copies = {
                name: ConfigRecord(dict(record)) for name, record in message.content.config_records.items()
            }
            message.content = RecordDict({**message.content, **copies})
            yield self.app(message, self.contexts[message.metadata.dst_node_id])


def flowers(size):
    grid = FlowerGrid(size)
    state = {MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: 1}), MAIN_PARAMS_RECORD: ArrayRecord()}
    context = LegacyContext(Context(1, 0, {}, RecordDict(state), {}), strategy=FedAvg())
    for node in grid.get_node_ids():
        context.client_manager.register(GridClientProxy(node, grid, 1))
    start = time.process_time()
    SecAggPlusWorkflow(SHARES_OF_A_KEY, THRESHOLD)(grid, context)
    seconds = time.process_time() - start
    np.testing.assert_allclose(context.state[MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0], VALUES, atol=1e-4)
    return seconds


def median_of(runs, size):
    return [statistics.median(figures) for figures in zip(*(ours(size) for _ in range(runs)), strict=True)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    mine, theirs = median_of(3, 85)[0], flowers(85)
    print(f"85 nodes: wearfair {mine:.2f} s, SecAgg+ {theirs:.2f} s, {theirs / mine:.0f} times as long\n")
    print("nodes  ms a node  kB a node")
    for size in (85, 250, 1000):
        _, seconds, sent = median_of(3, size)
        print(f"{size:5} {seconds * 1e3:10.1f} {sent / 1e3:10.0f}")
