"""The participants' half of an audit: two sums, and nothing but numpy.

    counts = count(layout, rows)
    first = sum of counts.tallies().each() over participants
    pooled = pool(first)                                          # on the server, sent back
    second = sum of counts.deviations(pooled).each() over participants
    summarise(layout, pooled, second)                             # on the server

The second sum is a leave-one-person-out jackknife, so intervals count people and not rows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from wearfair.fairness import conformal, scores
from wearfair.fairness.layout import Layout
from wearfair.fairness.scores import Floats, Ints, Margins, ratio
from wearfair.roles import MIN_PARTICIPANTS

CALIBRATION_BINS = 10
OWN_F1_BINS = 100

Sums = dict[str, Floats]


@dataclass(frozen=True)
class Rows:
    """The labelled rows of the participants on one node. Classes and levels are numbers into the layout."""

    participants: int
    participant: Ints
    """[row], from 0. A participant may have no rows."""
    label: Ints
    predictions: Ints
    """[model, row]"""
    levels: Sequence[Ints] = ()
    """For each grouping, [participant], or [row] where it is `by_row`. −1 is in none of its subgroups."""
    probabilities: Floats | None = None
    """[row, class], of the audited model."""
    threshold: Floats | float = math.nan
    """The least probability with which a class enters a prediction set: one for all, or [row]."""


@dataclass(frozen=True)
class Parts:
    """Participants' parts of one sum. Each is in few subgroups, so they are listed by membership."""

    shape: tuple[int, int]
    """Participants and subgroups."""
    participant: Ints
    subgroup: Ints
    by_membership: Sums
    by_participant: Sums = field(default_factory=dict)

    def each(self) -> Sums:
        """Arrays `[participant, ...]` whose other axes depend on the layout alone."""
        arrays = dict(self.by_participant)
        for name, values in self.by_membership.items():
            arrays[name] = np.zeros(self.shape + values.shape[1:])
            arrays[name][self.participant, self.subgroup] = values
        return arrays

    def total(self) -> Sums:
        """`each()` summed over participants, without building it."""
        order = np.argsort(self.subgroup, kind="stable")
        present, starts = np.unique(self.subgroup[order], return_index=True)
        sums = {name: values.sum(0) for name, values in self.by_participant.items()}
        for name, values in self.by_membership.items():
            sums[name] = np.zeros(self.shape[1:] + values.shape[1:])
            sums[name][present] = np.add.reduceat(values[order], starts)
        return sums


@dataclass(frozen=True)
class Counts:
    """What participants keep between the two sums: their own counts in each subgroup that they are in."""

    layout: Layout
    participants: int
    participant: Ints
    subgroup: Ints
    own: Sums
    """[membership, ...]: see `_Tally`."""

    def weighted(self, weights: Floats) -> "Counts":
        """With each one counting for `weights` [participant, subgroup], but as one head among everyone."""
        own = weights[self.participant, self.subgroup]
        outcomes = self.own["outcomes"] * own[:, None, None, None]
        return replace(
            self, own={**self.own, "outcomes": outcomes, "participants": np.where(self.subgroup, own, 1)}
        )

    def own_f1(self) -> Floats:
        """[participant, model], NaN for one without rows."""
        everyone = self.subgroup == 0
        f1s = np.full((self.participants, len(self.layout.models)), np.nan)
        f1s[self.participant[everyone]] = scores.f1(*margins(self.own["outcomes"][everyone]))
        return f1s

    def tallies(self) -> Parts:
        """The first sum. `own_f1` is a histogram, `[model, bin]`, that locates the worst-served tenth."""
        bins = np.maximum(np.ceil(self.own_f1() * OWN_F1_BINS), 1)
        histogram = (bins[..., None] == np.arange(1, OWN_F1_BINS + 1)).astype(np.float64)
        return self._parts(self.own, {"own_f1": histogram})

    def deviations(self, pooled: Mapping[str, Floats]) -> Parts:
        """The second sum: how each figure moves when the participant is left out.

        Arrays hold `moments` of that move. Moves are multiplied by the number of participants, so they stay
        near 1 in any cohort, and survive fixed point.
        """
        totals = {name: pooled[name] for name in self.own}
        whole = figures(self.layout, totals)
        without = _figures(
            {name: np.maximum(totals[name][self.subgroup] - own, 0) for name, own in self.own.items()},
            self.layout.picked[self.subgroup],
            totals["outcomes"][0],
        )
        people = totals["participants"][self.subgroup]
        pooled_sizes, own_sizes = sizes(totals), sizes(self.own)
        by_membership = {}
        for name, values in whole.items():
            scale = people.reshape(-1, *[1] * (values.ndim - 1))
            by_membership[name] = moments(scale * (without[name] - values[self.subgroup]))
        for name, size in own_sizes.items():
            scale = people.reshape(-1, *[1] * (size.ndim - 1))
            by_membership[name] = np.nan_to_num(scale * ratio(size, pooled_sizes[name][self.subgroup])) ** 2
        shortfall = np.maximum(pooled["cutoff"] - self.own_f1(), 0)
        by_participant = {
            "answered": np.isin(np.arange(self.participants), self.participant).astype(np.float64),
            "bhe": moments(pooled["participants"][0] * self._bhe_moves(pooled, whole["f1"], without["f1"])),
            "shortfall": moments(shortfall),
            "shortfall_change": moments(shortfall[:, :1] - shortfall[:, 1:]),
        }
        if "baseline" in self.layout.models:
            own = self.own_f1()
            gain = own[:, 0] - own[:, self.layout.models.index("baseline")]
            by_participant["direction"] = np.stack([gain > 1e-9, gain < -1e-9], 1).astype(np.float64)
        return self._parts(by_membership, by_participant)

    def _bhe_moves(self, pooled: Mapping[str, Floats], whole: Floats, without: Floats) -> Floats:
        scopes = bhe_scopes(self.layout, pooled)
        covered = scopes[0] > 0
        mine = covered[self.subgroup]
        f1s = np.tile(whole[covered], (self.participants, 1, 1))
        f1s[self.participant[mine], (np.cumsum(covered) - 1)[self.subgroup[mine]]] = without[mine]
        return scores.benefit_and_equity(f1s, scopes[:, covered]) - scores.benefit_and_equity(whole, scopes)

    def _parts(self, by_membership: Sums, by_participant: Sums) -> Parts:
        shape = (self.participants, self.layout.subgroups)
        return Parts(shape, self.participant, self.subgroup, by_membership, by_participant)


def count(layout: Layout, rows: Rows) -> Counts:
    """Each participant's counts in each of their subgroups."""
    sizes = np.bincount(rows.participant, minlength=rows.participants)
    weight = np.minimum(1, (layout.most_rows or np.inf) / sizes[rows.participant])
    tally = _Tally(layout, rows, weight)
    present = np.flatnonzero(sizes)
    everyone = tally(np.searchsorted(present, rows.participant), len(present))
    blocks = [(present, np.zeros_like(present), everyone)]
    for (grouping, span), levels in zip(layout.spans, rows.levels, strict=True):
        if grouping.by_row:
            # Level −1 gets a place too, and is dropped below.
            keys, cell = np.unique(rows.participant * (len(span) + 1) + levels + 1, return_inverse=True)
            who, level, own = keys // (len(span) + 1), keys % (len(span) + 1) - 1, tally(cell, len(keys))
        else:
            who, level, own = present, levels[present], everyone
        inside = level >= 0
        blocks.append((who[inside], span.start + level[inside], {name: own[name][inside] for name in own}))
    participant, subgroup, owns = zip(*blocks, strict=True)
    own = {name: np.concatenate([block[name] for block in owns]) for name in everyone}
    return Counts(layout, rows.participants, np.concatenate(participant), np.concatenate(subgroup), own)


def pool(first: Mapping[str, Floats]) -> Sums:
    """What the server sends back: the first sum, and the F1 of the one next after each worst-served tenth.

    Without `own_f1` that is 0, of which no one falls short.
    """
    pooled = {name: np.maximum(total, 0) for name, total in first.items() if name != "own_f1"}
    if "own_f1" not in first:
        return pooled | {"cutoff": np.zeros(pooled["outcomes"].shape[1])}
    reached = np.cumsum(first["own_f1"], -1) >= tenth(pooled["participants"][0]) + 0.5
    pooled["cutoff"] = np.where(reached.any(-1), (reached.argmax(-1) + 1) / OWN_F1_BINS, 1)
    return pooled


def one_class(layout: Layout, pooled: Mapping[str, Floats]) -> NDArray[np.bool_]:
    """[subgroup]: whether its labels are all of one class, so that its F1 counts no false alarms."""
    classes = np.count_nonzero(sizes(pooled)["positives"], axis=-1)
    return np.asarray((classes == 1) & (classes[0] > 1) & ~layout.picked)


def bhe_scopes(layout: Layout, pooled: Mapping[str, Floats]) -> Floats:
    """`Layout.scopes`, less the subgroups of one class, whose F1 is not comparable with the others'."""
    return np.asarray(layout.scopes(pooled["participants"]) * ~one_class(layout, pooled))


def tenth(participants: float) -> int:
    """How many people the worst-served tenth holds."""
    return max(MIN_PARTICIPANTS, math.ceil(round(participants) / 10))


def moments(values: Floats) -> Floats:
    """`[n, ...]` to `[n, 2, ...]`: the values and their squares. An undefined value adds nothing."""
    known = np.where(np.isnan(values), 0, values)
    return np.stack([known, known**2], axis=1)


def margins(outcomes: Floats) -> Margins:
    hits, misses, false_alarms = np.moveaxis(outcomes, -2, 0)
    return hits, hits + misses, hits + false_alarms


def figures(layout: Layout, pooled: Mapping[str, Floats]) -> Sums:
    """Every figure that has an interval. Counts may have leading axes. Rates are `[..., model, class]`."""
    return _figures(pooled, layout.picked, pooled["outcomes"][..., :1, :, :, :])


def _figures(counts: Mapping[str, Floats], picked: NDArray[np.bool_], everyone: Floats) -> Sums:
    hits, labelled, predicted = margins(counts["outcomes"])
    rows = labelled.sum(-1, keepdims=True)
    f1 = scores.f1(hits, labelled, predicted)
    f1[..., picked, :] = scores.part_of_f1(
        margins(counts["outcomes"][..., picked, :, :, :]), margins(everyone)
    )
    precision, recall = ratio(hits, predicted), ratio(hits, labelled)
    found = {
        "f1": f1,
        "change": f1[..., :1] - f1[..., 1:],
        "precision": precision,
        "recall": recall,
        "selection": ratio(predicted, rows),
        "false_alarm": ratio(predicted - hits, rows - labelled),
        "macro_precision": scores.macro(precision, labelled)[..., 0],
        "macro_recall": scores.macro(recall, labelled)[..., 0],
    }
    if "calibration" in counts:
        in_bin, confidence, correct = np.moveaxis(counts["calibration"], -2, 0)
        found["overconfidence"] = ratio(confidence - correct, in_bin.sum(-1, keepdims=True))
        found["calibration_error"] = np.abs(found["overconfidence"]).sum(-1)
    if "sets" in counts:
        found["coverage"] = ratio(counts["sets"][..., 1], counts["sets"][..., 0])
    # Counts with noise in them need not agree with each other.
    return {name: np.minimum(values, 1) for name, values in found.items()}


def sizes(counts: Mapping[str, Floats]) -> Sums:
    """The rows that figures rest on. The more unequally participants share them, the fewer people count."""
    _, labelled, predicted = margins(counts["outcomes"])
    rows = labelled[..., 0, :].sum(-1)
    return {
        "rows": rows,
        "positives": labelled[..., 0, :],
        "negatives": rows[..., None] - labelled[..., 0, :],
        "predicted": predicted,
    }


class _Tally:
    """Adds rows up within cells.

    `participants` is 1. `outcomes` is `[model, (hits, misses, false alarms), class]`. `calibration` is
    `[(rows, confidence, correct), bin]`. `sets` is `[(rows, covered, classes in the set)]`.
    """

    def __init__(self, layout: Layout, rows: Rows, weight: Floats) -> None:
        self.classes, self.rows, self.weight = len(layout.classes), rows, weight
        self.right = rows.predictions == rows.label
        self.calibration: tuple[Ints, list[Floats]] | None = None
        self.sets: list[Floats] | None = None
        if rows.probabilities is None:
            return
        every = np.arange(len(rows.label))
        if layout.probabilities:
            confidence = rows.probabilities[every, rows.predictions[0]]
            bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
            self.calibration = bins, [weight, weight * confidence, weight * self.right[0]]
        if layout.conformal:
            sets = conformal.prediction_sets(rows.probabilities, rows.threshold)
            known = weight * ~np.isnan(rows.threshold)
            self.sets = [known, known * sets[every, rows.label], known * sets.sum(-1)]

    def __call__(self, cell: Ints, cells: int) -> Sums:
        def add(weights: Floats, column: Ints | int = 0, columns: int = 1) -> Floats:
            added = np.bincount(cell * columns + column, weights, minlength=cells * columns)
            return added.reshape(cells, columns).astype(np.float64)

        outcomes = []
        for prediction, right in zip(self.rows.predictions, self.right, strict=True):
            wrong = self.weight * ~right
            hits = add(self.weight * right, prediction, self.classes)
            outcomes.append(
                [hits, add(wrong, self.rows.label, self.classes), add(wrong, prediction, self.classes)]
            )
        sums = {"participants": np.ones(cells), "outcomes": np.moveaxis(np.array(outcomes), 2, 0)}
        if self.calibration:
            bins, terms = self.calibration
            sums["calibration"] = np.stack([add(term, bins, CALIBRATION_BINS) for term in terms], axis=1)
        if self.sets:
            sums["sets"] = np.concatenate([add(term) for term in self.sets], axis=1)
        return sums
