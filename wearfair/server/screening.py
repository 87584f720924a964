"""A model's screening figures from three sums: where scores lie, their histogram, and each person's part."""

from typing import Any

import numpy as np

from wearfair.fairness import score_bins, screening
from wearfair.fairness.cells import Cells
from wearfair.fairness.scores import Floats, Ints, ratio
from wearfair.fairness.screening import Screened
from wearfair.fairness.thresholds import public_edges
from wearfair.model.model import Model
from wearfair.roles import Role
from wearfair.sums.cells import COUNT_NOISE
from wearfair.sums.federation import Federation, NoSum
from wearfair.tasks.screening import ScoreHistogram, ScoreMoves, ScoreStretches

ZOOMS = 2
MOST_TIED = 0.2
"""Figures are withheld where more of the pairs of a positive and a negative row than this share a bin."""

_BINNED = (
    "AUROC, average precision and sensitivity come from bins of scores that each hold several people's rows. "
    "They are left out where too few people's scores overlap to make enough bins."
)


def screen(federation: Federation, role: Role, model: Model, cells: Cells, specificity: float) -> Screened:
    """Subgroups are numbered as in `cells`. Those of a person's history, which come last, are left out."""
    classes = range(len(model.manifest.classes))
    cuts = [cut for cut in cells.cuts if cut.grouping.in_bhe]
    while cuts and not _leaves(Cells(tuple(cuts)), len(classes)):
        cuts.pop()
    cells = Cells(tuple(cuts))
    try:
        tables = _tables(federation, {"role": role, "model": model, "cells": cells}, specificity)
    except NoSum:
        return Screened(specificity, classes, {}, notes=["Too few participants answered to give AUROC."])
    return Screened(specificity, classes, tables, notes=[_BINNED])


def _leaves(cells: Cells, classes: int) -> int:
    return score_bins.leaves_for(cells.shape[0] * cells.shape[1] * classes)


def _tables(federation: Federation, terms: dict[str, Any], specificity: float) -> dict[int, Floats]:
    edges, bins, exact = _bins(federation, terms)
    terms = terms | {"edges": edges, "bins": bins}
    first = federation.sum(ScoreHistogram(**terms))
    task = ScoreMoves(**terms, histograms=first.values, specificity=specificity, exact=exact)
    second = federation.sum(task)
    return {
        subgroup: screening.table(found, second.values[cell], federation.rules.minimum)
        for subgroup, (cell, found) in enumerate(task.by_cell.items())
        if first.cells[cell] and second.cells[cell] and not _tied(first.values[cell]) > MOST_TIED
    }


def _bins(federation: Federation, terms: dict[str, Any]) -> tuple[Floats, Ints, bool]:
    """The edges of the leaves, each leaf's bin in each cell, and whether the scores in a bin are tied.

    Scores in a narrow band get a closer look. Those that no closer look tells apart are tied.
    """
    cells, classes = terms["cells"], len(terms["model"].manifest.classes)
    leaves, enough = _leaves(cells, classes), federation.rules.minimum + COUNT_NOISE
    edges = np.tile(public_edges(leaves), (classes, 1))
    for zooms in range(ZOOMS + 1):
        heads = federation.sum(ScoreStretches(**terms, edges=edges)).values
        spans = [score_bins.crowded(each, enough) for each in heads[0, 0]]
        narrow = [score_bins.narrow(each, leaves) for each in spans]
        if zooms == ZOOMS or not any(narrow):
            break
        edges = np.where(np.c_[narrow], list(map(score_bins.zoomed, spans, edges)), edges)
    bins = np.apply_along_axis(
        lambda each: score_bins.merged(score_bins.crowded(each, enough), leaves), -1, heads
    )
    return edges, bins.astype(np.int16), all(narrow)


def _tied(histograms: Floats) -> float:
    """Over the classes that have rows of both labels, the mean share of pairs that are in one bin."""
    pairs = histograms.sum(-1).prod(-1)
    return float(ratio(np.nansum(ratio(histograms.prod(1).sum(-1), pairs)), np.count_nonzero(pairs)))
