"""The features of raw windows: one for each channel and step, as `acc_x[0]`, `acc_x[1]` and so on."""

import re
from collections.abc import Sequence

_STEP = re.compile(r"(.+)\[(\d+)\]")


def step_name(channel: str, step: int) -> str:
    return f"{channel}[{step}]"


def by_channel(features: Sequence[str]) -> dict[str, slice]:
    """Where each channel lies, under a name such as `acc_x[0..127]`. Any other feature stands alone."""
    found, start = {}, 0
    while start < len(features):
        name, end = features[start], start + 1
        if (match := _STEP.fullmatch(name)) and match[2] == "0":
            while end < len(features) and features[end] == step_name(match[1], end - start):
                end += 1
            name = f"{match[1]}[0..{end - start - 1}]" if end > start + 1 else name
        found[name], start = slice(start, end), end
    return found
