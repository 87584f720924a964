"""How a model learns one wearer from their own labels, in constant time for each row.

Every tensor may have leading axes, for wearers and for candidate learners. Logits carry the class weights
with which the networks were trained. A label is compared with *calibrated* probabilities, which don't.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

OFFSET_VARIANCE, SLOPE_VARIANCE = 0.5, 0.4
"""The personal correction's priors. The second is shared among the features."""
FADING = (0.9, 0.0)
"""What each fading offset keeps of itself at a label."""
HOURS = 12
"""The offsets round the clock, which never fade. A row lies between two of them."""
OFFSET_PRECISION = 2.0
EVIDENCE = 3 + len(FADING)
"""The correction's terms: an offset, a slope on the features, the fading offsets and the time of day's."""
ALLOWANCE, MOST_STAKE = 12.0, 3.0
"""A wearer's total log loss passes the baseline's by at most the first, and the second per row in flight."""
_FORGETTING = 1 - torch.tensor([*FADING, *[1.0] * HOURS], dtype=torch.float64)


class Learned(NamedTuple):
    """What a wearer's labels have shown. All zeros is a stranger."""

    labels: Tensor  # [1]
    lead: Tensor  # [1], the baseline's log loss less the model's
    record: Tensor  # [clusters], the log-likelihood of each
    mean: Tensor  # [classes, 1 + features], of the offset and slopes
    settled: Tensor  # [classes, 1 + features], how far their variance has fallen
    error: Tensor  # [classes, fadings + hours]
    curvature: Tensor  # [classes, fadings + hours]


class Memo(NamedTuple):
    """What is kept of a row until its label is known."""

    inputs: Tensor  # [1 + features]: 1, and the scores
    hours: Tensor  # [hours], how near the row's time of day is to each
    trusted: Tensor  # [classes], the networks' logits
    clustered: Tensor  # [classes], with the clusters' offsets
    lead: Tensor  # [classes], the log of each one's probability over the baseline's


class Forecast(NamedTuple):
    probabilities: Tensor  # [classes]
    cluster: Tensor  # [], the likeliest
    evidence: Tensor  # [classes, EVIDENCE + classes], which the gains multiply
    memo: Memo


@dataclass(frozen=True, eq=False)
class Learner:
    """All that is fitted on other people."""

    class_weights: Tensor  # [classes]
    class_shares: Tensor  # [classes]
    trust: Tensor  # [1], how much of the networks' say remains once labels are known
    offsets: Tensor  # [clusters, classes]
    cluster_shares: Tensor  # [clusters]
    gains: Tensor  # [EVIDENCE + classes], on the correction's terms and then on a bias
    follows_clock: Tensor  # [1], 1 if times are in seconds and labels come back within the day
    most_stake: Tensor  # [1], all but infinite where wearers can't refuse the model

    @property
    def clusters(self) -> int:
        return self.offsets.shape[-2]

    def stranger(self, features: int, *wearers: int) -> Learned:
        shapes = self._learned_shapes(features)
        return Learned(*(torch.zeros(*wearers, *shape, dtype=torch.float64) for shape in shapes))

    def learned_from(self, vector: Tensor, features: int) -> Learned:
        """What was `flattened`."""
        shapes = self._learned_shapes(features)
        pieces = vector.split_with_sizes([math.prod(shape) for shape in shapes])
        return Learned(*map(Tensor.view, pieces, shapes))

    def memo_from(self, vector: Tensor, features: int) -> Memo:
        return Memo(*vector.split_with_sizes(self._memo_widths(features)))

    def trusted(self, shared: Tensor, labels: Tensor) -> Tensor:
        """The logits of the `shared` probabilities, drawn towards the classes' shares as `labels` come in."""
        logits = shared.log()
        return logits - _ramp(labels) * (1 - self.trust) * (
            logits - (self.class_shares * self.class_weights).log()
        )

    def hours(self, moments: Tensor) -> Tensor:
        """[..., hours], for times [..., 1] in seconds, or NaN. There are none unless it follows the clock."""
        if not self._hours:
            return moments[..., :0]
        turns = moments / 86_400 - torch.arange(HOURS, dtype=torch.float64) / HOURS
        return (1 - HOURS * (turns - turns.round()).abs()).nan_to_num(0, 0, 0).relu()

    def calibrated(self, logits: Tensor) -> Tensor:
        return (logits - self._log_weights).softmax(-1)

    def predict(
        self, learned: Learned, inputs: Tensor, shared: Tensor, baseline: Tensor, hours: Tensor
    ) -> Forecast:
        """From a row's `inputs`, and its probabilities under the `shared` networks and the `baseline`."""
        trusted = self.trusted(shared, learned.labels)
        membership = (learned.record + self.cluster_shares.log()).softmax(-1)
        clustered = trusted + learned.labels.clamp(max=1) * (membership[..., None] * self.offsets).sum(-2)

        offset, slopes = learned.mean[..., :1], learned.mean[..., 1:] * inputs[..., None, 1:]
        offsets = learned.error / (learned.curvature + OFFSET_PRECISION)
        fading, daily = offsets[..., : len(FADING)], torch.zeros_like(offset)
        if self._hours:
            daily = (offsets[..., len(FADING) :] * hours[..., None, :]).sum(-1, keepdim=True)
        bias = _ramp(learned.labels)[..., None] * torch.eye(shared.shape[-1])
        evidence = torch.cat([offset, slopes.sum(-1, keepdim=True), fading, daily, bias], -1)
        own = (clustered + (evidence * self.gains[..., None, :]).sum(-1)).softmax(-1)

        # With the baseline's share at exp(−stake), no label can cost more than the stake in log loss.
        stake = self.most_stake * (1 + learned.lead / ALLOWANCE).clamp(1e-12, 1)
        mixed = own + (-stake).exp() * (baseline - own)
        memo = Memo(inputs, hours, trusted, clustered, (mixed / baseline).log())
        return Forecast(mixed, membership.argmax(-1), evidence, memo)

    def learn(self, learned: Learned, memo: Memo, label: Tensor) -> Learned:
        """`label` [1] is the class of the row of `memo`. If it is −1, nothing changes."""
        classes = len(self.class_weights)
        truth = (label == torch.arange(classes)).double()
        known = truth.sum(-1, keepdim=True)
        fits = (memo.trusted[..., None, :] + self.offsets - self._log_weights).log_softmax(-1)

        expected = self.calibrated(memo.clustered) * known
        kept = 1 - known[..., None] * _FORGETTING[: len(FADING) + self._hours]
        reach = torch.ones(len(FADING), dtype=torch.float64)
        if self._hours:
            reach = torch.nn.functional.pad(memo.hours, (len(FADING), 0), value=1)[..., None, :]

        # One step of a Kalman filter with a diagonal covariance, linearised at its own prediction.
        inputs = memo.inputs[..., None, :]
        corrected = self.calibrated(memo.clustered + (learned.mean * inputs).sum(-1)) * known
        information = (corrected * (1 - corrected) * (classes / (classes - 1)))[..., None]
        spread = (_prior_variances(inputs.shape[-1]) - learned.settled) * inputs
        gain = spread / (1 + information * (spread * inputs).sum(-1, keepdim=True))
        return Learned(
            learned.labels + known,
            learned.lead + (memo.lead * truth).sum(-1, keepdim=True),
            learned.record + (fits * truth[..., None, :]).sum(-1),
            learned.mean + gain * (truth - corrected)[..., None],
            learned.settled + gain * spread * information,
            torch.addcmul(kept * learned.error, reach, (truth - expected)[..., None]),
            torch.addcmul(kept * learned.curvature, reach, (expected * (1 - expected))[..., None]),
        )

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name).contiguous().numpy() for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(*(torch.from_numpy(arrays[field.name]) for field in fields(cls)))

    def _learned_shapes(self, features: int) -> list[tuple[int, ...]]:
        classes = self.class_weights.shape[0]
        return [
            (1,),
            (1,),
            (self.clusters,),
            *2 * [(classes, 1 + features)],
            *2 * [(classes, len(FADING) + self._hours)],
        ]

    def _memo_widths(self, features: int) -> list[int]:
        return [1 + features, self._hours, *3 * [self.class_weights.shape[0]]]

    @cached_property
    def _hours(self) -> int:
        return HOURS if self.follows_clock.any() else 0

    @property
    def _log_weights(self) -> Tensor:
        return self.class_weights.log()


def _ramp(labels: Tensor) -> Tensor:
    return labels / (labels + 2)


def _prior_variances(width: int) -> Tensor:
    variances = torch.full((width,), SLOPE_VARIANCE / (width - 1), dtype=torch.float64)
    return torch.cat([variances.new_full((1,), OFFSET_VARIANCE), variances[1:]])


def flattened(parts: tuple[Tensor, ...]) -> Tensor:
    """One wearer's `Learned`, or one row's `Memo`, as a vector."""
    return torch.cat([part.flatten() for part in parts])
