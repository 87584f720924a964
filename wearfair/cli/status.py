"""`wearfair status`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from wearfair.cli import app
from wearfair.cli.server import StudyFolder

if TYPE_CHECKING:
    from wearfair.study.folder import Study
    from wearfair.study.snapshot import Snapshot


@app.command(rich_help_panel="Deploy")
def status(
    study: StudyFolder,
    nodes: Annotated[bool, typer.Option("--nodes", help="List every kit too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the status as JSON.")] = False,
) -> None:
    """Say where a study stands, and what to do next."""
    from wearfair.study.folder import Study
    from wearfair.study.snapshot import of_study

    now = of_study(opened := Study(study))
    assert now.status
    if as_json:
        current = {"state": now.state, "nodes": [node.model_dump(mode="json") for node in now.nodes]}
        stopped = {"nodes_online": 0} if now.state == "stopped" else {}
        typer.echo(json.dumps(now.status.model_dump(mode="json") | current | stopped, indent=2))
        return
    facts = (f"{name:<9} {fact}" for name, fact in _facts(opened, now) if fact)
    typer.echo("\n".join([*facts, "", *_advice(now), *(["", *_listing(opened, now)] if nodes else [])]))


def _facts(study: "Study", now: "Snapshot") -> Iterator[tuple[str, object]]:
    from wearfair.report.live_notice import some
    from wearfair.roles import tally

    status, nodes, in_use = now.status, now.nodes, now.history.in_use
    assert status
    progress = f"{status.stage}, round {status.round} of {status.rounds}"
    yield "State", now.state
    yield "Problem", status.problem
    yield "Waiting", now.healthy and (status.shortage if now.state == "waiting" else status.question)
    yield "Awaited", some([node.name for node in nodes if node.awaited])
    trained = now.state == "monitoring"
    yield "Run", status.stage and f"{status.run}: {status.strategy}, {'trained' if trained else progress}"
    yield "Nodes", f"{sum(node.online for node in nodes)} online of {len(nodes)} enrolled"
    yield "Offline", now.healthy and some([node.name for node in nodes if not node.online])
    yield "Enrolled", tally(study.seats())
    yield "Needed", not study.events.exists() and tally(study.needed())
    holding = sum(node.model == in_use for node in nodes)
    yield "Model", f"{in_use}, on {holding} of {len(nodes)} nodes" if in_use else "none released yet"
    yield from (("Problem", problem) for problem in now.problems)


def _advice(now: "Snapshot") -> Iterator[str]:
    from wearfair.report.live_standing import overview

    found = overview(now)
    yield found.headline
    for notice in found.notices:
        yield f"- {notice.text}\n  Next: {notice.step} {notice.command}".rstrip()


def _listing(study: "Study", now: "Snapshot") -> Iterator[str]:
    from wearfair.report.live_fleet import last_seen, remarks
    from wearfair.roles import tally

    rows = [["Node", "Id", "Participants", "Last seen", "Holds", ""]]
    for node in now.nodes:
        held, notes = str(node.model or "no model"), " ".join(remarks(node, now.history.in_use))
        rows.append([node.name, str(node.node), tally(node.roles), last_seen(node), held, notes])
    rows += [[kit.name, str(kit.node), "revoked", "", "", ""] for kit in study.members() if kit.revoked]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
