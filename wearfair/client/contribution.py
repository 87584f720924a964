"""From participants' answers to the one vector that leaves a node. Every task passes through here."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from wearfair.sums.fixed_point import SCALE, check_range
from wearfair.sums.noise import gaussian
from wearfair.sums.task import Request, Task


def contribute(request: Request[Task], answers: Iterable[torch.Tensor], held: int) -> NDArray[np.int64]:
    """The fixed-point sum of the `held` participants' `answers`, in chunks of [participants, *task.shape]."""
    task, cells = request.task, request.cells
    total = np.zeros(math.prod(task.shape), np.int64)
    for chunk in answers:
        if cells is not None and not cells.all():
            chunk[:, torch.from_numpy(~cells)] = 0
        chunk = chunk.flatten(1)
        total += _encode_and_sum(_clip(chunk, task.bound) if request.noise else chunk, request.participants)
    if request.noise:
        noise = gaussian(request.noise * math.sqrt(held), total.size).reshape(task.shape)
        if cells is not None:
            noise[~cells] = 0
        total += _encode_and_sum(torch.from_numpy(noise).reshape(1, -1), request.participants)
    return total


def _encode_and_sum(answers: torch.Tensor, participants: int) -> NDArray[np.int64]:
    """Round each of `answers` [participants here, size] in place, and add them.

    Rounding comes first, so the total is the same however participants are spread over nodes.
    """
    low, high = answers.aminmax()
    check_range(float(low), float(high), participants)
    return answers.mul_(SCALE).round_().long().sum(0).cpu().numpy()


def _clip(answers: torch.Tensor, bound: float) -> torch.Tensor:
    """Scale each of `answers` [participants, size] so that its norm is within `bound` even once rounded."""
    # To fail on a value that isn't finite would itself tell something about the participant.
    answers = answers.double().nan_to_num(0, 0, 0)
    reach = max(bound - math.sqrt(answers.shape[1]) / SCALE, bound * 1e-9)
    return answers.renorm(2, 0, reach)
