"""For processes that are wholly ours."""

import gc


def collect_seldom() -> None:
    """At Python's own rate, looking for cycles takes a fifth of the time that PyTorch takes to import."""
    gc.set_threshold(100_000)
