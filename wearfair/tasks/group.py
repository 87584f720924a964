"""The rows from which a task is answered."""

import hashlib
import math
import os
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from wearfair.data.samples import Samples
from wearfair.model.randomness import keys_of

T = TypeVar("T")

CHUNK = 1 << 20
"""About how many numbers a chunk of work holds, which bounds memory and keeps it in the processor's cache."""


class Group:
    """A node's participants of one role, with their rows end to end, each one's in order of time."""

    def __init__(
        self,
        samples: Samples,
        participants: Collection[str],
        attributes: pl.DataFrame | None,
        device: torch.device,
        folder: Path | None,
        secret: bytes | None,
    ) -> None:
        member = np.array([name in participants for name in samples.participants], bool)
        self.samples, self.attributes, self.device, self.folder = samples, attributes, device, folder
        self._seed, self._secret = secret, os.urandom(32)
        self.participants = [name for name, kept in zip(samples.participants, member, strict=True) if kept]
        self.rows = samples.order[member[samples.owner[samples.order]]]
        """Where each of the group's rows lies in `samples`."""
        self.owner = (np.cumsum(member) - 1)[samples.owner[self.rows]]
        self.starts = np.searchsorted(self.owner, np.arange(len(self) + 1))
        self.labels = self.tensor(samples.y[self.rows])
        self.chunk = CHUNK * (1 if self.device.type == "cpu" else 512)
        self.sample: Callable[[int], NDArray[np.int64]] | None = None
        """Who takes part in a round. A study samples whole nodes, so only a simulation sets it."""
        self._cache: dict[str, list[tuple[object, Any]]] = {}

    def __len__(self) -> int:
        return len(self.participants)

    @cached_property
    def keys(self) -> NDArray[np.uint64]:
        """A number for each participant that depends on their id alone, from which their randomness comes."""
        return keys_of(self.participants)

    def taking_part(self, round: int | None) -> NDArray[np.int64]:
        """Their places, for a round of training or for any other task."""
        return self.sample(round) if self.sample and round is not None else np.arange(len(self))

    @cached_property
    def own(self) -> Samples:
        """The group's samples alone. Their `order` is that of `rows`."""
        return self.samples.select(self.participants)

    @property
    def places(self) -> NDArray[np.int64]:
        """[rows]: how many of its owner's rows come before each."""
        return np.asarray(np.arange(len(self.rows)) - self.starts[self.owner])

    @cached_property
    def labelled_rows(self) -> torch.Tensor:
        """[participants]"""
        return self.tensor(self.owner)[self.labels >= 0].bincount(minlength=len(self)).double()

    def discounts(self, most_rows: float | None) -> torch.Tensor:
        """[participants]: what each of their rows counts for, so that no one has more than `most_rows`."""
        return ((most_rows or math.inf) / self.labelled_rows.clamp(min=1)).clamp(max=1)

    def renew_secret(self) -> None:
        self._secret = os.urandom(32) if self._seed is None else self._seed

    def secret_weights(self, occasion: str, count: int) -> NDArray[np.float64]:
        """[participants, count], uniform from 0.5 to 1.5, and the same within one answer and `occasion`."""
        streams = (
            hashlib.shake_128(self._secret + f"{occasion}/{name}".encode()).digest(4 * count)
            for name in self.participants
        )
        return np.asarray(np.frombuffer(b"".join(streams), "<u4").reshape(len(self), count) / 2**32 + 0.5)

    def tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def features(self, rows: slice, columns: NDArray[np.int64] | None = None) -> torch.Tensor:
        """[rows, features or `columns`], as they were read."""
        places = self.rows[rows]
        return self.tensor(self.samples.x[places if columns is None else np.ix_(places, columns)])

    def chunks(self, *, per_row: int = 0, per_participant: int = 0) -> Iterator[tuple[slice, slice]]:
        """Runs of whole participants, and their rows, for work that holds so many numbers for each."""
        cost = self.starts * per_row + np.arange(len(self) + 1) * per_participant
        first = 0
        while first < len(self):
            last = max(first + 1, int(np.searchsorted(cost, cost[first] + self.chunk, side="right")) - 1)
            yield slice(first, last), slice(int(self.starts[first]), int(self.starts[last]))
            first = last

    def tally(
        self, people: slice, rows: slice, cell: torch.Tensor, cells: int, values: torch.Tensor
    ) -> torch.Tensor:
        """Add each row's `values` [rows, ...] into its owner's `cell` [rows], giving [people, cells, ...]."""
        owner = torch.from_numpy(self.owner[rows] - people.start).to(values.device)
        totals = values.new_zeros(
            (people.stop - people.start) * cells, *values.shape[1:], dtype=torch.float64
        )
        return totals.index_add_(0, owner * cells + cell, values.double()).view(-1, cells, *values.shape[1:])

    def totals(self, people: slice, rows: slice, values: torch.Tensor) -> torch.Tensor:
        """[people, ...], from `values` [rows, ...]."""
        return self.tally(people, rows, torch.zeros_like(self.labels[rows], device=values.device), 1, values)[
            :, 0
        ]

    def remember(self, name: str, key: object, compute: Callable[[], T]) -> T:
        """Keep the newest result of each `name`, so that rounds don't repeat what their tasks share.

        A small group keeps two, since a study's two networks take turns.
        """
        kept = self._cache.setdefault(name, [])
        if not any(known == key for known, _ in kept):
            del kept[: -1 if len(self.rows) * len(self.samples.features) < CHUNK else None]
            kept.append((key, compute()))
        return cast(T, next(result for known, result in kept if known == key))
