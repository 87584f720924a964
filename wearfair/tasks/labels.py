"""Finding the names of the classes from sums. A label that too few participants have stays masked.

A label's hash gives it a bucket, and a slot in that bucket. The first task finds the buckets in use, and the
second spells what is in their slots. A rare label would show only by sharing both with a common one.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wearfair.sums.budget import SHARES
from wearfair.sums.task import Protection
from wearfair.tasks.base import Census, GroupTask, present
from wearfair.tasks.group import Group

BUCKETS, SLOTS = 4096, 64
LONGEST = 80
"""Bytes of UTF-8."""


def place_of(label: str) -> tuple[int, int]:
    """Its bucket and its slot."""
    return divmod(int.from_bytes(hashlib.sha256(label.encode()).digest()) % (BUCKETS * SLOTS), SLOTS)


def _own_labels(group: Group, task: GroupTask) -> Iterator[tuple[Tensor, list[tuple[int, str]]]]:
    """For each chunk of participants, answers of zeros, and each label that each of them has."""
    written = group.samples.label
    for people, rows in group.chunks(per_participant=math.prod(task.shape)):
        labels = [] if written is None else written.gather(group.rows[rows]).to_list()
        pairs = set(zip((group.owner[rows] - people.start).tolist(), labels, strict=False))
        zeros = torch.zeros(people.stop - people.start, *task.shape, dtype=torch.float64)
        yield zeros, [(person, label) for person, label in pairs if label is not None]


class BucketCensus(Census):
    """[buckets]: 1 where one of the participant's labels falls."""

    shape = (BUCKETS,)

    def answer(self, group: Group) -> Iterator[Tensor]:
        for answers, held in _own_labels(group, self):
            for person, label in held:
                answers[person, place_of(label)[0]] = 1
            yield answers


class LabelBuckets(BucketCensus):
    """Its own census: all that is wanted is which cells open."""

    name = "label_buckets"
    census = BucketCensus()


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelSpellings(GroupTask):
    """[buckets, slots, 1 + bytes]: in the place of each of the participant's labels, 1 and then its bytes."""

    name = "label_spellings"
    protection = Protection.ROW_COUNTS
    bound = 1.0
    share = SHARES["none"]

    buckets: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.buckets), SLOTS, 1 + LONGEST

    @property
    def census(self) -> "SlotCensus":
        return SlotCensus(spellings=self)

    def answer(self, group: Group) -> Iterator[Tensor]:
        for answers, held in _own_labels(group, self):
            for person, label in held:
                bucket, slot = place_of(label)
                if bucket in self.buckets:
                    spelled = np.frombuffer(b"\1" + label.encode()[:LONGEST], np.uint8)
                    answers[person, self.buckets.index(bucket), slot, : len(spelled)] = torch.tensor(spelled)
            yield answers


@dataclass(frozen=True, kw_only=True, eq=False)
class SlotCensus(Census):
    spellings: LabelSpellings

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spellings.shape[:2]

    def answer(self, group: Group) -> Iterator[Tensor]:
        return present(chunk[..., 0] for chunk in self.spellings.answer(group))
