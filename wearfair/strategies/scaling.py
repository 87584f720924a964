"""How each feature is spread, found from summed histograms with no prior knowledge of its range."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wearfair.model.inputs import LARGEST_MAGNITUDE, REACH, Inputs, from_magnitude, magnitude
from wearfair.model.personal import VIEWS
from wearfair.strategies.job import Job
from wearfair.sums.cells import COUNT_NOISE
from wearfair.tasks.scaling import BinCensus, GapCensus, Histogram, Moments

Floats = NDArray[np.float64]
Columns = NDArray[np.int64] | None

BINS = 64
ZOOMS = 4
"""Each pass can narrow the bins 64-fold, so four resolve a spread of a millionth of the value."""
MERGES = 3
OVERHANG = 0.5
"""Values are held within this share of the inner bins' span beyond them, so that no one's extremes show."""


class Quantiles(NamedTuple):
    values: Floats
    ranks: Floats  # rising from 0 to 1


def fit_inputs(job: Job, columns: Columns = None) -> Inputs:
    """For the features at `columns`, of which the job's manifest has the names, or else for all."""
    edges = _bins(job, columns)
    quantiles, (mean, deviation), missing = job.federation.together(
        lambda: _quantiles(job, edges, columns),
        lambda: _mean_and_deviation(job, edges, columns),
        lambda: job.federation.sum(GapCensus(features=len(edges), columns=columns)),
    )
    deviation *= [len(known.values) > 1 for known in quantiles]
    if unseen := [
        name for name, known in zip(job.manifest.features, quantiles, strict=True) if len(known.values) < 2
    ]:
        job.note(
            f"Not used, because too few training participants have differing values: {', '.join(unseen)}."
        )
    standard = None
    if job.settings.inputs.scaling == "standard":
        knots = mean[:, None] + deviation[:, None] * [-REACH, REACH]
        levels = (deviation > 0)[:, None] * np.array([-REACH, REACH])
    else:
        knots = _padded([known.values for known in quantiles])
        levels = (_padded([known.ranks for known in quantiles]) - 0.5) * 12**0.5
        standard = torch.from_numpy(np.stack([mean, np.where(deviation > 0, deviation, np.inf)]))
    gaps = np.flatnonzero(missing.values >= job.federation.rules.minimum)
    personal = VIEWS * job.settings.inputs.personal_baseline
    return Inputs(
        torch.from_numpy(knots), torch.from_numpy(levels).float(), torch.from_numpy(gaps), personal, standard
    )


def _mean_and_deviation(job: Job, edges: Floats, columns: Columns) -> tuple[Floats, Floats]:
    """Summed around each range's middle, so that a small spread on a large value isn't lost in rounding."""
    low, high = _values(edges[:, [0, -1]]).T
    centre, spread = (low + high) / 2, (high - low) / 2
    task = Moments(centre=centre, spread=np.where(spread > 0, spread, 1), columns=columns)
    count, total, squares = job.federation.sum(task).values[:, 0].T
    mean, square = total / count.clip(min=1), squares / count.clip(min=1)
    return (centre + spread * mean) * (count > 0), spread * np.sqrt((square - mean**2).clip(min=0))


def _values(magnitudes: Floats) -> Floats:
    return from_magnitude(torch.from_numpy(magnitudes)).numpy()


def _bins(job: Job, columns: Columns) -> Floats:
    """Edges [features, bins + 1], moved pass by pass to where values are, then joined until bins are full."""
    federation = job.federation
    edges = np.tile(
        np.linspace(-LARGEST_MAGNITUDE, LARGEST_MAGNITUDE, BINS + 1), (len(job.manifest.features), 1)
    )
    for _ in range(ZOOMS):
        counts = federation.sum(BinCensus(edges=edges, columns=columns)).values
        edges = np.array(
            [_equalised(*feature) for feature in zip(edges, (counts - COUNT_NOISE).clip(min=0), strict=True)]
        )

    fine = federation.sum(BinCensus(edges=edges, columns=columns))
    solid = fine.values >= min(federation.rules.minimum - 0.5, fine.participants / 2 + 1)
    reached = [
        (own[1:][full].min(initial=np.inf), own[:-1][full].max(initial=-np.inf))
        for own, full in zip(edges, solid, strict=True)
    ]
    # One person may be in several of the bins that are joined, so their counts only bound the result.
    for _ in range(MERGES):
        census = federation.sum(BinCensus(edges=edges, columns=columns))
        heard = census.participants / max(federation.size("training"), census.participants)
        enough = min(max(3, heard * (federation.rules.minimum + 1)), census.participants / 2 + 1)
        joined = [_joined(*feature, enough) for feature in zip(edges, census.values, strict=True)]
        edges = _padded(joined)
    return _padded([_bounded(own, *ends) for own, ends in zip(joined, reached, strict=True)])


def _bounded(edges: Floats, low: float, high: float) -> Floats:
    """With outer edges that no one participant can move. Several have values as far as `low` and `high`."""
    if not len(inner := edges[1:-1]):
        return np.array([low, high] if low < high else [0.0, 0.0])
    first, last = _values(inner[[0, -1]])
    # The fewer the bins, the less of the range the inner ones span.
    overhang = max(OVERHANG, 4 / len(inner)) * (last - first) or abs(first)
    beyond = magnitude(torch.tensor([first - overhang, last + overhang])).numpy()
    return np.array([min(beyond[0], low), *inner, max(beyond[1], high)])


def _equalised(edges: Floats, counts: Floats) -> Floats:
    filled = np.flatnonzero(counts)
    if not len(filled):
        return edges
    through = np.cumsum(counts[filled])
    places = np.column_stack([edges[filled], edges[filled + 1]]).ravel()
    totals = np.column_stack([through - counts[filled], through]).ravel()
    inner = np.interp(np.linspace(0, through[-1], BINS - 1), totals, places)
    return np.array([edges[0], *inner, edges[-1]])


def _joined(edges: Floats, counts: Floats, enough: float) -> Floats:
    kept, gathered = [edges[0]], 0.0
    for edge, count in zip(edges[1:], counts, strict=True):
        if (gathered := max(gathered + count, 0)) >= enough and edge > kept[-1]:
            kept.append(edge)
            gathered = 0.0
    return np.array([edges[0], *kept[1:-1], edges[-1]])


def _quantiles(job: Job, edges: Floats, columns: Columns) -> list[Quantiles]:
    """A knot at the mean of each bin, ranked in its middle, so that tied values get their middle rank."""
    total = job.federation.sum(Histogram(edges=edges, columns=columns))
    quantiles = []
    for feature_edges, (share, along) in zip(edges, total.values.transpose(0, 2, 1), strict=True):
        filled = share > 0
        share, along = share[filled], along[filled]
        means = feature_edges[:-1][filled] + np.diff(feature_edges)[filled] * (along / share).clip(0, 1)
        values, ranks = (
            _values(means),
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
