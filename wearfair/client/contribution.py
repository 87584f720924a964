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

Vectors = NDArray[np.int64]


def contribute(request: Request[GroupTask], group: Group, *, apart: bool = False) -> Vectors:
    """The fixed-point sum of the group's answers, with any census before it.

    `apart` gives [participants, length]: what each would send from a node of their own.
    """
    task, people = request.task, len(request.task.taking_part(group))
    nodes, held = (people, 1) if apart else (1, people)
    group.renew_secret()

    def summed(
        answers: Iterable[torch.Tensor], of: GroupTask, units: NDArray[np.float32] | None = None
    ) -> Vectors:
        total, first = np.zeros((nodes, math.prod(of.shape)), np.int64), 0
        for chunk in answers:
            encoded = _encode(chunk, request.participants, units)
            if apart:
                total[first : (first := first + len(encoded))] = encoded.cpu().numpy()
            else:
                total += encoded.sum(0).cpu().numpy()
        return total if units is None else total.clip(-held * int(SCALE), held * int(SCALE), out=total)

    def noised(total: Vectors, deviation: float) -> Vectors:
        if not deviation:
            return total
        noise = torch.from_numpy(gaussian(deviation * math.sqrt(held), total.size)).view(total.shape)
        return np.asarray(total + _encode(noise, request.participants).numpy())

    def answers(of: GroupTask) -> Iterator[torch.Tensor]:
        if request.noise:
            return (_clip(chunk.flatten(1), of.bound) for chunk in of.answer(group))
        if of.protection is Protection.ROW_COUNTS:
            return _weighted(of.answer(group), torch.from_numpy(group.secret_weights(of.occasion, 1)))
        return of.answer(group) if apart else of.partial_sums(group)

    deviation = request.noise or request.count_noise * (task.protection is Protection.HEAD_COUNT)
    vectors = noised(summed(answers(task), task, request.units), deviation)
    if isinstance(census := request.census, GroupTask):
        exact = summed(census.answer(group), census)
        vectors = np.hstack([noised(exact, request.count_noise), exact, vectors])
    return vectors if apart else vectors.ravel()


def _weighted(answers: Iterable[torch.Tensor], weights: torch.Tensor) -> Iterator[torch.Tensor]:
    """A task answers on whichever device suits it."""
    for chunk in answers:
        yield chunk.flatten(1) * weights[: len(chunk)].to(chunk.device)
        weights = weights[len(chunk) :]


def _encode(
    answers: torch.Tensor, participants: int, units: NDArray[np.float32] | None = None
) -> torch.Tensor:
    """[answers, size] in fixed point. `answers` is overwritten."""
    answers.mul_(SCALE if units is None else answers.new_tensor(SCALE / units))
    low, high = (float(end) / SCALE for end in answers.aminmax())
    check_range(low, high, participants)
    return answers.round_().long().reshape(len(answers), -1)


def _clip(answers: torch.Tensor, bound: float) -> torch.Tensor:
    """Scale each of `answers` [participants, size] so that its norm is within `bound` even once rounded."""
    # To fail on a value that isn't finite would itself tell something about the participant.
    answers = answers.double().nan_to_num(0, 0, 0)
    reach = max(bound - math.sqrt(answers.shape[1]) / SCALE, bound * 1e-9)
    return answers.renorm(2, 0, reach)
