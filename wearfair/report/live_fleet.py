"""A node in words, for the page's table and for `wearfair status`."""

from collections.abc import Sequence

from wearfair.report.live_notice import moment
from wearfair.study.nodes import NodeState
from wearfair.study.problems import explain
from wearfair.study.releases import RunModel


def last_seen(node: NodeState) -> str:
    return "online now" if node.online else moment(node.last_seen) if node.last_seen else "never"


def remarks(node: NodeState, in_use: RunModel | None) -> list[str]:
    found = [explain("It", problem) for problem in node.problems]
    if node.awaited:
        found.append("A question waits for its answer.")
    if in_use and node.model != in_use:
        found.append(f"It gets {in_use} {'shortly' if node.online else 'when it next connects'}.")
    return found


def neediest(nodes: Sequence[NodeState], in_use: RunModel | None, most: int) -> list[NodeState]:
    """In their own order, so that rows stay put as phones come and go."""
    ranked = sorted(nodes, key=lambda n: (not n.problems, not n.awaited, n.model == in_use, n.online))
    chosen = {node.node for node in ranked[:most]}
    return [node for node in nodes if node.node in chosen]
