"""Permutation importance: how far a model's AUROC falls when one feature is shuffled among the rows.

The shuffle comes before all else, so the feature's personal baseline is made from the shuffled values too.
Labels and times stay where they are, so a model that learns its wearer still gets each label after its delay.
AUROC needs no threshold, and so judges any model by its probabilities alone.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from pydantic import BaseModel

from wearfair.data.categories import columns_of
from wearfair.data.samples import Samples
from wearfair.fairness.intervals import Figures
from wearfair.fairness.result import Estimate
from wearfair.fairness.scores import Floats, Ints
from wearfair.fairness.screening import mean_auroc
from wearfair.model.model import Model
from wearfair.roles import MIN_PARTICIPANTS

MOST_SHUFFLES, FEWEST_SHUFFLES = 5, 2
MOST_ROWS, FEWEST_ROWS = 5000, 400
MOST_VALUES = 30_000_000
"""That one model reads, over all shuffles. A wide table gets fewer shuffles and rows."""
BATCH_VALUES = 2_000_000
MOST_FEATURES, BLOCKS = 120, 32
"""Of more features than this, only as many as there are blocks are measured one by one."""
RUN_ROWS = 40
"""The rows that each person keeps before people are left out instead."""

_WINDOW = re.compile(r"(.+)\[\d+\]")


class Reliance(BaseModel):
    feature: str
    columns: int
    """More than one for the samples of a raw channel, or the levels of a column of words."""
    fall: Estimate
    """In AUROC, with an interval that counts both people and shuffles."""
    deviation: float
    """The standard deviation of the fall between shuffles."""


class Importance(BaseModel):
    auroc: float
    """With nothing shuffled."""
    participants: int
    rows: int
    shuffles: int
    left_out: int
    """The features of a very wide table that were only shuffled in blocks, which cost little."""
    features: list[Reliance]
    """From the greatest fall to the least."""


def importance(model: Model, samples: Samples, features: Sequence[str] = ()) -> Importance | None:
    """Of the named `features`, or else of all. None where the rows hold one class."""
    random, everything = np.random.default_rng(0), together(samples.features)
    groups = {name: everything[name] for name in features or everything}
    passes = len(everything) if len(everything) <= MOST_FEATURES else 2 * BLOCKS
    affordable = MOST_VALUES // (passes * len(samples.features))
    shuffles = int(np.clip(affordable // 1000, FEWEST_SHUFFLES, MOST_SHUFFLES))
    few = _few(samples, int(np.clip(affordable // shuffles, FEWEST_ROWS, MOST_ROWS)), random)
    owner = few.owner[few.y >= 0]
    if len(np.unique(few.y[few.y >= 0])) < 2:
        return None
    orders = [random.permutation(len(few.x)) for _ in range(shuffles)]
    if len(groups) > MOST_FEATURES:
        groups = _promising(model, few, groups, orders[0])
    scores = _aurocs(model, few, [([], few.order), *product(groups.values(), orders)])
    falls = (scores[0] - scores[1:]).reshape(len(groups), shuffles, -1)
    deviation, moves = falls[..., 0].std(1, ddof=1), falls[..., 1:].mean(1)
    people, rows = moves.shape[1], np.bincount(owner)
    freedom = len(owner) ** 2 / (rows**2).sum() - 1 if people >= MIN_PARTICIPANTS else np.nan
    variance = moves.var(1) * (people - 1) + deviation**2 / shuffles
    ends = Figures(falls[..., 0].mean(1), variance, np.full(len(groups), freedom), rate=False).table()
    found = [
        Reliance(feature=name, columns=len(columns), fall=Estimate.of(*fall), deviation=spread)
        for (name, columns), fall, spread in zip(
            groups.items(), ends.tolist(), deviation.tolist(), strict=True
        )
    ]
    found.sort(key=lambda each: -(each.fall.value or 0))
    return Importance(
        auroc=scores[0, 0],
        participants=people,
        rows=len(owner),
        shuffles=shuffles,
        left_out=len(everything) - len(groups),
        features=found,
    )


def together(features: Sequence[str]) -> dict[str, list[int]]:
    """The columns that are shuffled as one: `x[0]`, `x[1]`, … of a channel, and `day=Mon`, `day=Tue`, …"""
    worded = {feature: name for name, levels in columns_of(features).items() for feature in levels}
    groups: dict[str, list[int]] = {}
    for column, feature in enumerate(features):
        window = _WINDOW.fullmatch(feature)
        groups.setdefault(worded.get(feature) or (window[1] if window else feature), []).append(column)
    return groups


def _few(samples: Samples, most: int, random: np.random.Generator) -> Samples:
    """About `most` rows, in order. Each person's are one unbroken run, as a wearer's history must be.

    It begins at a random labelled row, since the start of a recording often holds one class.
    """
    starts, labelled = samples.starts, samples.y[samples.order] >= 0
    people = random.permutation(np.unique(samples.owner[samples.y >= 0]))
    sizes = np.diff(starts)[people]
    people = np.sort(people[np.minimum(sizes, RUN_ROWS).cumsum() <= most])
    length = max(most // len(people), RUN_ROWS) if sizes.sum() > most else most
    runs = []
    for first, last in zip(starts[people], starts[people + 1], strict=True):
        start = max(min(first + random.choice(np.flatnonzero(labelled[first:last])), last - length), first)
        runs.append(samples.order[start : min(start + length, last)])
    rows = np.concatenate(runs)
    return _of_rows(
        samples, rows, samples.x[rows], np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    )


def _promising(model: Model, few: Samples, groups: dict[str, list[int]], order: Ints) -> dict[str, list[int]]:
    """Shuffle whole blocks of features, and go on with those that cost most, until few are left."""
    names = list(groups)
    while len(names) > BLOCKS:
        blocks = [names[at::BLOCKS] for at in range(BLOCKS)]
        scores = _aurocs(
            model, few, [([at for name in block for at in groups[name]], order) for block in blocks]
        )
        kept = max(BLOCKS // 4, BLOCKS // len(blocks[0]))
        names = [name for at in np.argsort(scores[:, 0], kind="stable")[:kept] for name in blocks[at]]
    return {name: groups[name] for name in names}


def _aurocs(model: Model, few: Samples, shuffles: Sequence[tuple[list[int], Ints]]) -> Floats:
    """`mean_auroc` for each of the `shuffles`: some columns, and the order in which to put their rows.

    Several tables go through the model at once, as so many more participants.
    """
    found, scored, size = [], few.y >= 0, max(BATCH_VALUES // few.x.size, 1)
    for start in range(0, len(shuffles), size):
        batch = shuffles[start : start + size]
        x = np.tile(few.x, (len(batch), 1, 1))
        for table, (columns, order) in zip(x, batch, strict=True):
            table[:, columns] = few.x[:, columns][order]
        owner = few.owner + len(few.participants) * np.arange(len(batch))[:, None]
        stacked = _of_rows(few, np.tile(few.order, len(batch)), np.concatenate(x), owner.ravel())
        for each in np.split(model.classify(stacked).probabilities.astype(np.float64), len(batch)):
            found.append(mean_auroc(few.owner[scored], few.y[scored], each[scored]))
    return np.array(found)


def _of_rows(samples: Samples, rows: Ints, x: Floats, owner: Ints) -> Samples:
    """Those `rows`, which are in order of `owner` and time, with the features `x`."""
    return replace(
        samples,
        participants=tuple(f"{number:09}" for number in range(owner[-1] + 1)),
        x=x,
        y=samples.y[rows],
        owner=owner,
        order=np.arange(len(rows)),
        row=samples.row[rows],
        time=None,
        label=None,
        moments=None if samples.moments is None else samples.moments[rows],
    )
