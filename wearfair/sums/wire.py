"""The four steps of a secure sum and their messages, each a run of fixed-size slots.

A node's *circle* is the node itself and then its neighbours, in the order of `Ring.neighbours`.

| Step   | The server sends                              | The node answers                                  |
|--------|-----------------------------------------------|---------------------------------------------------|
| keys   | nothing                                       | `KEYS`                                            |
| share  | `PLACE`, then a `CARD` for each of the circle | its seed's fingerprint, a box for each neighbour  |
| mask   | each neighbour's box, or zeros                | its vector and its number of participants, masked |
| unmask | a byte for each of the circle: 1 if counted   | a secret or share for each, then the next `KEYS`  |
"""

from struct import Struct
from typing import Literal

from wearfair.sums.shamir import SIZE

Step = Literal["keys", "share", "mask", "unmask"]

RECORD = "secure"
"""The name under which a step travels in a message, and under which a node keeps its secrets."""

KEYS = Struct(f"{SIZE}s{SIZE}s")
"""The public key that seals boxes, and the one that makes pair masks."""
PLACE = Struct("<II")
"""The number of seats, and the node's own."""
CARD = Struct(f"<{SIZE}s{SIZE}sI")
"""A node's `KEYS`, and the participants that it holds."""
BOX = 2 * SIZE + 16
"""Bytes in a share of the seed and a share of the mask key, sealed with AES-GCM."""
NO_BOX = bytes(BOX)
NO_SHARE = bytes(SIZE)


def slots(data: bytes, size: int) -> list[bytes]:
    return [data[start : start + size] for start in range(0, len(data), size)]
