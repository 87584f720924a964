"""Tasks that fit and choose how a model learns its wearers. Each row counts for its class's weight."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from wearfair.data.delay import KnownLabels
from wearfair.model.learner import Learner
from wearfair.model.replay import replay
from wearfair.sums.budget import SHARES, Share
from wearfair.sums.packing import Array, sent_as
from wearfair.sums.task import Protection
from wearfair.tasks.base import GroupTask, LabelCensus, SentModel
from wearfair.tasks.clustering import SHORT_PAUSE, RoutedTask
from wearfair.tasks.descriptors import WearerDescriptors
from wearfair.tasks.group import Group
from wearfair.tasks.wearer_task import shared_outputs

SentLearner = Annotated[
    Learner, sent_as(dict[str, Array], lambda learner: learner.arrays, Learner.from_arrays)
]


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfCandidates(GroupTask):
    candidates: SentLearner
    """With a first axis on what differs between them."""
    most_rows: float | None
    """A participant with more labelled rows is weighted down to this many."""

    @property
    def bound(self) -> float:
        return 1.0

    @property
    def share(self) -> Share:
        return SHARES["none"]

    def weighted_truth(self, group: Group) -> Tensor:
        """[rows, classes]: each row's weight, in the place of its label."""
        weights, labels = self.candidates.class_weights, group.labels.cpu()
        discounts = group.discounts(self.most_rows).cpu()[group.owner]
        return (labels[:, None] == torch.arange(len(weights))) * weights * discounts[:, None]


@dataclass(frozen=True, kw_only=True, eq=False)
class ClusterSteps(_OfCandidates, RoutedTask):
    """[clusters, candidates, 1 + classes, classes]: the loss's slope and curvature in a cluster's offset.

    A participant counts by the share of their descriptors that lie in the cluster, and `no_harm` times more
    where the offset raises their loss.
    """

    name = "cluster_steps"
    protection = Protection.SUMMARY

    descriptors: WearerDescriptors
    no_harm: float

    @property
    def shape(self) -> tuple[int, ...]:
        candidates, clusters, classes = self.candidates.offsets.shape
        return clusters, candidates, 1 + classes, classes

    def answer(self, group: Group) -> Iterator[Tensor]:
        own, model, truth = group.own, self.descriptors.model, self.weighted_truth(group)
        shared = shared_outputs(model, group).shared[own.order].double()
        labels = torch.from_numpy(KnownLabels(own, model.manifest.label_delay).count[own.order]).double()
        rows_in = torch.cat(list(self.rows_by_cluster(group))).cpu()
        membership = rows_in / rows_in.sum(1, keepdim=True).clamp(min=1)
        identity = torch.eye(truth.shape[1], dtype=torch.float64)
        for people, rows in group.chunks(per_row=2 * math.prod(self.shape)):
            before = self.candidates.trusted(shared[rows, None], labels[rows, None, None])[:, None]
            after, theirs = before + self.candidates.offsets.transpose(0, 1), truth[rows, None, None]
            gain = (theirs * (after.log_softmax(-1) - before.log_softmax(-1))).sum(-1)
            weight = membership[people, :, None] * (1 + self.no_harm * (group.totals(people, rows, gain) < 0))
            yield group.totals(people, rows, _newton_terms(after, theirs, identity)) * weight[..., None, None]


@dataclass(frozen=True, kw_only=True, eq=False)
class _Replayed(_OfCandidates):
    model: SentModel

    @property
    def census(self) -> LabelCensus:
        return LabelCensus(role=self.role)

    def replayed(self, group: Group) -> tuple[Tensor, Tensor]:
        """The logits [rows, candidates, classes] before the correction, and its terms. No gain moves them."""

        def compute() -> tuple[Tensor, Tensor]:
            own, (candidates, terms) = group.own, self.candidates.gains.shape
            logits = torch.empty(len(own.x), candidates, len(self.candidates.class_weights))
            evidence = torch.empty(*logits.shape, terms)
            for rows, forecast in replay(self.candidates, shared_outputs(self.model, group), own, delay):
                logits[rows], evidence[rows] = forecast.memo.clustered.float(), forecast.evidence.float()
            return logits[own.order], evidence[own.order]

        delay = str(self.model.manifest.label_delay)
        fixed = [array.tobytes() for name, array in self.candidates.arrays.items() if name != "gains"]
        return group.remember("replayed", (self.model.digest, fixed), compute)

    def corrected(self, group: Group) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
        """Runs of participants and their rows, with each candidate's logits and the terms in them."""
        logits, evidence = self.replayed(group)
        for people, rows in group.chunks(per_row=2 * math.prod(self.shape)):
            terms = evidence[rows].double()
            yield people, rows, logits[rows] + (terms * self.candidates.gains[:, None]).sum(-1), terms


class GainSteps(_Replayed):
    """[candidates, 1 + gains, gains]: the slope and curvature of the loss in the correction's gains."""

    name = "gain_steps"
    protection = Protection.SUMMARY
    pause = SHORT_PAUSE
    series = "clusters"

    @property
    def shape(self) -> tuple[int, ...]:
        candidates, gains = self.candidates.gains.shape
        return candidates, 1 + gains, gains

    def answer(self, group: Group) -> Iterator[Tensor]:
        truth = self.weighted_truth(group)
        for people, rows, logits, terms in self.corrected(group):
            yield group.totals(people, rows, _newton_terms(logits, truth[rows, None], terms))


class CandidateLosses(_Replayed):
    """[candidates]: the participant's total log loss."""

    name = "candidate_losses"
    protection = Protection.SUMMARY

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.candidates.gains),)

    def answer(self, group: Group) -> Iterator[Tensor]:
        truth = self.weighted_truth(group)
        for people, rows, logits, _ in self.corrected(group):
            yield group.totals(people, rows, -(truth[rows, None] * logits.log_softmax(-1)).sum(-1))


def _newton_terms(logits: Tensor, truth: Tensor, terms: Tensor) -> Tensor:
    """[..., 1 + size, size]: the log-likelihood's gradient, then minus its Hessian.

    They are in the coefficients of `terms` [..., classes, size], for `logits` and weighted `truth`.
    """
    probabilities = logits.softmax(-1)[..., None]
    centred = terms - (probabilities * terms).sum(-2, keepdim=True)
    curvature = (centred * probabilities).mT @ centred * truth.sum(-1)[..., None, None]
    return torch.cat([(truth[..., None] * centred).sum(-2, keepdim=True), curvature], -2)
