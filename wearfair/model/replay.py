"""Whole histories through a learner, as each wearer's phone would take them alone.

At each *tick* a wearer may take in a label, and then predict a row. Many wearers and ticks make a *stretch*,
which is worked out at once, but for the few figures that follow from those of the tick before.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.data.delay import due_rows
from wearfair.data.samples import Samples
from wearfair.model.learner import Learned, Learner, filtered, prior_variances

TICK_ROOM, STRETCH_ROOM, LONGEST_STRETCH = 1 << 15, 1 << 19, 1024
"""About how many numbers the wearers of one tick may hold, and those of a stretch; and its most ticks."""


class SharedOutputs(NamedTuple):
    """What the networks make of some rows, which no label changes."""

    inputs: Tensor  # [rows, 1 + features]: 1, and the scores
    shared: Tensor  # [rows, classes]
    baseline: Tensor  # [rows, classes]


class Stretch(NamedTuple):
    """Each is [ticks, wearers]. A tick's *place* is its number among those of all its wearers' stretches."""

    learning: Tensor
    """The row whose label is taken in, or −1."""
    source: Tensor
    """The place at which that row was predicted."""
    predicting: Tensor
    """The row that is then predicted, or −1."""
    places: slice


class Replayed(NamedTuple):
    """The last axis is a stretch's ticks and wearers, flattened."""

    stretch: Stretch
    labels: Tensor  # [1]
    membership: Tensor  # [candidates, clusters]
    clustered: Tensor  # [candidates, classes]
    evidence: Tensor  # [candidates, classes, EVIDENCE]


def replay(learner: Learner, outputs: SharedOutputs, samples: Samples, delay: str) -> Iterator[Replayed]:
    """All that no gain moves. Each row of `samples` is predicted once."""
    return (each for batch in _batches(learner, outputs, samples, delay) for each in batch.replayed())


@torch.inference_mode()
def forecasts(
    learner: Learner, outputs: SharedOutputs, samples: Samples, delay: str
) -> tuple[Tensor, Tensor]:
    """Each row's probabilities [rows, classes], and its wearer's likeliest cluster [rows]."""
    # The place after the last is written by ticks that predict no row.
    probabilities = torch.empty(len(samples.x) + 1, outputs.shared.shape[1])
    cluster = torch.empty(len(probabilities), dtype=torch.int64)
    for batch in _batches(learner, outputs, samples, delay):
        for replayed, accepted in batch.accepted():
            rows = replayed.stretch.predicting.flatten()
            probabilities[rows], cluster[rows] = accepted.T.float(), replayed.membership.max(0).indices
    return probabilities[:-1], cluster[:-1]


class _Batch(NamedTuple):
    """Wearers who step together. The longest histories come first, so those who have finished are last."""

    learner: Learner
    outputs: SharedOutputs
    labels: Tensor  # [rows + 1], with −1 last
    moments: Tensor  # [rows, 1]
    stretches: list[Stretch]

    def replayed(self) -> Iterator[Replayed]:
        learner, (inputs, shared, _) = self.learner, self.outputs
        learned = learner.stranger(inputs.shape[1] - 1, self.stretches[0].learning.shape[1])
        shape = *learned.mean.shape[:-2], self.stretches[-1].places.stop
        trusted, clustered = torch.zeros(2, *shape, dtype=torch.float64).unbind()
        for stretch in self.stretches:
            (learning, source, predicting), now = (part.flatten() for part in stretch[:3]), stretch.places
            wearers = stretch.learning.shape[1]
            before = Learned(*(part[..., :wearers] for part in learned))
            truth, known = learner.truth(self.labels[learning])

            labels = _running(before.labels, known)
            trusted[..., now] = learner.trusted(_columns(shared, predicting), labels)
            record = _running(before.record, learner.fits(_at(trusted, source), truth))
            clustered[..., now], membership = learner.clustered(trusted[..., now], labels, record)

            logits = learner.calibrated_logits(_at(clustered, source))
            steps = learner.offset_steps(logits, truth, known, self._hours(learning))
            seen = _columns(inputs, learning) * known, logits.unsqueeze(-2), truth.unsqueeze(-2)
            after, (mean, error, curvature) = _tick_by_tick(before, *steps, *seen)
            learned = after._replace(labels=labels[..., -wearers:], record=record[..., -wearers:])

            then = learned._replace(mean=mean, error=error, curvature=curvature)
            evidence = learner.evidence(then, _columns(inputs, predicting), self._hours(predicting))
            yield Replayed(stretch, labels, membership, clustered[..., now], evidence)

    def accepted(self) -> Iterator[tuple[Replayed, Tensor]]:
        """With the probabilities [classes] of a learner that has no candidates."""
        learner, classes = self.learner, self.outputs.shared.shape[1]
        lead = torch.zeros(self.stretches[0].learning.shape[1], dtype=torch.float64)
        # The last row stays zero, and is read by ticks that have no label.
        leads = torch.zeros(classes + 1, self.stretches[-1].places.stop, dtype=torch.float64)
        for replayed in self.replayed():
            learning, source, predicting, now = replayed.stretch
            wearers, mixtures = learning.shape[1], []
            lead, terms = lead[:wearers], learner.terms(replayed.evidence, replayed.labels)
            own = learner.corrected(replayed.clustered, terms).softmax(0)
            wholes = own, _columns(self.outputs.baseline, predicting.flatten()), leads[:-1, now]
            earned = self.labels[learning] % len(leads) * leads.shape[1] + source
            for place, *both, written in zip(
                earned, *(_ticks(each, wearers) for each in wholes), strict=True
            ):
                lead = lead + leads.take(place)
                mixture, theirs = learner.accepted(both[0], both[1], lead)
                written.copy_(theirs)
                mixtures.append(mixture)
            yield replayed, torch.cat(mixtures, -1)

    def _hours(self, rows: Tensor) -> Tensor:
        return self.learner.hours(_columns(self.moments, rows))


def _tick_by_tick(before: Learned, *lessons: Tensor) -> tuple[Learned, list[Tensor]]:
    """The correction after the last tick, and its mean, error and curvature after each."""
    *_, mean, settled, error, curvature = before
    variances, each = prior_variances(mean.shape[-2]), []
    ticks = zip(*(_ticks(part, mean.shape[-1]) for part in lessons), strict=True)
    for kept, more_error, more_curvature, *seen in ticks:
        mean, settled = filtered(mean, settled, variances, *seen)
        error, curvature = more_error.addcmul(kept, error), more_curvature.addcmul(kept, curvature)
        each.append((mean, error, curvature))
    after = before._replace(mean=mean, settled=settled, error=error, curvature=curvature)
    return after, [torch.cat(part, -1) for part in zip(*each, strict=True)]


def _ticks(values: Tensor, wearers: int) -> tuple[Tensor, ...]:
    return torch.unflatten(values, -1, (-1, wearers)).unbind(-2)


def _running(before: Tensor, added: Tensor) -> Tensor:
    """Each wearer's total after each tick."""
    return (torch.unflatten(added, -1, (-1, before.shape[-1])).cumsum(-2) + before.unsqueeze(-2)).flatten(-2)


def _at(values: Tensor, places: Tensor) -> Tensor:
    return values.gather(-1, places.expand(*values.shape[:-1], -1))


def _columns(table: Tensor, rows: Tensor) -> Tensor:
    """[width, rows], from `table` [all rows, width]."""
    return table[rows].T.to(torch.float64, memory_format=torch.contiguous_format)


def _batches(learner: Learner, outputs: SharedOutputs, samples: Samples, delay: str) -> Iterator[_Batch]:
    ticks, bounds = _schedule(samples, delay)
    held = sum(part.numel() for part in learner.stranger(outputs.inputs.shape[1] - 1)[3::2])
    labels, lengths = torch.from_numpy(np.append(samples.y, -1)), np.diff(bounds)
    moments = torch.tensor(np.full(len(samples.x), np.nan) if samples.moments is None else samples.moments)
    place_of = np.zeros(len(labels), np.int64)
    queue = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    for first in range(0, len(queue), together := max(TICK_ROOM // held, 1)):
        wearers, stretches, done, places = queue[first : first + together], [], 0, slice(0, 0)
        while len(wearers := wearers[lengths[wearers] > done]):
            # At least half of the wearers have rows to its end.
            most = min(max(STRETCH_ROOM // (held * len(wearers)), 1), LONGEST_STRETCH)
            times = np.arange(done, done := min(done + most, lengths[wearers[len(wearers) // 2]]))[:, None]
            learning, predicting = ticks[:, np.where(times < lengths[wearers], bounds[wearers] + times, -1)]
            places = slice(places.stop, places.stop + learning.size)
            place_of[predicting.ravel()], place_of[-1] = np.arange(places.start, places.stop), 0
            source = torch.tensor(place_of[learning])
            stretches.append(Stretch(torch.tensor(learning), source, torch.tensor(predicting), places))
        yield _Batch(learner, outputs, labels, moments[:, None], stretches)


def _schedule(samples: Samples, delay: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows [2, ticks + 1] that are learnt from and predicted, and where each wearer's ticks start."""
    starts, owner = samples.starts, samples.owner[samples.order]
    labelled = samples.y[samples.order] >= 0
    before = np.r_[0, labelled.cumsum()]
    known = before[starts[owner] + due_rows(samples, delay)]  # counted through all wearers' labels
    fresh = known - np.maximum(np.r_[0, known[:-1]], before[starts[owner]])
    ends = np.r_[0, np.maximum(fresh, 1).cumsum()]

    learning, predicting = ticks = np.full((2, ends[-1] + 1), -1)
    predicting[ends[1:] - 1] = samples.order
    countdown = np.repeat(fresh.cumsum(), fresh) - np.arange(fresh.sum())
    learning[np.repeat(ends[1:], fresh) - countdown] = samples.order[labelled][
        np.repeat(known, fresh) - countdown
    ]
    return ticks, ends[starts]
