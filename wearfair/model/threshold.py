"""From probabilities to a class."""

from typing import NamedTuple

import torch
from torch import Tensor


class Threshold(NamedTuple):
    positive: int
    at: float
    """The least probability at which that class is predicted."""
    pretrained_at: float
    """The same for the model before any clusters or learning of wearers."""


def decide(probabilities: Tensor, threshold: Threshold | None) -> Tensor:
    """[...], from [..., classes]: the likeliest class. A `threshold` alone decides on its own class."""
    if threshold:
        flagged = probabilities[..., threshold.positive, None].double() >= threshold.at
        own = torch.arange(probabilities.shape[-1]) == threshold.positive
        probabilities = torch.where(own, 3 * flagged.float() - 1, probabilities)
    return probabilities.argmax(-1)
