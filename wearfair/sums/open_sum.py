"""The server's side of one sum: answers are added as they come, and holders then take the masks off."""

import os
from dataclasses import dataclass, field
from random import Random

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from numpy.typing import NDArray

from wearfair.sums.masks import BOX_BYTES, WORD, Unmasking, restored
from wearfair.sums.packing import Array
from wearfair.sums.roster import Nodes, Roster
from wearfair.sums.task import UNMASK, unpack_sum

FEWEST_GROUPS, MOST_GROUPS = 3, 10
"""The server and fewer colluders than there are groups learn nothing but the sum."""
SURVEY_GROUP, ROUND_GROUP = 8, 3
"""Holders in a group. A survey's are mostly away, and one of each must come back."""


@dataclass
class OpenSum:
    """All of it is saved while a survey is open."""

    total: Array
    opened: float
    participants: int
    noise: float
    count_noise: float
    """These three are the terms of its requests."""
    fewest: int
    """The participants whom it must count."""
    groups: list[dict[int, str]]
    """Each holder's key, in hexadecimal. There are none where answers are not masked."""
    width: int = 8
    """The bytes in which each masked figure travels."""
    question: str = field(default_factory=lambda: os.urandom(16).hex())
    counted: Nodes = field(default_factory=dict)
    boxes: dict[int, Array] = field(default_factory=dict)
    """From each counted node, [holders, BOX_BYTES]."""
    tags: list[int] = field(default_factory=list)
    """The sum of each group's."""
    closed: bool = False

    @property
    def size(self) -> int:
        return sum(self.counted.values())

    def terms(self) -> ConfigRecord:
        keys = [bytes.fromhex("".join(group.values())) for group in self.groups]
        return ConfigRecord({"question": bytes.fromhex(self.question), "groups": keys, "width": self.width})

    def add(self, node: int, reply: RecordDict) -> bool:
        """Whether the reply was well formed. If it was for no participant, it adds nothing."""
        try:
            if not self.groups:
                values, held = unpack_sum(reply)
                words, tags = values.view(np.uint64), values[:0].view(np.uint64)
            else:
                sent = np.frombuffer(reply["masked"]["answer"], np.uint8)  # type: ignore[arg-type]
                masked, tagged, boxes = np.split(
                    sent,
                    np.cumsum(
                        [WORD.itemsize + self.width * len(self.total), WORD.itemsize * len(self.groups)]
                    ),
                )
                whole, tags = restored(masked, self.width), tagged.view(WORD)
                boxes = boxes.reshape(sum(map(len, self.groups)), BOX_BYTES).copy()
                words, held = whole[1:], (int(whole[0]) - sum(tags.tolist())) % 2**64
        except (KeyError, TypeError, ValueError):
            return False
        if len(words) != len(self.total) or held >= 2**24:
            return False
        if held:
            self.total += words
            self.counted[node] = held
            if self.groups:
                self.boxes[node] = boxes
                self.tags = (tags + np.array(self.tags or 0, np.uint64)).tolist()
        return True


class Lost(Exception):
    """The masks can't be taken off, so the question must be asked again."""


def deal_holders(roster: Roster, random: Random, *, survey: bool) -> list[dict[int, str]]:
    """Nodes of any role, in groups. A round's are online now."""
    nodes = [node for node, seen in roster.seen.items() if seen.key and (survey or node in roster.present)]
    random.shuffle(nodes)
    size = SURVEY_GROUP if survey else ROUND_GROUP
    groups = min(max(len(nodes) // size, FEWEST_GROUPS), MOST_GROUPS, len(nodes))
    return [
        {node: roster.seen[node].key.hex() for node in nodes[first::groups][:size]} for first in range(groups)
    ]


def reveal(
    closed: OpenSum, wanted: NDArray[np.bool_], roster: Roster, wait: float, garbled: set[int]
) -> NDArray[np.int64]:
    """The sum at the places `wanted`. Holders have `wait` seconds to come. Faulty nodes join `garbled`."""
    total, until = closed.total[wanted], roster.clock.now() + wait
    holders = [
        (number, node, key) for number, group in enumerate(closed.groups) for node, key in group.items()
    ]
    owed, useless, failures, places = (
        set(range(len(closed.groups))),
        set(garbled),
        list[int](),
        Unmasking.places(wanted) if holders else b"",
    )
    while owed:
        roster.look()
        # The last of a group who is online is asked, after those who have failed already.
        ranked = sorted(enumerate(holders), key=lambda pair: -failures.count(pair[1][1]))
        asked = {
            number: (place, node, key)
            for place, (number, node, key) in ranked
            if number in owed and node in roster.present - useless
        }
        messages = []
        for place, node, key in asked.values():
            boxes = b"".join(sent[place].tobytes() for sent in closed.boxes.values())
            request = Unmasking(
                bytes.fromhex(closed.question), bytes.fromhex(key), boxes, places, closed.width
            )
            messages.append(Message(RecordDict({"unmask": ConfigRecord(dict(vars(request)))}), node, UNMASK))
        replies = roster.grid.send_and_receive(messages, timeout=roster.deadline) if messages else []
        answers = {reply.metadata.src_node_id: reply.content for reply in replies if reply.has_content()}
        for number, (_, node, _) in asked.items():
            if node not in answers:
                failures.append(node)
                useless |= {node} if failures.count(node) >= 3 else set()
            elif (masks := _masks(closed, number, answers[node], len(total), garbled)) is None:
                garbled.add(node)
                useless.add(node)
            else:
                total -= masks
                owed.remove(number)
        if any((closed.groups[number].keys() & roster.seen.keys()) <= useless for number in owed):
            raise Lost
        if owed and not asked:
            if roster.clock.now() >= until:
                raise Lost
            roster.clock.sleep(roster.clock.tick)
    return total.astype(f"u{closed.width}").view(f"i{closed.width}").astype(np.int64)


def _masks(
    closed: OpenSum, group: int, answer: RecordDict, length: int, garbled: set[int]
) -> NDArray[np.uint64] | None:
    """None if the holder is at fault. One that can't open most boxes is taken to be."""
    match dict(answer.config_records.get("masks", {})):
        case {"unopened": list(places)} if 0 < 2 * len(places) <= len(closed.boxes):
            garbled |= {node for place, node in enumerate(closed.boxes) if place in places}
            raise Lost
        case {"sum": bytes(sent)} if len(sent) == WORD.itemsize + closed.width * length:
            words = restored(sent, closed.width)
            return words[1:] if words[0] == closed.tags[group] else None
    return None
