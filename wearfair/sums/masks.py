"""A node's two parts in a secure sum: it masks its own answer, and it holds the seeds of others' masks.

An answer is split additively, as in Prio (Corrigan-Gibbs and Boneh, 2017), with each helper played by a group
of nodes. The node adds one stream for each group, and seals that stream's seed to the group's members. A
stream's first word masks nothing. It is a *tag*, by which the server checks nodes and holders alike.
"""

import hashlib
import os
import zlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from struct import Struct
from typing import Any, Literal

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray
from pydantic import BaseModel

from wearfair.files import read_document, write_atomically
from wearfair.sums.boxes import KEY_BYTES, OVERHEAD, forget_senders, seal, unseal

Words = NDArray[np.uint64]
WORD = np.dtype("<u8")
_SEALED = Struct("<32sI")
"""A seed, and the participants in the answer that it masks."""
BOX_BYTES = _SEALED.size + OVERHEAD
KEPT_KEYS = 3


class Refusal(Exception):
    """The server asked for something that could expose a participant."""


class Unopened(Exception):
    def __init__(self, places: list[int]) -> None:
        """Among the boxes that a holder was sent."""
        self.places = places


def stream(seed: bytes, size: int) -> memoryview:
    """`size` pseudorandom bytes: AES in counter mode, which OpenSSL runs fastest as a part of GCM.

    The nonce may be fixed because a seed makes one stream only.
    """
    return memoryview(AESGCM(seed).encrypt(bytes(12), bytes(size), None))[:size]


def _streams(seeds: Iterable[bytes], length: int, width: int) -> tuple[Words, NDArray[Any]]:
    """Each seed's tag, and the sum of the `length` words of `width` bytes that follow the tags."""
    tags, total = bytearray(), np.zeros(length, f"<u{width}")
    for seed in seeds:
        drawn = stream(seed, WORD.itemsize + total.nbytes)
        tags += drawn[: WORD.itemsize]
        total += np.frombuffer(drawn, total.dtype, offset=WORD.itemsize)
    return np.frombuffer(tags, WORD), total


def restored(sent: bytes | NDArray[np.uint8], width: int) -> Words:
    """From a whole word, and then others of which only the lowest `width` bytes were sent."""
    whole = np.frombuffer(sent, WORD, 1)
    return np.concatenate([whole, np.frombuffer(sent, f"<u{width}", offset=WORD.itemsize)])


def slots(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def mask(
    vector: NDArray[np.int64],
    held: int,
    question: bytes,
    groups: Sequence[bytes],
    width: int = 8,
    sender: Hashable = None,
) -> bytes:
    """`held` and `vector` under the masks, a tag for each group, and a box for each key of each group."""
    if not groups or not all(groups):
        raise Refusal("an answer needs holders for its masks")
    seeds = slots(os.urandom(KEY_BYTES * len(groups)), KEY_BYTES)
    tags, masked = _streams(seeds, len(vector), width)
    masked += vector.astype(masked.dtype)
    boxes = (
        seal(_SEALED.pack(seed, held), question, sender, key)
        for seed, group in zip(seeds, groups, strict=True)
        for key in slots(group, KEY_BYTES)
    )
    return b"".join([(tags.sum(keepdims=True) + held).astype(WORD).data, masked.data, tags.data, *boxes])


@dataclass(frozen=True)
class Unmasking:
    """What the server asks of a holder."""

    question: bytes
    key: bytes
    """The holder's own, as the server knew it when the question opened."""
    boxes: bytes
    """One from each node that is counted."""
    wanted: bytes
    """The places in the vector to unmask."""
    width: int = 8
    """The bytes of each that the answers had."""

    @staticmethod
    def places(wanted: NDArray[np.bool_]) -> bytes:
        return zlib.compress(np.packbits(wanted).tobytes(), 1)


class _Key(BaseModel, ser_json_bytes="hex", val_json_bytes="hex"):
    secret: bytes
    served: dict[str, str] = {}
    """For each question, a digest of the one set of boxes that it has been opened for."""

    @cached_property
    def public(self) -> bytes:
        return X25519PrivateKey.from_private_bytes(self.secret).public_key().public_bytes_raw()


class _Keys(BaseModel):
    format: Literal[1] = 1
    by_epoch: dict[int, _Key] = {}


class Holder:
    """Its keys are renewed, and old ones forgotten, so that a stolen phone opens no old seeds."""

    def __init__(self, file: Path | None, minimum: int) -> None:
        """`minimum` is the fewest participants in a sum that it will help to unmask."""
        self._file, self._minimum = file, minimum
        self._keys = read_document(file, _Keys) if file and file.exists() else _Keys()

    def public_key(self, epoch: int) -> bytes:
        keys = self._keys.by_epoch
        if epoch not in keys:
            keys[epoch] = _Key(secret=os.urandom(32))
            self._keys.by_epoch = dict(list(keys.items())[-KEPT_KEYS:])
            if len(keys) > KEPT_KEYS:
                forget_senders()
            self._save()
        return keys[epoch].public

    def unmask(self, asked: Unmasking) -> bytes:
        """The sum of its group's streams over the counted nodes: of their tags, then at the places wanted."""
        if not (key := next((key for key in self._keys.by_epoch.values() if key.public == asked.key), None)):
            raise Refusal("this node no longer has that key")
        boxes, seeds, unopened = slots(asked.boxes, BOX_BYTES), dict[bytes, int](), []
        for place, box in enumerate(boxes):
            try:
                seeds.update([_SEALED.unpack(unseal(box, asked.question, key.secret))])
            except (InvalidTag, ValueError):
                unopened.append(place)
        if unopened:
            raise Unopened(unopened)
        if sum(seeds.values()) < self._minimum:
            raise Refusal(
                f"a sum must cover {self._minimum} participants, and this one has {sum(seeds.values())}"
            )

        question, counted = asked.question.hex(), hashlib.sha256(b"".join(sorted(boxes))).hexdigest()[:32]
        if question not in key.served:
            key.served[question] = counted
            self._save()
        if key.served[question] != counted:
            raise Refusal("this question has been unmasked for other nodes already")
        wanted = np.unpackbits(np.frombuffer(zlib.decompress(asked.wanted).rstrip(b"\0"), np.uint8)).view(
            bool
        )
        tags, total = _streams(seeds, len(wanted), asked.width)
        return b"".join([tags.sum(keepdims=True).astype(WORD).data, total[wanted].data])

    def _save(self) -> None:
        if self._file:
            write_atomically(self._file, self._keys.model_dump_json(), private=True)
