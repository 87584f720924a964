"""How much memory is left. Polars ends the process when it runs out, so a table is weighed beforehand."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wearfair.errors import UserError

_UNWEIGHED = 50_000_000  # bytes, too few to be worth a look at the system
_SPARE = 200_000_000  # for threads and buffers
_ADVICE = "Keep fewer columns or people, split a recording into several files, or allow more memory"


def refuse_unless_it_fits(name: object, needed: float) -> None:
    if needed > _UNWEIGHED and needed + _SPARE > (free := min(_headroom(), default=math.inf)):
        raise UserError(
            f"{name} doesn't fit in memory: it needs about {(needed + _SPARE) / 1e9:.1f} GB, and "
            f"{max(free, 0) / 1e9:.1f} GB are free. {_ADVICE}."
        )


@contextmanager
def out_of_memory_as_message() -> Iterator[None]:
    """For what NumPy and Python allocate, which do raise an error."""
    try:
        yield
    except MemoryError:
        raise UserError(f"The data doesn't fit in memory. {_ADVICE}.") from None


def _headroom() -> Iterator[int]:
    """The bytes left under each limit that Linux shows: the machine's, `ulimit`'s and a container's."""
    if available := _number(Path("/proc/meminfo"), "MemAvailable:"):
        yield 1024 * (available + _number(Path("/proc/meminfo"), "SwapFree:"))
    for limit, used in (("Max address space", "VmSize:"), ("Max data size", "VmData:")):
        if most := _number(Path("/proc/self/limits"), limit):
            yield most - 1024 * _number(Path("/proc/self/status"), used)
    own = Path("/sys/fs/cgroup" + _found(Path("/proc/self/cgroup"), r"0::(\S+)"))
    for group in (own, *own.parents):
        if most := _number(group / "memory.max", ""):
            yield most - _number(group / "memory.stat", "anon ")


def _number(path: Path, after: str) -> int:
    return int(_found(path, rf"{after}[ \t]*(\d+)") or 0)


def _found(path: Path, line: str) -> str:
    match = re.search(f"^{line}", path.read_text(), re.MULTILINE) if path.exists() else None
    return match[1] if match else ""
