"""Deploy a study on this machine: one server and several daemons, over TLS on loopback.

The daemons share the participants of a cohort. When the model has been released and delivered, the same
split is simulated, and the two are compared on the held-out participants.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

import wearfair
from wearfair.data.attributes import read_attributes
from wearfair.data.tables import read_table
from wearfair.settings import Settings
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.study.folder import Study
from wearfair.study.kit import Kit
from wearfair.study.schema import draft_schema

WEARFAIR = Path(sys.executable).with_name("wearfair")
QUICK = {"training": {"rounds": 15}, "flare": {"adaptation_rounds": 10}}
TOLERANCE = 0.03
"""Of F1. The two runs differ by the noise and the secret weights that a study's nodes add to counts."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="samples (default: a synthetic cohort)")
    parser.add_argument("--attributes", type=Path)
    parser.add_argument("--label-delay", help="default: none, or a day for the synthetic cohort")
    parser.add_argument("--daemons", type=int, default=15)
    parser.add_argument("--quick", action="store_true", help="train for a few rounds only")
    parser.add_argument("--client", type=Path, default=WEARFAIR, help="the daemons' `wearfair` program")
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the study, kits and logs")
    options = parser.parse_args()

    folder = options.out or Path(tempfile.mkdtemp(prefix="wearfair-demo-"))
    folder.mkdir(parents=True, exist_ok=True)
    data, attributes, delay = options.data, options.attributes, options.label_delay
    if data is None:
        print("The cohort is synthetic, so its figures say nothing about real people.")
        data, attributes, delay = folder / "samples.csv", folder / "attributes.csv", delay or "1"
        for table, path in zip(synthetic_cohort(), (data, attributes), strict=True):
            table.write_csv(path)
    settings = Settings.of(QUICK if options.quick else None)
    schema = draft_schema(data, attributes, label_delay=delay)
    study = Study.create(folder / "study", schema, settings, host="127.0.0.1", port=free_port())
    kits = share_out(study, data, attributes, options.daemons)

    deploy(study, kits, options.client)
    report = json.loads((study.run_folder(1) / "report.json").read_text())
    roles = {name: role for kit in kits for name, role in kit.roles([]).items()}
    simulated = wearfair.simulate(
        data, attributes=attributes, label_delay=delay, roles=roles, config=settings
    ).audit

    print(f"\nOn {sum(role == 'held_out' for role in roles.values())} held-out participants, in points:")
    rows = {"F1": report["f1"], "FedAvg's F1": report["baseline_f1"]}
    rows |= {name: report["bhe"][name] for name in ("benefit", "harm_avoidance", "equity")}
    for name, figure in rows.items():
        print(f"  {name.replace('_', ' '):<16}{spell(figure)}")
    print(f"  {'simulated F1':<16}{spell(simulated.f1.model_dump())}")
    print(f"The report is {study.run_folder(1) / 'report.html'}")
    if abs(report["f1"]["value"] - simulated.f1.value) > TOLERANCE:
        sys.exit("The deployment and the simulation disagree.")


def share_out(study: Study, data: Path, attributes: Path | None, daemons: int) -> list[Kit]:
    """A kit for each daemon, with its participants' rows and attributes inside."""
    rows = read_table(data, required=["participant"]).frame
    people = np.random.default_rng(0).permutation(rows["participant"].unique().sort().to_list()).tolist()
    if not 1 <= daemons <= len(people):
        sys.exit(f"{len(people)} participants cannot be shared among {daemons} daemons.")
    kits = []
    for number in range(daemons):
        name, held = f"node-{number + 1}", people[number::daemons]
        kit = study.enroll(name, study.path.parent / name, participants=len(held))
        rows.filter(pl.col("participant").is_in(held)).write_csv(kit.path / "samples.csv")
        if attributes:
            read_attributes(attributes, participants=held).write_csv(kit.path / "attributes.csv")
        kits.append(kit)
    return kits


def deploy(study: Study, kits: list[Kit], client: Path) -> None:
    """Run the server and the daemons until the report is written and every kit holds the model."""
    began = time.monotonic()
    with ExitStack() as stack:

        def start(*command: object, log: object = None) -> subprocess.Popen:
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), stderr=log))
            stack.callback(process.terminate)
            return process

        processes = {"The server": start(WEARFAIR, "server", study.path)}
        for kit in kits:
            files = ["--data", kit.path / "samples.csv"]
            if (kit.path / "attributes.csv").exists():
                files += ["--attributes", kit.path / "attributes.csv"]
            log = stack.enter_context((kit.path / "daemon.log").open("w"))
            processes[f"The daemon that writes {log.name}"] = start(
                client, "client", kit.path, *files, log=log
            )

        awaited = [study.run_folder(1) / "report.html", *(kit.model for kit in kits)]
        while not all(path.exists() for path in awaited):
            for name, process in processes.items():
                if process.poll() is not None:
                    sys.exit(f"{name} has ended early.")
            if problem := study.status().problem:
                sys.exit(problem)
            if '"no_report"' in study.audit_file.read_text():
                sys.exit("The held-out participants could not be scored.")
            time.sleep(0.5)
        peaks = [peak_memory(process) for process in list(processes.values())[1:]]
        status, seconds = study.status(), time.monotonic() - began
    print(
        f"\n{len(kits)} daemons made {status.sums} secure sums, with {status.dropouts} dropouts, and had the "
        f"model {seconds:.0f} s after they were started."
    )
    if all(peaks):
        print(f"The largest daemon peaked at {max(peaks) / 1e6:.0f} MB resident.")


def peak_memory(process: subprocess.Popen) -> int:
    """In bytes, or 0 where the system does not say."""
    status = Path(f"/proc/{process.pid}/status")
    return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def spell(figure: dict[str, float | None]) -> str:
    value, low, high = (
        "n/a" if figure[part] is None else f"{100 * figure[part]:.2f}" for part in ("value", "low", "high")
    )
    return f"{value:>6}  (95%: {low} to {high})"


if __name__ == "__main__":
    main()
