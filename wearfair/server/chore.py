"""Work that the server repeats for as long as it runs."""

import logging
from types import TracebackType

log = logging.getLogger("wearfair")


class Chore:
    """A context that outlives a fault, such as a full disk or a half-edited file, and logs it once."""

    def __init__(self, aim: str) -> None:
        self._aim, self._failing = aim, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        failed = isinstance(error, Exception)
        if failed and not self._failing:
            log.error("Cannot %s, and will keep trying: %s", self._aim, error)
        self._failing = failed
        return failed
