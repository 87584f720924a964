"""Keeping `nodes.json` current as nodes come and go."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from wearfair.errors import UserError
from wearfair.files import write_atomically
from wearfair.study.folder import Study
from wearfair.study.nodes import Sighting, Sightings

SOONEST, LATEST = 0.5, 60.0
"""Seconds between writes, while things change and while they don't."""


class SightingLog:
    """Unlike the roster of those whom questions wait for, it forgets no one, however long they are away."""

    def __init__(self, study: Study) -> None:
        self._study, stored = study, Sightings().nodes
        with suppress(UserError):  # nodes are seen again when they connect
            stored = Sightings.of(study).nodes
        self._seen = {node: sighting.seen for node, sighting in stored.items()}
        self._models = {node: sighting.model for node, sighting in stored.items()}
        self._written: object = None
        self._written_at = -math.inf

    def note(self, online: Collection[int], models: Mapping[int, str]) -> None:
        self._seen |= dict.fromkeys([*online, *(models.keys() - self._seen.keys())], datetime.now(UTC))
        self._models |= models
        state = set(online), dict(self._models)
        if time.monotonic() > self._written_at + (LATEST if state == self._written else SOONEST):
            nodes = {
                node: Sighting(online=node in online, seen=seen, model=self._models.get(node, ""))
                for node, seen in self._seen.items()
            }
            write_atomically(self._study.nodes_file, Sightings(nodes=nodes).model_dump_json())
            self._written, self._written_at = state, time.monotonic()
