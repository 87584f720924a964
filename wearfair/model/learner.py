"""How a model learns one wearer from their own labels, in constant time for each row.

Shapes leave out a last axis, of wearers or rows, along which work is fastest, and may leave out a first, of
candidate learners. Logits carry the class weights with which the networks were trained. A label is compared
with *calibrated* probabilities, which don't.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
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
_ONE = torch.ones(1, dtype=torch.float64)
_TURNS = torch.arange(HOURS, dtype=torch.float64)[:, None] / HOURS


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
    membership: Tensor  # [clusters]
    memo: Memo


class _Constants(NamedTuple):
    """What follows from a learner's fields, ready to meet rows."""

    classes: Tensor  # [classes], their places
    log_weights: Tensor  # [classes]
    doubt: Tensor  # [1]
    prior: Tensor  # [classes], the logits that know nothing of the row
    log_shares: Tensor  # [clusters]
    calibrated_offsets: Tensor  # [clusters, classes]
    forgetting: Tensor  # [fadings + hours]
    gains: Tensor  # [1, EVIDENCE + classes]
    identity: Tensor  # [classes, classes]
    stake_slope: Tensor  # [1], of the log of the baseline's share in the allowance that is left


@dataclass(frozen=True, eq=False)
class Learner:
    """All that is fitted on other people. Its fields have no axis of rows."""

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

    def stranger(self, features: int, wearers: int = 1) -> Learned:
        shapes, candidates = self._learned_shapes(features), self.gains.shape[:-1]
        labels, *rest = (torch.zeros(*shape, wearers, dtype=torch.float64) for shape in shapes)
        return Learned(labels, *(part.expand(*candidates, *part.shape) for part in rest))

    def learned_from(self, vector: Tensor, features: int) -> Learned:
        """What was `flattened`."""
        shapes = self._learned_shapes(features)
        pieces = vector[:, None].split_with_sizes([math.prod(shape) for shape in shapes])
        return Learned(*pieces[:3], *(part.view(shapes[-1][0], -1, 1) for part in pieces[3:]))

    def memo_from(self, vector: Tensor, features: int) -> Memo:
        return Memo(*vector[:, None].split_with_sizes(self._memo_widths(features)))

    def predict(
        self, learned: Learned, inputs: Tensor, shared: Tensor, baseline: Tensor, hours: Tensor
    ) -> Forecast:
        """From a row's `inputs`, and its probabilities under the `shared` networks and the `baseline`."""
        trusted = self.trusted(shared, learned.labels)
        clustered, membership = self.clustered(trusted, learned.labels, learned.record)
        terms = self.terms(self.evidence(learned, inputs, hours), learned.labels)
        mixed, lead = self.accepted(self.corrected(clustered, terms).softmax(-2), baseline, learned.lead)
        return Forecast(mixed, membership, Memo(inputs, hours, trusted, clustered, lead))

    def learn(self, learned: Learned, memo: Memo, label: Tensor) -> Learned:
        """`label` is the class of the row of `memo`. If it is −1, nothing changes."""
        truth, known = self.truth(label)
        logits = self.calibrated_logits(memo.clustered)
        kept, error, curvature = self.offset_steps(logits, truth, known, memo.hours)
        seen = memo.inputs * known, logits.unsqueeze(-2), truth.unsqueeze(-2)
        return Learned(
            learned.labels + known,
            learned.lead + (memo.lead * truth).sum(-2, keepdim=True),
            learned.record + self.fits(memo.trusted, truth),
            *filtered(learned.mean, learned.settled, prior_variances(len(memo.inputs)), *seen),
            error.addcmul(kept, learned.error),
            curvature.addcmul(kept, learned.curvature),
        )

    def hours(self, moments: Tensor) -> Tensor:
        """[hours], for times [1] in seconds, or NaN. There are none unless it follows the clock."""
        if not self._hours:
            return moments[:0]
        turns = moments / 86_400 - _TURNS
        return torch.rsub((turns - turns.round()).abs(), 1, alpha=HOURS).nan_to_num(0, 0, 0).relu()

    def trusted(self, shared: Tensor, labels: Tensor) -> Tensor:
        """The logits of the `shared` probabilities, drawn towards the classes' shares as `labels` come in."""
        logits = shared.log()
        return logits.addcmul(_ramp(labels) * self._fixed.doubt, self._fixed.prior - logits)

    def clustered(self, trusted: Tensor, labels: Tensor, record: Tensor) -> tuple[Tensor, Tensor]:
        """The logits with the clusters' offsets, and the membership of each cluster."""
        membership = (record + self._fixed.log_shares).softmax(-2)
        return trusted.addcmul(labels.sign(), self.offsets.mT @ membership), membership

    def evidence(self, learned: Learned, inputs: Tensor, hours: Tensor) -> Tensor:
        """[classes, EVIDENCE]"""
        offset, slopes = (learned.mean * inputs).tensor_split([1], -2)
        offsets = learned.error / (learned.curvature + OFFSET_PRECISION)
        fading, daily = offsets.tensor_split([len(FADING)], -2)
        daily = (daily * hours).sum(-2, keepdim=True) if self._hours else torch.zeros_like(offset)
        return torch.cat([offset, slopes.sum(-2, keepdim=True), fading, daily], -2)

    def terms(self, evidence: Tensor, labels: Tensor) -> Tensor:
        """[classes, EVIDENCE + classes], which the gains multiply: the `evidence`, and then a bias."""
        bias = (_ramp(labels) * self._fixed.identity).to(evidence.dtype)
        return torch.cat([evidence, bias.expand(*evidence.shape[:-2], -1, -1)], -2)

    def corrected(self, clustered: Tensor, terms: Tensor) -> Tensor:
        return clustered + (terms * self._fixed.gains.to(terms.dtype)).sum(-2)

    def accepted(self, own: Tensor, baseline: Tensor, lead: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities that the wearer is given, and the log of each over the baseline's.

        With the baseline's share at exp(−stake), no label can cost more than the stake in log loss.
        """
        share = (self._fixed.stake_slope * (lead + ALLOWANCE).clamp(1e-12 * ALLOWANCE, ALLOWANCE)).exp()
        mixed = own.addcmul(share, baseline - own)
        return mixed, (mixed / baseline).log()

    def truth(self, label: Tensor) -> tuple[Tensor, Tensor]:
        """[classes] with a 1 at the `label`, and [1] with a 1 if there is one."""
        truth = (label == self._fixed.classes).double()
        return truth, truth.sum(0, keepdim=True)

    def fits(self, trusted: Tensor, truth: Tensor) -> Tensor:
        """[clusters]: the label's log-likelihood under each."""
        return ((trusted.unsqueeze(-3) + self._fixed.calibrated_offsets).log_softmax(-2) * truth).sum(-2)

    def calibrated_logits(self, logits: Tensor) -> Tensor:
        return logits - self._fixed.log_weights

    def offset_steps(
        self, calibrated: Tensor, truth: Tensor, known: Tensor, hours: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What a label keeps of each offset's error and curvature, and what it adds to the two."""
        expected = (calibrated.softmax(-2) * known).unsqueeze(-2)
        error, curvature = truth.unsqueeze(-2) - expected, expected.addcmul(expected, expected, value=-1)
        if self._hours:
            reach = torch.nn.functional.pad(hours, (0, 0, len(FADING), 0), value=1)
            error, curvature = error * reach, curvature * reach
        return _ONE.addcmul(known, self._fixed.forgetting, value=-1), error, curvature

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

    @cached_property
    def _fixed(self) -> _Constants:
        classes, log_weights = len(self.class_weights), self.class_weights.log()
        parts = (
            torch.arange(classes),
            log_weights,
            1 - self.trust,
            self.class_shares.log() + log_weights,
            self.cluster_shares.log(),
            self.offsets - log_weights,
            1 - torch.tensor([*FADING, *[1.0] * self._hours], dtype=torch.float64),
            self.gains.unsqueeze(-2),
            torch.eye(classes, dtype=torch.float64),
            -self.most_stake / ALLOWANCE,
        )
        return _Constants(*(part[..., None] for part in parts))


def filtered(
    mean: Tensor, settled: Tensor, variances: Tensor, inputs: Tensor, logits: Tensor, truth: Tensor
) -> tuple[Tensor, Tensor]:
    """One step of a Kalman filter with a diagonal covariance, linearised at its own prediction.

    The calibrated `logits` and `truth` are [classes, 1]. With `inputs` of zeros, nothing changes.
    """
    classes = len(truth)
    corrected = (logits + (mean * inputs).sum(-2, keepdim=True)).softmax(-3)
    information = corrected.addcmul(corrected, corrected, value=-1)
    spread, factor = (variances - settled) * inputs, classes / (classes - 1)
    gain = spread / _ONE.addcmul(information, (spread * inputs).sum(-2, keepdim=True), value=factor)
    return mean.addcmul(gain, truth - corrected), settled.addcmul(gain, spread * information, value=factor)


@cache
def prior_variances(width: int) -> Tensor:
    return torch.from_numpy(np.r_[OFFSET_VARIANCE, np.full(width - 1, SLOPE_VARIANCE / (width - 1))][:, None])


def _ramp(labels: Tensor) -> Tensor:
    return labels / (labels + 2)


def flattened(parts: tuple[Tensor, ...]) -> Tensor:
    """One wearer's `Learned`, or one row's `Memo`, as a vector."""
    return torch.cat([part.flatten() for part in parts])
