"""From features as they were measured to what the network takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding

from wearfair.model.personal import fresh_state, personal_views

LARGEST_MAGNITUDE = 70.0
REACH = 10.0
"""Standardised features are held within this many deviations."""
_TINY = 1e-12
_STRETCH = 512
"""A participant's rows are encoded so many at once, or more where a piece has room."""


def magnitude(values: Tensor) -> Tensor:
    """A signed logarithm. It keeps order and puts all values up to 10¹⁸ within ±70, whatever their unit."""
    return values.sign() * (values.abs() / _TINY).log1p()


def from_magnitude(magnitudes: Tensor) -> Tensor:
    return magnitudes.sign() * magnitudes.abs().expm1() * _TINY


class Timelines(NamedTuple):
    """Participants' rows end to end, each one's in order of time."""

    features: NDArray[np.float64]  # [all rows, features]
    rows: NDArray[np.int64]  # indices into `features`
    starts: NDArray[np.int64]  # [participants + 1], indices into `rows`


@dataclass(frozen=True, eq=False)
class Inputs:
    """A feature's *score* is linear between `knots` and flat beyond, with mean 0 and variance near 1."""

    knots: Tensor  # [features, knots], float64, never falling
    levels: Tensor  # [features, knots], the score at each knot
    gaps: Tensor  # the features that are often enough missing for that to be an input
    personal: tuple[str, ...]
    """The views of the personal baseline, if there is one."""
    standard: Tensor | None = None  # [2, features]
    """Each feature's mean and deviation. Standardised values then stand beside ranks, which hide extremes."""

    @property
    def width(self) -> int:
        return len(self.knots) * (max(len(self.personal), 1) + (self.standard is not None)) + len(self.gaps)

    def scores(self, features: Tensor) -> Tensor:
        """For `features` [..., features], in the same shape, and NaN where they are."""
        inner, spans, rises = self._segments
        values = features.flatten(0, -2).T.contiguous()
        below = torch.searchsorted(inner, values)
        along = ((values - self.knots.gather(1, below)) / spans.gather(1, below)).clamp(0, 1).float()
        scores = self.levels.gather(1, below).addcmul_(along, rises.gather(1, below))
        return scores.T.contiguous().view_as(features)

    @cached_property
    def _segments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The knots between them, and each one's span and rise."""
        return self.knots[:, 1:-1].contiguous(), self.knots.diff().clamp(min=1e-30), self.levels.diff()

    def advance(self, features: Tensor, state: Tensor, scores: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Inputs [people, time, width], scores first, for the rows that follow `state`; and the new state."""
        scores = self.scores(features) if scores is None else scores
        views, state = (
            personal_views(self.personal, scores, state) if self.personal else ([scores.nan_to_num()], state)
        )
        if self.standard is not None:
            mean, deviation = self.standard.unbind()
            views.append(((features - mean) / deviation).clamp(-REACH, REACH).float().nan_to_num())
        if len(self.gaps):
            views.append(scores.index_select(-1, self.gaps).isnan().float())
        return torch.cat(views, -1), state

    def encode(
        self, timelines: Timelines, scores: Tensor | None = None, wanted: NDArray[np.bool_] | None = None
    ) -> Iterator[tuple[NDArray[np.int64], Tensor]]:
        """Places in `timelines.rows`, or only the `wanted`, and their inputs [rows, width], in small pieces.

        Whoever encodes the same features again and again gives the `scores` of those.
        """
        features, rows, starts = timelines
        device, lengths = self.knots.device, np.diff(starts)
        queue = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        while len(queue):
            # People of like length go together, so that little of a piece is padding.
            longest = int(lengths[queue[0]])
            people = queue[: max(1, self._room // min(longest, _STRETCH))]
            people = people[2 * lengths[people] >= longest]
            queue, stretch = queue[len(people) :], max(_STRETCH, self._room // len(people))
            state = fresh_state(len(people), len(self.knots), device)
            for first in range(0, longest, stretch):
                places = starts[people, None] + np.arange(first, min(first + stretch, longest))
                real, theirs = places < starts[people + 1, None], rows.take(places, mode="clip")
                kept = np.flatnonzero(real if wanted is None else real & wanted.take(places, mode="clip"))
                known = None if scores is None else embedding(torch.from_numpy(theirs).to(device), scores)
                piece = torch.from_numpy(features.take(theirs, 0)).to(device)
                inputs, state = self.advance(piece, state, known)
                yield (
                    places.take(kept),
                    inputs.flatten(0, 1).index_select(0, torch.from_numpy(kept).to(device)),
                )

    def scores_of(self, timelines: Timelines) -> Tensor:
        """In the shape of `timelines.features`, but filled only at its rows."""
        features, rows, _ = timelines
        scores = self.levels.new_empty(features.shape)
        for first in range(0, len(rows), self._room):
            piece = torch.from_numpy(features.take(theirs := rows[first : first + self._room], 0))
            scores[theirs] = self.scores(piece.to(scores.device))
        return scores

    @property
    def _room(self) -> int:
        """The rows of a piece."""
        return max(1, (1 << 16 if self.knots.device.type == "cpu" else 1 << 26) // len(self.knots))
