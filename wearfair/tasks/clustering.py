"""Tasks that summarise descriptors, which themselves never leave the node."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor
from torch.nn.functional import pad

from wearfair.model.router import Router
from wearfair.sums.budget import SHARES, Share
from wearfair.sums.packing import Array, sent_as
from wearfair.sums.task import Protection
from wearfair.tasks.base import Census, GroupTask, present
from wearfair.tasks.descriptors import Descriptors
from wearfair.tasks.group import Group

SHORT_PAUSE = 1 / 32
"""Stages 2 and 3 have some sixteen rounds, which then take half a window."""

SentRouter = Annotated[Router, sent_as(dict[str, Array], lambda router: router.arrays, Router.from_arrays)]


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfDescriptors(GroupTask):
    descriptors: Descriptors
    router: SentRouter

    @property
    def occasion(self) -> str:
        return f"{self.name} {self.shape}"

    def routed(self, group: Group, width: int) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
        """Runs of participants and their rows, with those rows' clusters and standardised descriptors."""
        described, router = self.descriptors.of(group), Router.from_arrays(self.router.arrays, group.device)
        cluster = self.clusters(group)
        for people, rows in group.chunks(per_row=2 * width, per_participant=2 * router.clusters * width):
            yield people, rows, cluster[rows], router.standardise(described.descriptors[rows])

    def clusters(self, group: Group) -> Tensor:
        """[rows]. They are kept, since a task and its census both need them."""

        def compute() -> Tensor:
            router = Router.from_arrays(self.router.arrays, group.device)
            return torch.cat([*map(router.route, torch.split(described.descriptors, group.chunk // 512))])

        described = self.descriptors.of(group)
        key = self.descriptors.key, [array.tobytes() for array in self.router.arrays.values()]
        return group.remember("prototypes", key, compute)

    def rows_by_cluster(self, group: Group) -> Iterator[Tensor]:
        """[people, clusters]: the rows that have a descriptor."""
        usable, cluster = self.descriptors.of(group).usable, self.clusters(group)
        for people, rows in group.chunks(per_row=4, per_participant=2 * self.router.clusters):
            yield group.tally(people, rows, cluster[rows], self.router.clusters, usable[rows])


class PrototypeCensus(_OfDescriptors, Census):
    """[clusters]: 1 for each to which the router sends a descriptor of the participant's."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.router.clusters,)

    def answer(self, group: Group) -> Iterator[Tensor]:
        return present(self.rows_by_cluster(group))


class RoutedTask(_OfDescriptors):
    """The first axis of its answer is the router's clusters."""

    series = "clusters"

    @property
    def pause(self) -> float | None:
        return SHORT_PAUSE

    @property
    def census(self) -> PrototypeCensus:
        return PrototypeCensus(descriptors=self.descriptors, router=self.router)

    @property
    def bound(self) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True, eq=False)
class PrototypeSums(RoutedTask):
    """[prototypes, powers, descriptor + 1]: the sums of [1, standardised descriptor], and of its square."""

    name = "prototype_sums"
    protection = Protection.SUMMARY

    powers: int
    planned: int
    """The sums among which the budget for prototypes is divided."""
    final: bool = False
    """The last pass hears everyone, since it decides which prototypes have enough contributors."""

    @property
    def pause(self) -> float | None:
        return None if self.final else SHORT_PAUSE

    @property
    def shape(self) -> tuple[int, ...]:
        return self.router.clusters, self.powers, len(self.router.centre) + 1

    @property
    def share(self) -> Share:
        return SHARES["prototypes"] / self.planned

    def answer(self, group: Group) -> Iterator[Tensor]:
        usable, (prototypes, powers, width) = self.descriptors.of(group).usable, self.shape
        for people, rows, cluster, descriptors in self.routed(group, powers * width):
            values = pad(descriptors, (1, 0), value=1) * usable[rows, None]
            yield group.tally(
                people, rows, cluster, prototypes, torch.stack([values, values.square()][:powers], 1)
            )


class Profile(RoutedTask):
    """[clusters, 1 + features]: the participant's rows in each, and the sums of their scores."""

    name = "profile"
    protection = Protection.SUMMARY

    @property
    def shape(self) -> tuple[int, ...]:
        return self.router.clusters, 1 + len(self.descriptors.inputs.knots)

    @property
    def share(self) -> Share:
        return SHARES["profile"]

    def answer(self, group: Group) -> Iterator[Tensor]:
        usable, inputs, (clusters, width) = (
            self.descriptors.of(group).usable,
            self.descriptors.inputs,
            self.shape,
        )
        inputs = replace(inputs, knots=inputs.knots.to(group.device), levels=inputs.levels.to(group.device))
        for people, rows, cluster, _ in self.routed(group, 2 * width):
            values = (
                pad(inputs.scores(group.features(rows)).nan_to_num(), (1, 0), value=1) * usable[rows, None]
            )
            yield group.tally(people, rows, cluster, clusters, values)
