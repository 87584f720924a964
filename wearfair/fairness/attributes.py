"""From an attribute's values to its subgroups. Participants do this themselves, with numpy alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from wearfair.fairness.layout import Grouping
from wearfair.fairness.scores import Floats, Ints
from wearfair.roles import MIN_PARTICIPANTS

UNKNOWN = "unknown"

Value = str | float | None


@dataclass(frozen=True)
class Attribute:
    """A declared attribute: categories, or a number cut at rising edges. Anything else is `unknown`."""

    name: str
    levels: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    merges: tuple[tuple[int, ...], ...] = ()
    """Set by `merged`: the declared levels that make up each subgroup."""
    unnamed: tuple[int, ...] = ()
    """Those that could not be told from empty. They are counted with the smallest, whose name stays."""

    @property
    def declared(self) -> tuple[str, ...]:
        """Every level before merging. The last is `unknown`."""
        if not self.edges:
            return (*(level for level in self.levels if level.casefold() != UNKNOWN), UNKNOWN)
        edges = [spell(edge) for edge in self.edges]
        between = (f"> {low}, ≤ {high}" for low, high in pairwise(edges))
        return (f"≤ {edges[0]}", *between, f"> {edges[-1]}", UNKNOWN)

    @property
    def grouping(self) -> Grouping:
        names = self.declared
        merged = tuple(
            " or ".join(names[level] for level in merge if level not in self.unnamed) for merge in self.merges
        )
        return Grouping(self.name, merged or names)

    def codes(self, values: Sequence[Value] | Floats) -> Ints:
        """The level of `grouping` that each value is in."""
        unknown = len(self.declared) - 1
        if self.edges:
            numbers = np.asarray(values, dtype=np.float64)
            codes = np.where(np.isnan(numbers), unknown, np.searchsorted(self.edges, numbers))
        else:
            index = {level.casefold(): code for code, level in enumerate(self.declared)}
            codes = np.array([index.get(spell(value).casefold(), unknown) for value in values], np.int64)
        into = np.full(unknown + 1, -1) if self.merges else np.arange(unknown + 1)
        for subgroup, merge in enumerate(self.merges):
            into[list(merge)] = subgroup
        return into[codes]

    def census(self, values: Sequence[Value]) -> Floats:
        """`[participant, declared level]`, 1 for the participant's own. `merged` takes the sum of these."""
        return np.eye(len(self.declared))[replace(self, merges=()).codes(values)]

    def merged(
        self, census: Floats, minimum: int = MIN_PARTICIPANTS, faint: float = 0.5
    ) -> "Attribute | None":
        """With levels merged until each, and so each one's complement, has `minimum` participants.

        The smallest level joins the next smallest, or for a number the smaller of its neighbours. If only one
        level would remain the result is None, and the attribute is not to be asked about. A count of `faint`
        or less may be only noise.
        """
        merges: list[tuple[int, ...]] = [(level,) for level, people in enumerate(census) if people > faint]
        unknown = (len(census) - 1,)

        def size(merge: tuple[int, ...]) -> int:
            return round(float(census[list(merge)].sum()))

        while len(merges) > 1 and size(small := min(merges, key=size)) < minimum:
            at = merges.index(small)
            merges.remove(small)
            neighbours = [merge for merge in merges[max(at - 1, 0) : at + 1] if merge != unknown]
            partner = min(neighbours if self.edges and neighbours and small != unknown else merges, key=size)
            merges[merges.index(partner)] = tuple(sorted(partner + small))
        if len(merges) < 2:
            return None
        unnamed = tuple(level for level, people in enumerate(census) if people <= faint)
        merges[merges.index(min(merges, key=size))] += unnamed
        return replace(self, merges=tuple(merges), unnamed=unnamed)


def spell(value: Value) -> str:
    """A value as the name of a level."""
    if isinstance(value, str):
        return value
    if value is None or np.isnan(value):
        return UNKNOWN
    return np.format_float_positional(
        float(value), precision=6 if value % 1 else None, fractional=False, trim="-"
    )
