"""A whole study of phones over TLS, on compressed days, with the server killed twice on the way.

    python benchmarks/deploy_phones.py --day 30
    python benchmarks/deploy_phones.py --phones 1000 --always --kills 0 --quick

Each phone has one participant, and its own key, kit and connection. The phones share this process, and the
server has another.
"""

import argparse
import asyncio
import json
import logging
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl
import torch
from flwr.app import Context, RecordDict

from wearfair.client import connection, phone
from wearfair.data.tables import read_table
from wearfair.settings import Availability, Settings
from wearfair.simulation.availability import DAY, Schedule
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.study.folder import Study
from wearfair.study.schema import draft_schema

QUICK = {
    "network": {"encoder": [8, 4], "members": 1},
    "training": {"rounds": 6, "server_rate": 0.1},
    "flare": {"most_clusters": 1},
}


def set_up(folder, options):
    rows = read_table(options.data).frame if options.data else synthetic_cohort(options.phones)[0]
    people = rows["participant"].unique().sort().sample(options.phones, seed=0, shuffle=True)
    rows = rows.filter(pl.col("participant").is_in(people.implode()))
    rows.write_csv(folder / "all.csv")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    schema = draft_schema(folder / "all.csv", label_delay=options.label_delay if options.data else "1")
    settings, hours = Settings.of(QUICK if options.quick else None), options.day / 3600
    study = Study.create(
        folder / "study",
        schema,
        settings,
        host="127.0.0.1",
        port=port,
        window_hours=hours,
        monitoring={"every_hours": hours},
    )
    kits = [study.enroll(f"n{number}", folder / f"n{number}") for number in range(options.phones)]
    for kit, own in zip(kits, rows.partition_by("participant"), strict=True):
        own.write_csv(kit.path / "rows.csv")
    return study, kits


async def visit(kit, traffic):
    context = Context(0, 0, {"kit": str(kit.path), "data": str(kit.path / "rows.csv")}, RecordDict(), {})

    async def answer(message):
        reply = await asyncio.to_thread(phone.keep_faults_private, message, context, phone.app)
        for each in (message, reply) if reply.has_content() else (message,):
            traffic[kit.path] += sum(record.count_bytes() for record in each.content.config_records.values())
        return reply

    await connection.stay_connected(kit, answer)


async def run(study, kits, options):
    """Until the audit is written, nine in ten of those who stay have the model, and monitoring has begun."""
    schedule = Schedule(
        Availability(pattern="always" if options.always else options.pattern), len(kits), options.seed
    )
    command = [Path(sys.executable).with_name("wearfair"), "server", study.path]
    log = (study.path.parent / "server.log").open("a")
    server, visits, traffic, days, peak = subprocess.Popen(command, stderr=log), {}, Counter(), {}, 0
    kills = ['"task": "train"', '"action": "trained"'][: options.kills]
    try:
        while not study.status().running:
            await asyncio.sleep(0.1)
        began = time.monotonic()
        while len(days) < 4:
            day = (time.monotonic() - began) / options.day
            if day > options.most_days or server.poll() is not None:
                sys.exit(
                    f"After {day:.1f} days there is only {days}. The server "
                    f"said:\n{Path(log.name).read_text()}"
                )
            for kit, online in zip(kits, schedule.online(day * DAY), strict=True):
                if online and kit not in visits:
                    visits[kit] = asyncio.ensure_future(visit(kit, traffic))
                elif not online and kit in visits:
                    visits.pop(kit).cancel()
            peak = max(
                peak, int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            )
            if kills and kills[0] in study.audit_file.read_text():
                kills.pop(0)
                server.kill()
                server.wait()
                server = subprocess.Popen(command, stderr=log)
            staying = [kit for kit, leaves in zip(kits, schedule.leaves, strict=True) if leaves > day * DAY]
            reached = {
                "release": study.released.exists(),
                "audit": (study.run_folder(1) / "report.html").exists(),
                "delivery": sum(kit.model.exists() for kit in staying) >= 0.9 * len(staying),
                "monitoring": any(study.path.glob("monitoring/*.json")),
            }
            days = {name: round(day, 1) for name, done in reached.items() if done} | days
            await asyncio.sleep(options.day / 200)
    finally:
        server.terminate()
        server.wait()
        log.close()
    return days, max(traffic.values()) / 1e6, peak * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="samples (default: synthetic, with a label delay)")
    parser.add_argument("--label-delay")
    parser.add_argument("--phones", type=int, default=85)
    parser.add_argument("--pattern", choices=["nightly", "same-night"], default="nightly")
    parser.add_argument("--always", action="store_true", help="keep every phone online")
    parser.add_argument("--day", type=float, default=30, help="seconds")
    parser.add_argument("--most-days", type=float, default=40)
    parser.add_argument("--kills", type=int, choices=[0, 1, 2], default=2)
    parser.add_argument("--quick", action="store_true", help="a small network and few rounds")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    resource.setrlimit(
        resource.RLIMIT_NOFILE,
        (min(8192, (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) % 2**64), most),
    )
    connection.LONGEST_WAIT = max(connection.FIRST_WAIT, options.day / 100)
    with tempfile.TemporaryDirectory() as scratch:
        study, kits = set_up(Path(scratch), options)
        days, megabytes, memory = asyncio.run(run(study, kits, options))
        actions = Counter(json.loads(line)["action"] for line in study.audit_file.read_text().splitlines())
        f1 = json.loads((study.run_folder(1) / "report.json").read_text())["f1"]["value"]
    print(f"Days: {days}. The server started {actions['start']} times, and peaked at {memory:.0f} MB.")
    print(
        f"{actions['sum']} sums, {actions['abandon']} asked again. The busiest phone moved "
        f"{megabytes:.1f} MB. F1 {100 * f1:.1f}."
    )


if __name__ == "__main__":
    main()
