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
_PARTS = [STATE.index(name) for name in ("recent_count", "high", "last")]


def fresh_state(people: int, features: int, device: torch.device) -> Tensor:
    """[people, len(STATE), features], for people of whom nothing is known yet."""
    state = torch.zeros(people, len(STATE), features, dtype=torch.float64, device=device)
    state[:, STATE.index("high")], state[:, STATE.index("low")] = -_FAR, _FAR
    return state


def history(state: Tensor) -> Tensor:
    """[1]: how many rows a wearer's `state` has taken in, each counted by its share of the features."""
    return state[STATE.index("count")].mean(0, keepdim=True)


def personal_views(names: Sequence[str], scores: Tensor, state: Tensor) -> tuple[list[Tensor], Tensor]:
    """The named views of `scores` [people, time, features], each of that shape, and the next state.

    Scores are NaN where missing. No view depends on a later row, or on another person.
    """
    seen, score = scores.eq(scores).float(), scores.nan_to_num()
    sums, recent, bounds, last = state[:, :, None].tensor_split(_PARTS, 1)

    sums = torch.stack([seen, score, score * score], 1).cumsum(2, dtype=torch.float64).add_(sums)
    count, total, squares = sums.float().unbind(1)
    weight = count + PRIOR_ROWS
    mean = total / weight
    variance = ((squares + PRIOR_ROWS) / weight).addcmul_(mean, mean, value=-1)

    previous = torch.cat([last[:, 0].float(), score[:, :-1]], 1)
    change = (score - previous).abs_() * seen * (count - seen).sign_()
    recent = _fading_sums(recent.float(), torch.stack([seen, score, change], 1))
    recent_count, recent_sum, recent_change = recent.unbind(1)
    recent_weight = recent_count + 1e-3

    views = {
        "score": score,
        "deviation": (score - mean) / (variance + 0.05).sqrt_() * seen,
        "jitter": torch.rsub((recent_change / recent_weight).sqrt_(), -1, alpha=-2),
        "departure": score.addcdiv(recent_sum, recent_weight, value=-1) * seen,
    }
    if names == FIRST_VIEWS:
        high = _running_maximum(bounds[:, 0].float(), score - (1 - seen) * _FAR)
        low = -_running_maximum(-bounds[:, 1].float(), -score - (1 - seen) * _FAR)
        views |= {"below_high": (high - score) * seen, "above_low": (score - low) * seen}
        views["spread"], bounds = variance.clamp(min=0).sqrt() - 1, torch.stack([high, low], 1)
    after = [part.select(2, -1).double() for part in (sums, recent, bounds, score[:, None])]
    return [views[name] for name in names], torch.cat(after, 1)


def _running_maximum(before: Tensor, values: Tensor) -> Tensor:
    values, reach = torch.maximum(before, values), 1
    while reach < values.shape[1]:  # by doubling, which is several times as fast as `cummax`
        values = torch.cat([values[:, :reach], torch.maximum(values[:, reach:], values[:, :-reach])], 1)
        reach *= 2
    return values


def _fading_sums(before: Tensor, values: Tensor) -> Tensor:
    """total[t] = values[t] + MEMORY · total[t − 1], by doubling. Weights round to zero past 32 rows."""
    total = torch.cat([before, values], 2)
    for reach in (1, 2, 4, 8, 16):
        if reach < total.shape[2]:
            later = total[:, :, reach:].add(total[:, :, :-reach], alpha=MEMORY**reach)
            total = torch.cat([total[:, :, :reach], later], 2)
    return total[:, :, 1:]
