"""Keys, and the masks that grow from them: X25519, HKDF-SHA256 and AES-256 in counter mode."""

from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

Words = NDArray[np.uint64]
WORD = np.dtype("<u8")


def derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, None, b"wearfair secure sum 1: " + purpose).derive(secret)


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def agree(secret: bytes, public_keys: Iterable[bytes], purpose: bytes) -> list[bytes]:
    """The key shared with each owner of a public key. A degenerate public key raises `ValueError`."""
    private = X25519PrivateKey.from_private_bytes(secret)
    return [derive(private.exchange(X25519PublicKey.from_public_bytes(key)), purpose) for key in public_keys]


def stream(key: bytes, length: int) -> Words:
    """`length` pseudorandom words. The counter may start at zero because a key makes one stream only."""
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(cipher.update(bytes(length * WORD.itemsize)), WORD)


def own_mask(seed: bytes, length: int) -> Words:
    return stream(derive(seed, b"own mask"), length)


def add_pair_masks(vector: Words, secret: bytes, seat: int, public_keys: dict[int, bytes]) -> None:
    """Adds a seat's half of the mask that it shares with each other seat. The two halves cancel."""
    for other, key in zip(public_keys, agree(secret, public_keys.values(), b"pair mask"), strict=True):
        (np.add if seat < other else np.subtract)(vector, stream(key, len(vector)), out=vector)


def fingerprint(seed: bytes) -> bytes:
    """Lets the server tell a rightly recovered seed from the product of a malformed share."""
    return derive(seed, b"fingerprint")
