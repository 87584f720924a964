"""A node's two parts in a secure sum: it masks its own answer, and it holds the seeds of others' masks.

An answer is split additively, as in Prio (Corrigan-Gibbs and Boneh, 2017), with each helper played by a group
of nodes. The node adds one stream for each group, and seals that stream's seed to the group's members. A
stream's first word masks nothing. It is a *tag*, by which the server checks nodes and holders alike.
"""

import hashlib
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from struct import Struct
from typing import Literal

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from pydantic import BaseModel

from wearfair.files import read_document, write_atomically

Words = NDArray[np.uint64]
WORD = np.dtype("<u8")
KEY_BYTES = 32
_SEALED = Struct("<32sI")
"""A seed, and the participants in the answer that it masks."""
BOX_BYTES = KEY_BYTES + _SEALED.size + 16
KEPT_KEYS = 3
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class Refusal(Exception):
    """The server asked for something that could expose a participant."""


class Unopened(Exception):
    def __init__(self, places: list[int]) -> None:
        """Among the boxes that a holder was sent."""
        self.places = places


def stream(seed: bytes, length: int) -> Words:
    """`length` pseudorandom words. The counter may start at zero because a seed makes one stream only."""
    cipher = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(cipher.update(bytes(length * WORD.itemsize)), WORD)


def shortened(words: Words, width: int) -> bytes:
    """The first word whole, and the lowest `width` bytes of each other."""
    return words[:1].astype(WORD).tobytes() + words[1:].astype(f"<u{width}", copy=False).tobytes()


def restored(sent: bytes | NDArray[np.uint8], width: int) -> Words:
    """What was `shortened`, with zeros for the bytes that were left out."""
    whole = np.frombuffer(sent, WORD, 1)
    return np.concatenate([whole, np.frombuffer(sent, f"<u{width}", offset=WORD.itemsize)])


def slots(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]


def can_seal_to(key: bytes) -> bool:
    """One degenerate key among the holders' would make every node fail."""
    try:
        _SUITE.encrypt(b"", X25519PublicKey.from_public_bytes(key))
    except ValueError:
        return False
    return True


def mask(
    vector: NDArray[np.int64], held: int, question: bytes, groups: Sequence[bytes], width: int = 8
) -> bytes:
    """`held` and `vector` under the masks, a tag for each group, and a box for each key of each group."""
    if not groups or not all(groups):
        raise Refusal("an answer needs holders for its masks")
    masked, tags, boxes = np.concatenate([[held], vector]).view(np.uint64), [], []
    for group in groups:
        words = stream(seed := os.urandom(32), len(masked))
        masked += words
        tags.append(words[0])
        keys = map(X25519PublicKey.from_public_bytes, slots(group, KEY_BYTES))
        boxes += [_SUITE.encrypt(_SEALED.pack(seed, held), key, info=question) for key in keys]
    return shortened(masked, width) + np.array(tags, WORD).tobytes() + b"".join(boxes)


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
        return zlib.compress(np.packbits(np.r_[True, wanted]).tobytes(), 1)


class _Key(BaseModel, ser_json_bytes="hex", val_json_bytes="hex"):
    secret: bytes
    served: dict[str, str] = {}
    """For each question, a digest of the one set of boxes that it has been opened for."""

    @property
    def private(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.secret)

    @property
    def public(self) -> bytes:
        return self.private.public_key().public_bytes_raw()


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
            self._save()
        return keys[epoch].public

    def unmask(self, asked: Unmasking) -> bytes:
        """The sum of its group's streams over the counted nodes: of their tags, then at the places wanted."""
        if not (key := next((key for key in self._keys.by_epoch.values() if key.public == asked.key), None)):
            raise Refusal("this node no longer has that key")
        private, boxes = key.private, slots(asked.boxes, BOX_BYTES)
        seeds, unopened = dict[bytes, int](), []
        for place, box in enumerate(boxes):
            try:
                seeds.update([_SEALED.unpack(_SUITE.decrypt(box, private, info=asked.question))])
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
        places = np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(asked.wanted), np.uint8)))
        total = np.zeros(places[-1] + 1, np.uint64)
        for seed in seeds:
            total += stream(seed, len(total))
        return shortened(total[places], asked.width)

    def _save(self) -> None:
        if self._file:
            write_atomically(self._file, self._keys.model_dump_json(), private=True)
