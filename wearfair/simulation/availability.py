"""Phones that come and go on a virtual clock, and what a study of them takes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from flwr.app import Message, RecordDict
from numpy.typing import NDArray

from wearfair.report.card import StudyFigures
from wearfair.settings import Availability
from wearfair.simulation.grid import LocalGrid
from wearfair.sums.clock import VirtualClock

HOUR, DAY = 3600.0, 86_400.0
TICK = 600.0
JOINING, LEAVING = 7 * DAY, 14 * DAY
"""Late joiners come, and leavers go, at times spread evenly over these spans."""
DELIVERY = 2 * DAY


class Schedule:
    """When each of some phones is online."""

    def __init__(self, settings: Availability, phones: int, seed: int) -> None:
        random, self._settings = np.random.default_rng([seed, 2]), settings
        self._seed = seed
        self.bedtime = random.uniform(0, DAY, 1 if settings.pattern == "same-night" else phones) + np.zeros(
            phones
        )
        self.joins, self.leaves = np.zeros(phones), np.full(phones, np.inf)
        leavers, joiners = (round(share * phones) for share in (settings.leavers, settings.joiners))
        order = random.permutation(phones)
        self.leaves[order[:leavers]] = random.uniform(0, LEAVING, leavers)
        self.joins[order[::-1][:joiners]] = random.uniform(DAY, JOINING, joiners)

    def online(self, now: float) -> NDArray[np.bool_]:
        enrolled = (self.joins <= now) & (now < self.leaves)
        if self._settings.pattern == "always":
            return np.asarray(enrolled)
        night, since = np.divmod(now - self.bedtime + DAY, DAY)
        luck = {
            int(each): np.random.default_rng([self._seed, 3, int(each)]).random(len(night))
            for each in set(night)
        }
        skipped = [luck[int(each)][phone] < self._settings.skipped for phone, each in enumerate(night)]
        return np.asarray(enrolled & (since < self._settings.hours * HOUR) & ~np.array(skipped))


class PhoneGrid(LocalGrid):
    """It delivers only to phones that are online, loses some replies, and counts the bytes."""

    def come_and_go(self, settings: Availability, seed: int) -> None:
        self.clock, self.schedule = VirtualClock(TICK), Schedule(settings, len(self.nodes), seed)
        self.traffic, self._dropouts, self._luck = (
            Counter[int](),
            settings.dropouts,
            np.random.default_rng([seed, 4]),
        )
        self._ids, self._online = np.array(list(self.nodes)), (-1.0, list[int]())

    def get_node_ids(self) -> list[int]:
        if self._online[0] != (now := self.clock.now()):
            self._online = now, self._ids[self.schedule.online(now)].tolist()
        return self._online[1]

    def deliver(self, messages: Sequence[Message]) -> list[Message]:
        online = set(self.get_node_ids())
        sent = [message for message in messages if message.metadata.dst_node_id in online]
        replies = super().deliver([message for message in sent if self._luck.random() >= self._dropouts])
        for message in sent:
            self.traffic[message.metadata.dst_node_id] += _size(message.content)
        for reply in replies:
            self.traffic[reply.metadata.src_node_id] += _size(reply.content) if reply.has_content() else 0
        return replies

    def figures(
        self, released: float, audited: float, model_bytes: int, rounds: Sequence[int]
    ) -> StudyFigures:
        """`rounds` has, for each training phone, how many it was heard in."""
        later = np.arange(released, released + DELIVERY, TICK)
        staying = (self.schedule.joins <= released) & (self.schedule.leaves > later[-1])
        reached = np.any([self.schedule.online(now) for now in later], axis=0)[staying]
        megabytes = (np.array([self.traffic[node] for node in self.nodes]) + model_bytes) / 1e6
        return StudyFigures(
            days_to_release=released / DAY,
            days_to_audit=audited / DAY,
            have_model=float(reached.mean()) if len(reached) else 0.0,
            median_megabytes=float(np.median(megabytes)),
            most_megabytes=float(megabytes.max()),
            fewest_rounds=min(rounds),
            median_rounds=float(np.median(rounds)),
            most_rounds=max(rounds),
        )


def _size(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.config_records.values())
