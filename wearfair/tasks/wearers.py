"""Tasks that fit and choose how a model learns its wearers. Each row counts for its class's weight."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from wearfair.data.delay import KnownLabels
from wearfair.model.learner import EVIDENCE, Learner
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
Runs = Iterable[tuple[slice, slice]]
"""Of participants, with their rows."""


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
        """[classes, rows]: each row's weight, in the place of its label."""
        weights, labels = self.candidates.class_weights[:, None], group.labels.cpu()
        discounts = group.discounts(self.most_rows).cpu()[group.owner]
        return ((labels == torch.arange(len(weights))[:, None]) * weights * discounts).float()

    @abstractmethod
    def sums(self, group: Group, runs: Runs) -> Iterator[Tensor]:
        """The added answers of each run. Rows are the last axis here, along which work is fastest."""

    def answer(self, group: Group) -> Iterator[Tensor]:
        return (total.double()[None] for total in self.sums(group, group.chunks(per_participant=group.chunk)))

    def partial_sums(self, group: Group) -> Iterator[Tensor]:
        runs = group.chunks(per_row=4 * math.prod(self.shape[:-1]) * len(self.candidates.class_weights))
        return (total.double()[None] for total in self.sums(group, runs))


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

    def sums(self, group: Group, runs: Runs) -> Iterator[Tensor]:
        truth, (trusted, membership) = self.weighted_truth(group), self._start(group)
        offsets = self.candidates.offsets.transpose(0, 1)[..., None].float()
        identity = torch.eye(len(truth))[..., None]
        for people, rows in runs:
            before, theirs = trusted[..., rows], truth[:, rows]
            after = before + offsets
            gain = (theirs * (after.log_softmax(-2) - before.log_softmax(-2))).sum(-2)
            harmed = group.totals(people, rows, gain.movedim(-1, 0)) < 0
            weight = (membership[people, :, None] * (1 + self.no_harm * harmed)).float().movedim(0, -1)
            yield _newton_terms(after, theirs * weight[..., None, group.owner[rows] - people.start], identity)

    def _start(self, group: Group) -> tuple[Tensor, Tensor]:
        """Logits [candidates, classes, rows] without offsets, and memberships [participants, clusters]."""

        def compute() -> tuple[Tensor, Tensor]:
            own, rows_in = group.own, torch.cat(list(self.rows_by_cluster(group))).cpu()
            labels = torch.from_numpy(KnownLabels(own, model.manifest.label_delay).count[own.order])
            shared = shared_outputs(model, group).shared[own.order]
            trusted = self.candidates.trusted(shared.T.contiguous(), labels[None].double()).float()
            return trusted, rows_in / rows_in.sum(1, keepdim=True).clamp(min=1)

        model = self.descriptors.model
        fixed = [*self.router.arrays.values(), *_without(self.candidates, "offsets")]
        return group.remember("clustered", (model.digest, [array.tobytes() for array in fixed]), compute)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Replayed(_OfCandidates):
    model: SentModel

    @property
    def census(self) -> LabelCensus:
        return LabelCensus(role=self.role)

    def replayed(self, group: Group) -> tuple[Tensor, Tensor, Tensor]:
        """Logits before the correction, its evidence and the labels known, none of which a gain moves."""

        @torch.inference_mode()
        def compute() -> tuple[Tensor, Tensor, Tensor]:
            own, shape = group.own, (len(self.candidates.gains), len(self.candidates.class_weights))
            # The place after the last is written by ticks that predict no row.
            places = torch.from_numpy(np.append(own.order.argsort(), len(own.x)))
            logits, labels = torch.empty(*shape, len(places)), torch.empty(1, len(places))
            evidence = torch.empty(*shape, EVIDENCE, len(places), dtype=torch.half)
            for each in replay(self.candidates, shared_outputs(self.model, group), own, delay):
                theirs = places[each.stretch.predicting.flatten()]
                for kept, part in [
                    (logits, each.clustered),
                    (evidence, each.evidence),
                    (labels, each.labels),
                ]:
                    kept.index_copy_(-1, theirs, part.float().to(kept.dtype))
            return logits, evidence, labels

        delay = str(self.model.manifest.label_delay)
        fixed = [array.tobytes() for array in _without(self.candidates, "gains")]
        return group.remember("replayed", (self.model.digest, fixed), compute)

    def corrected(self, group: Group, runs: Runs) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each run, the candidates' logits, the weighted truth, and the terms in those logits."""
        (logits, evidence, labels), truth = self.replayed(group), self.weighted_truth(group)
        for _, rows in runs:
            terms = self.candidates.terms(evidence[..., rows].float(), labels[:, rows])
            yield self.candidates.corrected(logits[..., rows], terms), truth[:, rows], terms.transpose(1, 2)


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

    def sums(self, group: Group, runs: Runs) -> Iterator[Tensor]:
        return itertools.starmap(_newton_terms, self.corrected(group, runs))


class CandidateLosses(_Replayed):
    """[candidates]: the participant's total log loss."""

    name = "candidate_losses"
    protection = Protection.SUMMARY

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.candidates.gains),)

    def sums(self, group: Group, runs: Runs) -> Iterator[Tensor]:
        return (
            -(truth * logits.log_softmax(1)).sum((1, 2)) for logits, truth, _ in self.corrected(group, runs)
        )


def _without(learner: Learner, field: str) -> list[Array]:
    return [array for name, array in learner.arrays.items() if name != field]


def _newton_terms(logits: Tensor, truth: Tensor, terms: Tensor) -> Tensor:
    """[..., 1 + size, size]: the gradient of the rows' log-likelihood, then minus its Hessian.

    They are in the coefficients of `terms` [..., size, classes, rows], for `logits` and weighted `truth`.
    """
    probabilities = logits.softmax(-2)[..., None, :, :]
    centred = terms - (probabilities * terms).sum(-2, keepdim=True)
    expected = probabilities * truth.sum(-2, keepdim=True)[..., None, :, :]
    weights = torch.cat([truth[..., None, :, :].expand_as(expected), centred * expected], -3)
    return weights.flatten(-2) @ centred.flatten(-2).mT
