"""Sealing a short secret to a holder's key, for one question.

A node makes a key of its own for each holder, and seals that by HPKE. Every box then holds that same sealed
key, and the secret under it. Both sides remember the key, so only a pair's first box needs curve arithmetic.
Either may forget it at any time.
"""

import os
from collections.abc import Hashable
from functools import lru_cache

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES, _NONCE, _TAG = 32, 12, 16
_SEALED_KEY = 2 * KEY_BYTES + _TAG
OVERHEAD = _SEALED_KEY + _NONCE + _TAG
_PAIRS = 1 << 15
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def seal(secret: bytes, question: bytes, sender: Hashable, holder: bytes) -> bytes:
    """`sender` tells apart the nodes of one process."""
    (cipher, sealed_key), nonce = _new_key(sender, holder), os.urandom(_NONCE)
    return sealed_key + nonce + cipher.encrypt(nonce, secret, question)


def unseal(box: bytes, question: bytes, private: bytes) -> bytes:
    """Raises `InvalidTag` or `ValueError` unless the box was sealed to that key for that question."""
    nonce, rest = box[_SEALED_KEY : _SEALED_KEY + _NONCE], box[_SEALED_KEY + _NONCE :]
    return _their_key(box[:_SEALED_KEY], private).decrypt(nonce, rest, question)


def forget_senders() -> None:
    """What a holder remembers would open boxes for a key that it no longer has."""
    _their_key.cache_clear()


def can_seal_to(key: bytes) -> bool:
    """One degenerate key among the holders' would make every node fail."""
    try:
        _SUITE.encrypt(b"", X25519PublicKey.from_public_bytes(key))
    except ValueError:
        return False
    return True


@lru_cache(_PAIRS)
def _new_key(sender: Hashable, holder: bytes) -> tuple[AESGCM, bytes]:
    key = os.urandom(KEY_BYTES)
    return AESGCM(key), _SUITE.encrypt(key, X25519PublicKey.from_public_bytes(holder))


@lru_cache(_PAIRS)
def _their_key(sealed: bytes, private: bytes) -> AESGCM:
    return AESGCM(_SUITE.decrypt(sealed, X25519PrivateKey.from_private_bytes(private)))
