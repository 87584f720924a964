"""How each feature is spread, found from summed histograms with no prior knowledge of its range."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wearfair.model.inputs import LARGEST_MAGNITUDE, REACH, Inputs, from_magnitude
from wearfair.model.personal import VIEWS
from wearfair.strategies.job import Job
from wearfair.tasks.scaling import BinCensus, GapCensus, Histogram, Moments

Floats = NDArray[np.float64]

BINS = 64
ZOOMS = 4
"""Each pass can narrow the bins 64-fold, so four resolve a spread of a millionth of the value."""
SUMMED_REACH = 2.0
"""A deviation is summed from values held within this many times the reach of the inner bins."""


class Quantiles(NamedTuple):
    values: Floats
    ranks: Floats  # rising from 0 to 1


def fit_inputs(job: Job) -> Inputs:
    quantiles = _quantiles(job, _merge_sparse_bins(job, _zoom(job)))
    if unseen := [
        name for name, known in zip(job.manifest.features, quantiles, strict=True) if len(known.values) < 2
    ]:
        job.note(
            f"Not used, because too few training participants have differing values: {', '.join(unseen)}."
        )
    (mean, deviation), standard = mean_and_deviation(job, quantiles), None
    if job.settings.inputs.scaling == "standard":
        knots = mean[:, None] + deviation[:, None] * [-REACH, REACH]
        levels = (deviation > 0)[:, None] * np.array([-REACH, REACH])
    else:
        knots = _padded([known.values for known in quantiles])
        levels = (_padded([known.ranks for known in quantiles]) - 0.5) * 12**0.5
        standard = torch.from_numpy(np.stack([mean, np.where(deviation > 0, deviation, np.inf)]))
    missing = job.federation.sum(GapCensus(features=len(quantiles)))
    gaps = np.flatnonzero(missing.values >= job.federation.rules.minimum)
    personal = VIEWS * job.settings.inputs.personal_baseline
    return Inputs(
        torch.from_numpy(knots), torch.from_numpy(levels).float(), torch.from_numpy(gaps), personal, standard
    )


def mean_and_deviation(job: Job, quantiles: list[Quantiles]) -> tuple[Floats, Floats]:
    """Summed around each feature's median, so that a small spread on a large value isn't lost in rounding."""
    centre = np.array([np.interp(0.5, known.ranks, known.values) for known in quantiles])
    spread = np.array(
        [_inner_reach(known.values, middle) for known, middle in zip(quantiles, centre, strict=True)]
    )
    task = Moments(centre=centre, spread=np.where(spread > 0, spread, 1), reach=SUMMED_REACH)
    count, total, squares = job.federation.sum(task).values[:, 0].T
    mean, square = total / count.clip(min=1), squares / count.clip(min=1)
    return centre + spread * mean, spread * np.sqrt((square - mean**2).clip(min=0))


def _inner_reach(knots: Floats, centre: float) -> float:
    """How far the bins' means lie from `centre`, but for the outer two, which one participant can drag."""
    return float(np.abs((knots[2:-2] if len(knots) >= 8 else knots) - centre).max())


def _census(job: Job, edges: Floats) -> Floats:
    """[features, bins]: how many participants have a value in each."""
    return job.federation.sum(BinCensus(edges=edges)).values


def _zoom(job: Job) -> Floats:
    """Edges [features, BINS + 1], moved pass by pass to where participants' values are."""
    edges = np.tile(
        np.linspace(-LARGEST_MAGNITUDE, LARGEST_MAGNITUDE, BINS + 1), (len(job.manifest.features), 1)
    )
    for _ in range(ZOOMS):
        edges = np.array([_equalised(*feature) for feature in zip(edges, _census(job, edges), strict=True)])
    return edges


def _equalised(edges: Floats, counts: Floats) -> Floats:
    filled = np.flatnonzero(counts)
    if not len(filled):
        return edges
    through = np.cumsum(counts[filled])
    places = np.column_stack([edges[filled], edges[filled + 1]]).ravel()
    totals = np.column_stack([through - counts[filled], through]).ravel()
    return np.interp(np.linspace(0, through[-1], BINS + 1), totals, places)


def _merge_sparse_bins(job: Job, edges: Floats) -> Floats:
    """Join neighbouring bins until each has enough contributors.

    One person may be in several of the bins joined, so their counts only bound the result from above. After
    three tries on that bound, what is still short joins a bin that has enough by itself.
    """
    for combine in (np.add, np.add, np.add, np.maximum):
        census = job.federation.sum(BinCensus(edges=edges))
        counts = census.values
        # A bin must still have enough once some of its contributors have dropped out.
        enough = job.federation.rules.minimum + round(1.5 * census.dropout * census.participants)
        merged = _padded([_joined(*feature, combine, enough) for feature in zip(edges, counts, strict=True)])
        if np.array_equal(merged, edges):
            break
        edges = merged
    return edges


def _joined(edges: Floats, counts: Floats, combine: np.ufunc, minimum: int) -> Floats:
    kept, gathered = [edges[0]], 0.0
    for edge, count in zip(edges[1:], counts, strict=True):
        if (gathered := combine(gathered, count)) >= minimum:
            kept.append(edge)
            gathered = 0.0
    return np.array([edges[0], *kept[1:-1], edges[-1]])


def _quantiles(job: Job, edges: Floats) -> list[Quantiles]:
    """A knot at the mean of each bin, ranked in its middle, so that tied values get their middle rank."""
    total = job.federation.sum(Histogram(edges=edges))
    quantiles = []
    for feature_edges, (share, along) in zip(edges, total.values.transpose(0, 2, 1), strict=True):
        filled = share > 0
        share, along = share[filled], along[filled]
        means = feature_edges[:-1][filled] + np.diff(feature_edges)[filled] * (along / share).clip(0, 1)
        values, ranks = (
            from_magnitude(torch.from_numpy(means)).numpy(),
            (share.cumsum() - share / 2) / share.sum(),
        )
        if len(values) < 2:
            quantiles.append(Quantiles(np.zeros(1), np.full(1, 0.5)))
        else:
            # The outer bins' values lie on both sides of their knots, so the line goes on for one more step.
            quantiles.append(Quantiles(np.pad(values, 1, "reflect", reflect_type="odd"), np.r_[0, ranks, 1]))
    return quantiles


def _padded(rows: list[Floats]) -> Floats:
    """One array, in which shorter rows repeat their last value."""
    width = max(2, *map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), "edge") for row in rows])
