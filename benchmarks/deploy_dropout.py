"""A whole run over 85 connected nodes of one participant each, a fifth of which drop out of every sum.

Each node has its own key, kit and TLS connection. They share one process, and the server has another. A node
that drops out cuts its connection at a random step of the sum, forgets its keys as a killed daemon would, and
dials again at once, so that all 85 are there to be asked in the next round.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import random
import socket
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl
import torch
from flwr.app import Context, RecordDict

import wearfair
from wearfair.client import connection, phone
from wearfair.data.tables import read_table
from wearfair.server.conduct import StudyRunner
from wearfair.server.serving import serving
from wearfair.settings import Settings
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.study.folder import Study
from wearfair.study.kit import Kit
from wearfair.study.schema import draft_schema
from wearfair.sums.wire import RECORD

NODES = 85


async def flaky_node(path, dropout):
    config = {"kit": str(path), "data": str(path / "rows.csv")}
    context, chance, cut_at = Context(0, 0, config, RecordDict(), {}), random.Random(path.name), None

    async def answer(message):
        nonlocal cut_at
        step = message.content.config_records.get(RECORD, {}).get("step")
        if step == "share":  # a node's answer is lost if it leaves before it has sent its masked vector
            cut_at = chance.choice(["share", "mask"]) if chance.random() < dropout else None
        if step and step == cut_at:
            context.state, cut_at = RecordDict(), None
            raise ConnectionAbortedError
        return phone.app(message, context)

    await connection.stay_connected(Kit(path), answer)


def run_nodes(paths, dropout):
    async def together():
        await asyncio.gather(*(flaky_node(path, dropout) for path in paths))

    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    connection.FIRST_WAIT = connection.LONGEST_WAIT = 0.001
    asyncio.run(together())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="samples of at least 85 participants (default: synthetic)")
    parser.add_argument("--dropout", type=float, default=0.2)
    parser.add_argument("--config", type=Path, help="training settings")
    options = parser.parse_args()
    torch.set_num_threads(1)
    settings = Settings.of(options.config)
    rows = read_table(options.data).frame if options.data else synthetic_cohort(NODES)[0]
    people = random.Random(0).sample(rows["participant"].unique().sort().to_list(), NODES)
    rows = rows.filter(pl.col("participant").is_in(people))

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows.write_csv(folder / "all.csv")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        schema = draft_schema(folder / "all.csv")
        study = Study.create(folder / "study", schema, settings, host="127.0.0.1", port=port, enrolment=NODES)
        kits = [study.enroll(f"n{number}", folder / f"n{number}") for number in range(NODES)]
        for kit, person in zip(kits, people, strict=True):
            rows.filter(pl.col("participant") == person).write_csv(kit.path / "rows.csv")

        with serving(study) as fleet:
            arguments = [kit.path for kit in kits], options.dropout
            nodes = multiprocessing.get_context("spawn").Process(
                target=run_nodes, args=arguments, daemon=True
            )
            nodes.start()
            conductor = StudyRunner(study, fleet)
            conductor.gather(1.0)
            print(f"{len(fleet.get_node_ids())} nodes are connected: {dict(study.seats())}", flush=True)
            began = time.monotonic()
            model = conductor.train(1).model
            seconds = time.monotonic() - began
            time.sleep(1)
            print(
                f"Trained through every stage in {seconds:.0f} s; {len(fleet.get_node_ids())} are connected."
            )
            nodes.terminate()

        entries = [json.loads(line) for line in study.audit_file.read_text().splitlines()]
        actions = Counter(entry["action"] for entry in entries)
        updates = [entry for entry in entries if entry.get("task") == "train"]
        asked = sum(entry["nodes"] for entry in updates)
        print(f"{actions['sum']} sums made, {actions['abandon']} retried, {actions['stall']} stalls")
        print(
            f"{len(updates)} sums of updates asked {asked / len(updates):.1f} nodes on average and lost "
            f"{sum(len(entry['dropped']) for entry in updates) / asked:.1%} of them; the median took "
            f"{statistics.median(entry['seconds'] for entry in updates):.2f} s."
        )

        roles = {person: kit.card.roles[0] for kit, person in zip(kits, people, strict=True)}
        held_out = rows.filter(pl.col("participant").replace_strict(roles) == "held_out")
        deployed = wearfair.audit(model.predict(held_out)).f1
        simulated = wearfair.simulate(folder / "all.csv", roles=roles, config=settings).audit.f1
        for name, f1 in (("with these dropouts", deployed), ("simulated with none", simulated)):
            print(
                f"Held-out F1 {name}: {100 * f1.value:.1f} (95%: {100 * f1.low:.1f} to {100 * f1.high:.1f})"
            )


if __name__ == "__main__":
    main()
