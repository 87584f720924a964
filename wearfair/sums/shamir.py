"""Shamir's secret sharing, in the largest prime field whose elements fit X25519's 255 bits."""

import os
from collections.abc import Mapping, Sequence
from math import prod

PRIME = 2**255 - 19
SIZE = 32
"""Bytes in a secret, and in a share."""


def new_secret() -> bytes:
    return _random_elements(1)[0].to_bytes(SIZE)


def split(secret: bytes, holders: Sequence[int], threshold: int) -> list[bytes]:
    """A share for each holder, a distinct number from 0 up. Fewer than `threshold` shares tell nothing."""
    coefficients = [*_random_elements(threshold - 1), int.from_bytes(secret)]
    shares = []
    for holder in holders:
        x, y = holder + 1, 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append((y % PRIME).to_bytes(SIZE))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret behind a threshold's worth of shares, keyed by holder."""
    secret = 0
    for holder, share in shares.items():
        others = [other for other in shares if other != holder]
        weight = prod(other + 1 for other in others) * pow(
            prod(other - holder for other in others), -1, PRIME
        )
        secret += weight * int.from_bytes(share)
    return (secret % PRIME).to_bytes(SIZE)


def _random_elements(count: int) -> list[int]:
    # Reducing 256 random bits leaves a bias below 2^-250.
    pool = os.urandom(count * SIZE)
    return [int.from_bytes(pool[start : start + SIZE]) % PRIME for start in range(0, len(pool), SIZE)]
