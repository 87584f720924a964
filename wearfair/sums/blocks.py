"""Blocks: disjoint groups of nodes that every released sum has counted whole or not at all.

Any linear combination of such sums gives all the members of a block the same weight. So neither subtraction
nor least squares can come closer to a person than the total of their block.
"""

from collections.abc import Collection, Iterable

Nodes = dict[int, int]
"""Node id → the participants that it holds in the role at hand."""


def people(nodes: Nodes, chosen: Iterable[int] | None = None) -> int:
    return sum(nodes.values() if chosen is None else (nodes[node] for node in chosen))


def countable(blocks: list[Nodes], present: Nodes, minimum: int) -> set[int]:
    """The present nodes that a sum may count: it may split a block only into parts of `minimum` or more."""
    counted: set[int] = set()
    for block in blocks:
        inside = sorted(block.keys() & present.keys(), key=lambda node: (-block[node], node))
        outside = people(block) - people(block, inside)
        while inside and 0 < outside < minimum:
            outside += block[inside.pop()]
        if people(present, inside) >= minimum:
            counted.update(inside)
    newcomers = _newcomers(blocks, present)
    return counted | newcomers.keys() if people(newcomers) >= minimum else counted


def after_sum(blocks: list[Nodes], counted: Nodes) -> list[Nodes]:
    """The blocks once a sum over `counted` is known."""
    parts = [
        {node: held for node, held in block.items() if (node in counted) == inside}
        for block in blocks
        for inside in (True, False)
    ]
    return [part for part in (*parts, _newcomers(blocks, counted)) if part]


def finest(blocks: list[Nodes], present: Nodes, minimum: int) -> list[Nodes]:
    """The blocks, and one of the newcomers, cut as small as they may be, so that a dropout costs least."""
    return [part for block in (*blocks, _newcomers(blocks, present)) for part in _cut(block, minimum)]


def _cut(block: Nodes, minimum: int) -> list[Nodes]:
    parts: list[Nodes] = [{}]
    for node in sorted(block):
        parts[-1][node] = block[node]
        if people(parts[-1]) >= minimum:
            parts.append({})
    rest = parts.pop()
    if parts:
        parts[-1] |= rest
    return parts


def _newcomers(blocks: Collection[Nodes], nodes: Nodes) -> Nodes:
    known: set[int] = set().union(*blocks)
    return {node: held for node, held in nodes.items() if node not in known}
