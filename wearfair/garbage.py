"""For processes that are wholly ours."""

import atexit
import gc


def collect_seldom() -> None:
    """At Python's own rate, looking for cycles takes a fifth of the time that PyTorch takes to import.

    Looking once more as the process ends would take about as long as that import.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
