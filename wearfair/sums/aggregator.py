"""The server's side of a secure sum (Bonawitz et al., CCS 2017, on the graph of Bell et al., CCS 2020)."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from secrets import SystemRandom

import numpy as np
from numpy.typing import NDArray

from wearfair.sums import masks, shamir
from wearfair.sums.graph import Ring, ring
from wearfair.sums.shamir import SIZE
from wearfair.sums.wire import BOX, CARD, KEYS, NO_BOX, NO_SHARE, PLACE, Step, slots

Exchange = Callable[[Step, dict[int, bytes]], Mapping[int, bytes]]
"""Sends each node its request, and returns the answers that came in time."""
Accept = Callable[[set[int]], set[int]]
"""Picks, from the nodes whose answers arrived, those to count. Picking none abandons the sum."""


@dataclass
class Aggregator:
    keys: dict[int, bytes] = field(default_factory=dict)
    """Each node's unused public keys. They come with its last answer, which saves the next sum a step."""

    def sum(
        self, exchange: Exchange, nodes: Mapping[int, int], length: int, accept: Accept
    ) -> tuple[NDArray[np.int64], set[int]] | None:
        """The sum of the counted nodes' vectors and who they are, or None if it was abandoned.

        `nodes` gives the participants that each node holds.
        """
        if strangers := {node: b"" for node in nodes if node not in self.keys}:
            self._remember(exchange("keys", strangers))
        # Nodes that show the same key can't be told apart by their neighbours, so one of them sits out.
        by_key = {keys[SIZE:]: (node, keys) for node in nodes if (keys := self.keys.pop(node, None))}
        if not by_key:
            return None
        seated = list(by_key.values())
        SystemRandom().shuffle(seated)
        table = _Table(
            exchange, ring(len(seated)), [node for node, _ in seated], [keys for _, keys in seated]
        )

        masked = table.collect(table.share(nodes), length + 1)
        chosen = set(accept({table.nodes[seat] for seat in masked})) if masked else set()
        counted = {seat for seat in masked if table.nodes[seat] in chosen}
        if not counted or not table.ring.joins(counted):
            return None
        answers = table.reveal(masked, counted)
        self._remember({table.nodes[seat]: answer[-KEYS.size :] for seat, answer in answers.items()})
        total = table.unmask(masked, counted, answers, length + 1)
        summed = {table.nodes[seat] for seat in counted}
        # The last word is known beforehand, so it shows whether the masks have cancelled.
        if total is None or total[-1] != sum(nodes[node] for node in summed):
            return None
        return total[:-1].view(np.int64), summed

    def _remember(self, answers: Mapping[int, bytes]) -> None:
        probe = shamir.new_secret()
        for node, keys in answers.items():
            if len(keys) == KEYS.size:
                try:
                    masks.agree(probe, KEYS.unpack(keys), b"probe")
                except ValueError:  # A degenerate key would make all of the node's neighbours fail.
                    continue
                self.keys[node] = keys


@dataclass
class _Table:
    """One sum's seating. Everything here is keyed by seat."""

    exchange: Exchange
    ring: Ring
    nodes: list[int]
    keys: list[bytes]
    fingerprints: dict[int, bytes] = field(default_factory=dict)
    """Of the seed of each seat that shared its secrets, and so is in its neighbours' masks."""

    def share(self, held: Mapping[int, int]) -> dict[int, dict[int, bytes]]:
        """The sealed shares, by sender and then by recipient."""
        cards = [
            CARD.pack(*KEYS.unpack(keys), held[node])
            for node, keys in zip(self.nodes, self.keys, strict=True)
        ]
        invitations = {
            seat: PLACE.pack(self.ring.seats, seat) + b"".join(cards[other] for other in self._circle(seat))
            for seat in range(self.ring.seats)
        }
        answers = self._ask("share", invitations, SIZE + BOX * self.ring.degree)
        boxes = {
            seat: dict(zip(self.ring.neighbours(seat), slots(answer[SIZE:], BOX), strict=True))
            for seat, answer in answers.items()
        }
        # An empty box would read as an absent sender to one neighbour only, and the masks would not cancel.
        boxes = {seat: sent for seat, sent in boxes.items() if NO_BOX not in sent.values()}
        self.fingerprints = {seat: answers[seat][:SIZE] for seat in boxes}
        return boxes

    def collect(self, boxes: dict[int, dict[int, bytes]], length: int) -> dict[int, bytes]:
        requests = {
            seat: b"".join(
                boxes[other][seat] if other in boxes else NO_BOX for other in self.ring.neighbours(seat)
            )
            for seat in boxes
        }
        return self._ask("mask", requests, length * masks.WORD.itemsize)

    def reveal(self, delivered: Collection[int], counted: set[int]) -> dict[int, bytes]:
        requests = {seat: bytes(other in counted for other in self._circle(seat)) for seat in delivered}
        return self._ask("unmask", requests, SIZE * (self.ring.degree + 1) + KEYS.size)

    def unmask(
        self, masked: dict[int, bytes], counted: set[int], answers: dict[int, bytes], length: int
    ) -> masks.Words | None:
        total = np.zeros(length, np.uint64)
        for seat in self.fingerprints:
            if seat in counted:
                if not (seed := self._recover(seat, answers, masks.fingerprint, self.fingerprints[seat])):
                    return None
                total += np.frombuffer(masked[seat], masks.WORD)
                total -= masks.own_mask(seed, length)
            elif peers := {n: self.keys[n][SIZE:] for n in self.ring.neighbours(seat) if n in counted}:
                if not (secret := self._recover(seat, answers, masks.public_key, self.keys[seat][SIZE:])):
                    return None
                masks.add_pair_masks(total, secret, seat, peers)
        return total

    def _recover(
        self, seat: int, answers: dict[int, bytes], check: Callable[[bytes], bytes], expected: bytes
    ) -> bytes | None:
        """A seat's secret, from the node itself or else from its neighbours' shares."""
        if seat in answers and check(answers[seat][:SIZE]) == expected:
            return answers[seat][:SIZE]
        shares = []
        for holder in self.ring.neighbours(seat):
            start = SIZE * self._circle(holder).index(seat)
            if holder in answers and (share := answers[holder][start : start + SIZE]) != NO_SHARE:
                shares.append((holder, share))
        # A malformed share spoils every window that holds it, so slide on to one that doesn't.
        for first in range(len(shares) if len(shares) >= self.ring.threshold else 0):
            secret = shamir.combine(dict((shares[first:] + shares[:first])[: self.ring.threshold]))
            if check(secret) == expected:
                return secret
        return None

    def _circle(self, seat: int) -> list[int]:
        return [seat, *self.ring.neighbours(seat)]

    def _ask(self, step: Step, requests: dict[int, bytes], size: int) -> dict[int, bytes]:
        """The well-formed answers. Any other counts as a dropout."""
        answers = self.exchange(step, {self.nodes[seat]: request for seat, request in requests.items()})
        return {
            seat: answer
            for seat in requests
            if (answer := answers.get(self.nodes[seat])) is not None and len(answer) == size
        }
