"""Screening figures with their intervals, and the exact ones of rows that are all at hand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from wearfair.fairness import curves, scores
from wearfair.fairness.counts import Rows
from wearfair.fairness.curves import FIGURES, SCALE, Curve
from wearfair.fairness.intervals import Figures
from wearfair.fairness.layout import Layout
from wearfair.fairness.result import Estimate, Screening
from wearfair.fairness.scores import Floats, Ints, ratio
from wearfair.fairness.thresholds import SPECIFICITY, histogram_of
from wearfair.roles import MIN_PARTICIPANTS

MOST_CROSSED_SCORES = 20_000_000
"""Each crossing is a pass over every score. Past this many in all, crossed subgroups are left out."""


@dataclass(frozen=True)
class Screened:
    specificity: float
    classes: Sequence[int]
    """Those that were each scored against the rest."""
    tables: dict[int, Floats]
    """By subgroup: see `table`."""
    by_person: "Screened | None" = None
    notes: Sequence[str] = ()

    def of(self, subgroup: int, label: int | None) -> Screening:
        """Of one class, or of their mean."""
        if subgroup not in self.tables or (label is not None and label not in self.classes):
            return Screening()
        found = self.tables[subgroup][-1 if label is None else self.classes.index(label)].tolist()
        return Screening(**{name: Estimate.of(*ends) for name, ends in zip(FIGURES, found, strict=True)})


def table(found: Sequence[Curve | None], spread: Floats, people: float) -> Floats:
    """`[class + 1, figure, (value, low, high)]`, from each class's curve and the sum of `curves.spread`."""
    values = np.array([each.values if each else np.full(len(FIGURES), np.nan) for each in found])
    squares, squared_shares, shares = np.split(spread, [len(FIGURES), -2], axis=-1)
    # The label whose rows are shared by the fewest people sets the degrees of freedom, as for recall.
    freedom = ratio(shares**2, squared_shares).min(-1, keepdims=True) - 1
    # Those who dropped out between the two sums are taken to be like the rest.
    heard = np.minimum(shares.mean(-1, keepdims=True) / SCALE, 1)
    variance = ratio(squares / SCALE**2, heard) * ratio(freedom, freedom + 1)
    freedom = np.where((freedom > 0.5) & (round(people) >= MIN_PARTICIPANTS), freedom, np.nan)
    values = np.vstack([values, scores.macro(values.T, np.ones(len(found)))])
    return Figures(values, variance, np.broadcast_to(freedom, values.shape), rate=True).table()


def screen(layout: Layout, rows: Rows, positive: int | None, specificity: float) -> Screened:
    """Every distinct score has a bin of its own, so the figures are exact."""
    assert rows.probabilities is not None
    classes = range(len(layout.classes)) if positive is None else [positive]
    crossings = sum(grouping.kind == "crossed" for grouping in layout.groupings)
    crossed = crossings * len(classes) * len(rows.label) <= MOST_CROSSED_SCORES
    ranked = [
        _Ranked(rows.participant, rows.label == label, rows.probabilities[:, label]) for label in classes
    ]
    tables = {}
    for subgroup, members in _subgroups(layout, ranked, rows, crossed):
        found, moves = zip(
            *(each.score(own, specificity) for each, own in zip(ranked, members, strict=True)), strict=True
        )
        spread = curves.spread(np.stack(moves, 1), np.array([each is not None for each in found]))
        tables[subgroup] = table(found, spread.sum(0), len(spread))
    notes = [] if crossed else ["There are too many crossed subgroups and rows to give each its AUROC."]
    people = _as_people(layout, rows)
    return Screened(
        specificity, classes, tables, screen(layout, people, positive, specificity) if people else None, notes
    )


def mean_auroc(who: Ints, label: Ints, probabilities: Floats) -> Floats:
    """Over the two or more classes in `label`, followed by how far it moves without each participant."""
    present, by_class = np.unique(label), []
    for each in present[1:] if probabilities.shape[1] == 2 else present:
        found, moves = _Ranked(who, label == each, probabilities[:, each]).score(
            np.arange(len(who)), SPECIFICITY
        )
        assert found
        by_class.append(np.r_[found.values[0], moves[:, 0]])
    return np.asarray(np.mean(by_class, 0))


class _Ranked:
    """Rows in order of one class's score."""

    def __init__(self, who: Ints, positive: NDArray[np.bool_], scores: Floats) -> None:
        self.order = np.argsort(scores)
        self.scores, self.positive, self.who = scores[self.order], positive[self.order], who[self.order]

    def score(self, members: Ints, specificity: float) -> tuple[Curve | None, Floats]:
        """The curve of some rows, and the moves of those whose rows they are."""
        scores, positive, who = self.scores[members], self.positive[members], self.who[members]
        bins = np.r_[0, np.cumsum(scores[1:] != scores[:-1])]
        number = np.cumsum(np.bincount(who) > 0)
        if found := curves.curve(histogram_of(bins, positive, bins[-1] + 1), specificity, exact=True):
            return found, curves.moves(found, number[who] - 1, number[-1], positive, bins)
        return None, np.zeros((number[-1], len(FIGURES) + 2))


def _subgroups(
    layout: Layout, ranked: list[_Ranked], rows: Rows, crossed: bool
) -> Iterator[tuple[int, Sequence[Ints]]]:
    """Each subgroup that has rows, with their places in each ranking."""
    yield 0, [np.arange(len(rows.label))] * len(ranked)
    for (grouping, span), levels in zip(layout.spans, rows.levels, strict=True):
        if grouping.kind == "labels" or (grouping.kind == "crossed" and not crossed):
            continue
        places = [
            _by_level(levels[each.order if grouping.by_row else each.who], len(span)) for each in ranked
        ]
        for subgroup, members in zip(span, zip(*places, strict=True), strict=True):
            if len(members[0]):
                yield subgroup, members


def _by_level(levels: Ints, count: int) -> list[Ints]:
    order = np.argsort(levels.astype(np.int16), kind="stable")  # a radix sort, in this type
    return np.split(order, np.cumsum(np.bincount(levels + 1, minlength=count + 1))[:-1])[1:]


def _as_people(layout: Layout, rows: Rows) -> Rows | None:
    """One row for each person, with their mean probabilities, if they have several rows and one label."""
    assert rows.probabilities is not None
    present, starts, sizes = np.unique(rows.participant, return_index=True, return_counts=True)
    if len(present) == len(rows.label) or (np.repeat(rows.label[starts], sizes) != rows.label).any():
        return None
    return replace(
        rows,
        participant=present,
        label=rows.label[starts],
        predictions=rows.predictions[:, starts],
        levels=[
            np.full(len(present), -1) if grouping.by_row else levels
            for grouping, levels in zip(layout.groupings, rows.levels, strict=True)
        ],
        # Rounded, so that people whose scores are all alike stay tied whatever their numbers of rows.
        probabilities=(np.add.reduceat(rows.probabilities, starts) / sizes[:, None]).round(14),
    )
