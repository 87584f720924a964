"""A node's side of a secure sum (Bonawitz et al., CCS 2017), and the rules that it holds the server to."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from wearfair.sums import masks, shamir
from wearfair.sums.graph import ring
from wearfair.sums.shamir import SIZE
from wearfair.sums.wire import BOX, CARD, KEYS, NO_BOX, NO_SHARE, PLACE, Step, slots


class Refusal(Exception):
    """The server asked for something that could expose a participant."""


class Circle(NamedTuple):
    """A node and then its neighbours."""

    seats: list[int]
    box_keys: tuple[bytes, ...]
    mask_keys: tuple[bytes, ...]
    held: tuple[int, ...]
    threshold: int

    @classmethod
    def read(cls, invitation: bytes) -> "Circle":
        if len(invitation) <= PLACE.size or (len(invitation) - PLACE.size) % CARD.size:
            raise Refusal("the invitation to a secure sum is malformed")
        seats, seat = PLACE.unpack_from(invitation)
        box_keys, mask_keys, held = zip(*CARD.iter_unpack(invitation[PLACE.size :]), strict=True)
        if seat >= seats or len(set(mask_keys)) != len(held) or len(held) != ring(seats).degree + 1:
            raise Refusal(f"these are not the neighbours that a group of {seats} nodes calls for")
        return cls([seat, *ring(seats).neighbours(seat)], box_keys, mask_keys, held, ring(seats).threshold)


@dataclass(frozen=True)
class Masker:
    """Answers each step once and in order, so no mask is used twice and no peer loses both its secrets."""

    state: MutableMapping[str, Any]
    """Strings and bytes, kept between steps. Going back to an older copy of it would break that promise."""
    minimum: int
    """The fewest participants in a sum that this node will be part of."""

    def keys(self) -> bytes:
        box_secret, mask_secret = shamir.new_secret(), shamir.new_secret()
        keys = KEYS.pack(masks.public_key(box_secret), masks.public_key(mask_secret))
        self.state.clear()
        self.state.update(next="share", box_secret=box_secret, mask_secret=mask_secret, keys=keys)
        return keys

    def share(self, invitation: bytes) -> bytes:
        self._begin("share")
        circle = Circle.read(invitation)
        if KEYS.pack(circle.box_keys[0], circle.mask_keys[0]) != self.state["keys"]:
            raise Refusal("the server has keys of this node that are no longer in use")
        self._require_group(sum(circle.held))
        seat, *neighbours = circle.seats
        seed = shamir.new_secret()
        channels = masks.agree(self.state["box_secret"], circle.box_keys[1:], b"box")
        boxes = [
            AESGCM(channel).encrypt(_nonce(seat), of_seed + of_key, None)
            for channel, of_seed, of_key in zip(
                channels,
                shamir.split(seed, neighbours, circle.threshold),
                shamir.split(self.state["mask_secret"], neighbours, circle.threshold),
                strict=True,
            )
        ]
        self.state.update(next="mask", invitation=invitation, seed=seed, channels=b"".join(channels))
        return masks.fingerprint(seed) + b"".join(boxes)

    def mask(self, boxes: bytes, vector: NDArray[np.int64], held: int) -> bytes:
        """Hides `vector`, the sum over the `held` participants that this node truly answers for."""
        self._begin("mask")
        circle = Circle.read(self.state["invitation"])
        if len(boxes) != BOX * (len(circle.seats) - 1):
            raise Refusal("the neighbours' shares are malformed")
        if held != circle.held[0]:
            raise Refusal(f"the server counts {circle.held[0]} participants on this node, which has {held}")
        present = [box != NO_BOX for box in slots(boxes, BOX)]
        self._require_group(held + sum(compress(circle.held[1:], present)))
        masked = np.append(vector, held).view(np.uint64)
        masked += masks.own_mask(self.state["seed"], len(masked))
        peers = dict(compress(zip(circle.seats[1:], circle.mask_keys[1:], strict=True), present))
        masks.add_pair_masks(masked, self.state["mask_secret"], circle.seats[0], peers)
        self.state.update(next="unmask", boxes=boxes)
        return masked.astype(masks.WORD, copy=False).tobytes()

    def unmask(self, counted: bytes) -> bytes:
        """Gives up the seed of each counted node and the mask key of each other one, never both.

        Of its own secret a node sends the whole, which spares the server from recovering it.
        """
        self._begin("unmask")
        circle = Circle.read(self.state["invitation"])
        boxes = slots(self.state["boxes"], BOX)
        if len(counted) != len(circle.seats) or max(counted) > 1:
            raise Refusal("each node must be either counted or not")
        if NO_BOX in compress(boxes, counted[1:]):
            raise Refusal("the server counts a node that this one has not masked with")
        self._require_group(sum(compress(circle.held, counted)))
        answer = [self.state["seed" if counted[0] else "mask_secret"]]
        channels = slots(self.state["channels"], SIZE)
        for seat, channel, box, wanted in zip(circle.seats[1:], channels, boxes, counted[1:], strict=True):
            try:
                shares = AESGCM(channel).decrypt(_nonce(seat), box, None)
                answer.append(shares[:SIZE] if wanted else shares[SIZE:])
            except InvalidTag:
                answer.append(NO_SHARE)
        return b"".join(answer) + self.keys()

    def _begin(self, step: Step) -> None:
        # The turn is used up first, so that a refusal ends this node's part in the sum.
        if self.state.pop("next", None) != step:
            raise Refusal(f"the {step} step of a secure sum came out of turn, or twice")

    def _require_group(self, participants: int) -> None:
        if participants < self.minimum:
            raise Refusal(f"a sum must cover {self.minimum} participants, and this one has {participants}")


def _nonce(sender: int) -> bytes:
    """A channel carries one box each way, so the sender's seat never repeats under one key."""
    return sender.to_bytes(12)
