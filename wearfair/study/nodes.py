"""The fleet by name: who is online, when the others were last seen, and which model each holds."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from wearfair.files import read_document, stamp
from wearfair.roles import Role
from wearfair.study.folder import Study
from wearfair.study.kit import digest_files
from wearfair.study.protocol import Problem
from wearfair.study.releases import History, RunModel
from wearfair.study.status import Status


class Sighting(BaseModel, frozen=True):
    online: bool = False
    seen: datetime | None = None
    model: str = ""
    """The digest of the model that the node held then."""


class Sightings(BaseModel):
    """`nodes.json`, which the server writes."""

    format: Literal[1] = 1
    nodes: dict[int, Sighting] = {}

    @classmethod
    def of(cls, study: Study) -> "Sightings":
        return read_document(study.nodes_file, cls) if study.nodes_file.exists() else cls()


class NodeState(BaseModel):
    """An enrolled node."""

    name: str
    node: int
    roles: dict[Role, int]
    online: bool
    last_seen: datetime | None
    model: RunModel | None
    """None unless it holds one that this study released."""
    awaited: bool
    """Whether an open question still wants its answer."""
    problems: list[Problem]

    @property
    def participants(self) -> int:
        return sum(self.roles.values())


def node_states(
    study: Study,
    status: Status,
    history: History,
    sightings: Sightings,
    problems: Mapping[int, frozenset[Problem]],
) -> list[NodeState]:
    """By name, without the revoked."""
    released = {_digest(entry.in_use.folder(study)): entry.in_use for entry in history.entries}
    running, awaited, states = status.running, set(status.awaited), []
    for member in sorted(study.members(), key=lambda member: member.name):
        if not member.revoked:
            node = member.node
            sighting = sightings.nodes.get(node, Sighting())
            garbled = [Problem.GARBLED] if node in status.garbled else []
            state = NodeState(
                name=member.name,
                node=node,
                roles=member.roles,
                online=running and sighting.online,
                last_seen=sighting.seen,
                model=released.get(sighting.model),
                awaited=running and node in awaited,
                problems=sorted({*problems.get(node, ()), *garbled}),
            )
            states.append(state)
    return states


def model_files(folder: Path) -> dict[str, bytes]:
    """What a node is sent."""
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def _digest(folder: Path) -> str | None:
    """None once the operator has cleared the model away."""
    return _digest_as_of(folder, stamp(folder)) if folder.is_dir() else None


@lru_cache(256)
def _digest_as_of(folder: Path, version: object) -> str:
    return digest_files(model_files(folder))
