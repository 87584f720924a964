"""The time of one exchange with three nodes: wearfair's daemons against stock SuperNodes.

Both run the same ClientApp against the same server, over TLS on loopback. The server wakes at each reply for
both, so the stock nodes are spared the three seconds that Flower's own grid sleeps between looks.
An exchange is one step of a secure sum, whose task and answers each hold about 20,000 numbers.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from wearfair.server.conduct import StudyRunner
from wearfair.server.serving import serving
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.study.folder import Study
from wearfair.study.schema import draft_schema
from wearfair.tasks.scaling import BinCensus

NODES, PARTICIPANTS, NUMBERS = 3, 2, 20_000


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def daemon(kit, data):
    return ["wearfair", "client", kit.path, "--data", data]


def supernode(kit, data):
    return [
        *("flower-supernode", "--superlink", kit.address, "--port", str(free_port())),
        *("--root-certificates", kit.authority, "--auth-supernode-private-key", kit.key_file),
        *("--node-config", f'kit="{kit.path}" data="{data}"'),
    ]


def exchanges(command, sums, folder):
    """The seconds of each exchange in `sums` secure sums, and the last sum."""
    samples = synthetic_cohort(NODES * PARTICIPANTS)[0]
    samples.write_csv(folder / "all.csv")
    study = Study.create(
        folder / "study", draft_schema(folder / "all.csv"), host="127.0.0.1", port=free_port(), deadline=600
    )
    people = samples["participant"].unique().sort().to_list()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "FLWR_HOME": str(folder / "flwr"), "OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        fleet = stack.enter_context(serving(study))
        for node in range(NODES):
            kit = study.enroll(f"n{node}", folder / f"n{node}", participants=PARTICIPANTS, role="training")
            samples.filter(pl.col("participant").is_in(people[node::NODES])).write_csv(kit.path / "rows.csv")
            log = stack.enter_context((kit.path / "log").open("w"))
            process = subprocess.Popen(
                command(kit, kit.path / "rows.csv"), env=environment, stdout=log, stderr=log
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
        deadline = time.monotonic() + 120
        while len(fleet.get_node_ids()) < NODES:
            if time.monotonic() > deadline:
                sys.exit("The nodes did not connect.")
            time.sleep(0.1)

        federation = StudyRunner(study, fleet).federation()
        federation.roster.look()  # not timed: a stock node installs the app at its first message
        seconds, send_and_receive = [], fleet.send_and_receive

        def timed(messages, timeout):
            began = time.perf_counter()
            replies = send_and_receive(messages, timeout=timeout)
            seconds.append(time.perf_counter() - began)
            return replies

        fleet.send_and_receive = timed
        features = len(study.schema.features)
        bins = NUMBERS // features
        edges = np.tile(np.linspace(-10, 200, bins + 1), (features, 1))
        for number in range(sums):
            task = BinCensus(
                edges=edges + (sums - 1 - number)
            )  # the same edges would not be asked about twice
            total = federation.sum(task)
    return seconds, total


def main():
    results = {}
    for name, command, sums in (("stock SuperNodes", supernode, 1), ("wearfair daemons", daemon, 30)):
        with tempfile.TemporaryDirectory() as folder:
            seconds, total = exchanges(command, sums, Path(folder))
        results[name] = statistics.mean(seconds), total.values
        print(
            f"{name}: {len(seconds)} exchanges, mean {1000 * statistics.mean(seconds):,.1f} ms, "
            f"fastest {1000 * min(seconds):,.1f}, slowest {1000 * max(seconds):,.1f}"
        )
    (stock, theirs), (daemons, ours) = results.values()
    print(
        f"Daemons take 1/{stock / daemons:,.0f} of the time. Alike, but for the noise: "
        f"{np.allclose(ours, theirs, atol=10)}"
    )


if __name__ == "__main__":
    main()
