"""The personal baseline: each feature set against the same participant's rows so far. It uses no labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

VIEWS = ("score", "deviation", "jitter", "departure")
FIRST_VIEWS = ("score", "deviation", "below_high", "above_low", "spread", "jitter", "departure")
"""Those of models in format version 1. The further three grow with a history, and so count its rows."""
STATE = ("count", "sum", "squares", "recent_count", "recent_sum", "recent_change", "high", "low", "last")

PRIOR_ROWS = 5
"""The population counts for this many of a person's own rows, which steadies their first few."""
MEMORY = 0.6
"""How much of a row's weight in the recent averages is left one row later."""
_FAR = 1e4


def fresh_state(people: int, features: int, device: torch.device) -> Tensor:
    """[people, len(STATE), features], for people of whom nothing is known yet."""
    state = torch.zeros(people, len(STATE), features, dtype=torch.float64, device=device)
    state[:, STATE.index("high")], state[:, STATE.index("low")] = -_FAR, _FAR
    return state


def history(state: Tensor) -> Tensor:
    """How many rows a wearer's `state` has taken in, each counted by its share of the features."""
    return state[STATE.index("count")].mean()


def personal_views(names: Sequence[str], scores: Tensor, state: Tensor) -> tuple[list[Tensor], Tensor]:
    """The named views of `scores` [people, time, features], each of that shape, and the next state.

    Scores are NaN where missing. No view depends on a later row, or on another person.
    """
    seen, score = (~scores.isnan()).float(), scores.nan_to_num()
    before = dict(zip(STATE, state[:, :, None].unbind(1), strict=True))

    count, total, squares = (
        before[name] + values.double().cumsum(1)
        for name, values in [("count", seen), ("sum", score), ("squares", score * score)]
    )
    weight = count.float() + PRIOR_ROWS
    mean = total.float() / weight
    variance = (squares.float() + PRIOR_ROWS) / weight - mean * mean

    previous = torch.cat([before["last"].float(), score[:, :-1]], 1)
    change = (score - previous).abs() * seen * (count > 1)
    recent_count, recent_sum, recent_change = (
        _fading_sum(before[name].float(), values)
        for name, values in [("recent_count", seen), ("recent_sum", score), ("recent_change", change)]
    )
    recent_weight = recent_count + 1e-3

    views = {
        "score": score,
        "deviation": (score - mean) / (variance + 0.05).sqrt() * seen,
        "jitter": (recent_change / recent_weight).sqrt() * 2 - 1,
        "departure": (score - recent_sum / recent_weight) * seen,
    }
    high, low = before["high"], before["low"]
    if names == FIRST_VIEWS:
        high = _running_maximum(high.float(), score - (1 - seen) * _FAR)
        low = -_running_maximum(-low.float(), -score - (1 - seen) * _FAR)
        views |= {"below_high": (high - score) * seen, "above_low": (score - low) * seen}
        views["spread"] = variance.clamp(min=0).sqrt() - 1
    after = [count, total, squares, recent_count, recent_sum, recent_change, high, low, score]
    return [views[name] for name in names], torch.stack([values[:, -1].double() for values in after], 1)


def _running_maximum(before: Tensor, values: Tensor) -> Tensor:
    values, reach = torch.maximum(before, values), 1
    while reach < values.shape[1]:  # by doubling, which is several times as fast as `cummax`
        values = torch.cat([values[:, :reach], torch.maximum(values[:, reach:], values[:, :-reach])], 1)
        reach *= 2
    return values


def _fading_sum(before: Tensor, values: Tensor) -> Tensor:
    """total[t] = values[t] + MEMORY · total[t − 1], by doubling. Weights round to zero past 32 rows."""
    total = torch.cat([before, values], 1)
    for reach in (1, 2, 4, 8, 16):
        if reach < total.shape[1]:
            total[:, reach:] += total[:, :-reach] * MEMORY**reach
    return total[:, 1:]
