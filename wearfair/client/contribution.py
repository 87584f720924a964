"""From participants' answers to the one vector that leaves a node. Every task passes through here."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from wearfair.sums.fixed_point import SCALE, check_range
from wearfair.sums.noise import gaussian
from wearfair.sums.task import Protection, Request
from wearfair.tasks.base import GroupTask
from wearfair.tasks.group import Group


def contribute(request: Request[GroupTask], group: Group) -> NDArray[np.int64]:
    """The fixed-point sum of the group's answers, with any census before it."""
    task, participants = request.task, request.participants
    group.renew_secret()

    def summed(
        answers: Iterable[torch.Tensor], shape: tuple[int, ...], units: NDArray[np.float32] | None = None
    ) -> NDArray[np.int64]:
        total = np.zeros(math.prod(shape), np.int64)
        for chunk in answers:
            total += _encode_and_sum(chunk, participants, units).ravel()
        reach = int(SCALE) * len(task.taking_part(group))
        return total if units is None else total.clip(-reach, reach)

    def noised(total: NDArray[np.int64], deviation: float) -> NDArray[np.int64]:
        if not deviation:
            return total
        noise = gaussian(deviation * math.sqrt(len(group)), total.size)
        return total + _encode_and_sum(torch.from_numpy(noise)[None], participants)

    if request.noise:
        clipped = (_clip(chunk.flatten(1), task.bound) for chunk in task.answer(group))
        return noised(summed(clipped, task.shape), request.noise)
    answers = (
        _weighted(task.answer(group), group.tensor(group.secret_weights(task.digest, 1)))
        if task.protection is Protection.ROW_COUNTS
        else task.partial_sums(group)
    )
    figures = noised(
        summed(answers, task.shape, request.units),
        request.count_noise * (task.protection is Protection.HEAD_COUNT),
    )
    if not isinstance(census := request.census, GroupTask):
        return figures
    exact = summed(census.answer(group), census.shape)
    return np.concatenate([noised(exact, request.count_noise), exact, figures])


def _weighted(answers: Iterable[torch.Tensor], weights: torch.Tensor) -> Iterator[torch.Tensor]:
    for chunk in answers:
        yield chunk.flatten(1) * weights[: len(chunk)]
        weights = weights[len(chunk) :]


def _encode_and_sum(
    answers: torch.Tensor, participants: int, units: NDArray[np.float32] | None = None
) -> NDArray[np.int64]:
    """Round each of `answers` [participants here, ...] in place, and add them.

    Rounding comes first, so the total is the same however participants are spread over nodes.
    """
    answers.mul_(SCALE if units is None else answers.new_tensor(SCALE / units))
    low, high = (float(end) / SCALE for end in answers.aminmax())
    check_range(low, high, participants)
    return answers.round_().long().sum(0).cpu().numpy()


def _clip(answers: torch.Tensor, bound: float) -> torch.Tensor:
    """Scale each of `answers` [participants, size] so that its norm is within `bound` even once rounded."""
    # To fail on a value that isn't finite would itself tell something about the participant.
    answers = answers.double().nan_to_num(0, 0, 0)
    reach = max(bound - math.sqrt(answers.shape[1]) / SCALE, bound * 1e-9)
    return answers.renorm(2, 0, reach)
