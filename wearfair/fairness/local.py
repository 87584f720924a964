"""The two sums of an audit, taken in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from wearfair.fairness.counts import Rows, Sums, count, pool, sizes, tenth
from wearfair.fairness.layout import Layout
from wearfair.fairness.repeats import averaged
from wearfair.fairness.result import Audit
from wearfair.fairness.screening import screen
from wearfair.fairness.summary import summarise
from wearfair.fairness.thresholds import positive_class

MEMBERSHIPS = 10_000
"""Participants are taken about this many memberships of subgroups at a time, which bounds memory."""


def audit_rows(
    layout: Layout,
    rows: Rows,
    *,
    positive: str | None = None,
    specificity: float | None = None,
    repeats: Sequence[Rows] = (),
) -> Audit:
    """Audit rows that are sorted by participant, averaged with any `repeats` of them from other seeds.

    With a `specificity`, probabilities are screened too.
    """
    pooled, second = averaged([_sums(layout, each) for each in (rows, *repeats)])
    screened = None
    if specificity and rows.probabilities is not None:
        label = positive_class(layout.classes, sizes(pooled)["positives"][0], positive)
        screened = averaged([screen(layout, each, label, specificity) for each in (rows, *repeats)])
    return summarise(layout, pooled, second, positive=positive, screened=screened)


def _sums(layout: Layout, rows: Rows) -> tuple[Sums, Sums]:
    first: Sums = {}
    own_f1 = []
    for batch in _batches(layout, rows):
        counts = count(layout, batch)
        first = _add(first, counts.tallies().total())
        own_f1.append(counts.own_f1())
    pooled = pool(first)
    # With everyone's F1 at hand, the worst-served tenth needs no histogram and is exact.
    ranked = np.sort(np.concatenate(own_f1), axis=0)[: int(pooled["participants"][0])]
    pooled["cutoff"] = ranked[: tenth(len(ranked)) + 1][-1]
    again = [counts] if len(own_f1) == 1 else (count(layout, batch) for batch in _batches(layout, rows))
    second = reduce(_add, (counts.deviations(pooled).total() for counts in again))
    return pooled, second


def _add(total: Sums, part: Sums) -> Sums:
    return {name: total.get(name, 0) + values for name, values in part.items()}


def _batches(layout: Layout, rows: Rows) -> Iterator[Rows]:
    memberships = 1 + sum(min(len(g.levels), 10) if g.by_row else 1 for g in layout.groupings)
    size = max(MEMBERSHIPS // memberships, 1)
    for start in range(0, rows.participants, size):
        people = slice(start, min(start + size, rows.participants))
        theirs = slice(*np.searchsorted(rows.participant, [people.start, people.stop]))
        yield replace(
            rows,
            participants=people.stop - start,
            participant=rows.participant[theirs] - start,
            label=rows.label[theirs],
            predictions=rows.predictions[:, theirs],
            levels=[
                levels[theirs if grouping.by_row else people]
                for grouping, levels in zip(layout.groupings, rows.levels, strict=True)
            ],
            probabilities=None if rows.probabilities is None else rows.probabilities[theirs],
            threshold=rows.threshold[theirs] if isinstance(rows.threshold, np.ndarray) else rows.threshold,
        )
