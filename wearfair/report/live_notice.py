"""One thing that an operator is told, and what to do about it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True)
class Notice:
    text: str
    step: str
    command: str = ""
    details: Sequence[str] = ()


def command(*words: object) -> str:
    return shlex.join(["wearfair", *map(str, words)])


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def some(names: Sequence[str], most: int = 5) -> str:
    shown = [*names] if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
