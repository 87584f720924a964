"""The server's half of monitoring: from subgroups' summed shifts to alarms."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from wearfair.fairness import scores
from wearfair.fairness.scores import Floats, ratio
from wearfair.roles import MIN_PARTICIPANTS

Kind = Literal["f1_fell", "gap_widened", "inputs_drifted"]
SHARES: dict[Kind, float] = {"f1_fell": 0.4, "gap_widened": 0.2, "inputs_drifted": 0.4}
"""Of a round's chance of a false alarm. Within a kind, Bonferroni's rule divides it among the tests."""


class Key(NamedTuple):
    attribute: str
    level: str

    def __str__(self) -> str:
        return f"{self.attribute}: {self.level}" if self.attribute else self.level


WEIGHTS_SQUARED = 13 / 12
"""The mean square of the secret weights, which widen a sum of shifts."""
EVERYONE = Key("", "everyone")
PEOPLE_FOR_A_COUNT, PEOPLE_FOR_F1 = 10, 20
"""In deviations of privacy noise. With so many, a count is known to a fifth and F1 to about 15 points."""
ROUGHEST_SHIFT = 0.25
"""Under noise, a standard error above this leaves even the largest shift short of an alarm."""


class Alarm(BaseModel, frozen=True):
    kind: Kind
    subgroup: str
    ahead: str | None = None
    """The subgroup on the other side of a gap."""
    inputs: dict[str, tuple[str, ...]] = {}
    """The features that are "higher", "lower", "missing more often" or "missing less often"."""


class Standing(BaseModel):
    """A subgroup in one round."""

    participants: int | None
    f1: float | None
    """On the new rows."""
    shift: float | None
    """Of its members' own F1."""
    noisy: bool = False
    """Whether the figures carry privacy noise. Those that it drowns are None."""


@dataclass(frozen=True)
class Sum:
    """Of `drift.answer` over a subgroup's members."""

    values: Floats  # [column, 3]
    noise: Floats  # [column]: the variance of privacy noise in each value

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.values + other.values, self.noise + other.noise)


class Readings:
    """One round's sums. Everyone's must be among them."""

    def __init__(self, sums: Mapping[Key, Sum], features: Sequence[str]) -> None:
        self.keys, self.features = list(sums), features
        values, noise = (
            np.stack([s.values for s in sums.values()]),
            np.stack([s.noise for s in sums.values()]),
        )
        shifts = 2 * len(features) + 1
        people, total, _ = np.moveaxis(values[:, :shifts], -1, 0)
        noise = noise[:, :shifts]
        self.noise = np.sqrt(noise.max(1))
        # Everyone is in the columns of how often a feature is missing. The largest count is the noisiest.
        counted = np.where(self.noise > 0, people[:, len(features) : -1].mean(1), people.max(1))
        self.people, self.labelled = counted.clip(min=0).round(), people[:, -1]
        self.f1 = np.minimum(scores.f1(*np.moveaxis(values[:, shifts:].clip(min=0), -1, 0)), 1)
        own = _spread(values[:, :shifts])
        others = _spread(values[self.keys.index(EVERYONE), :shifts] - values[:, :shifts])
        people = np.where(people.round() >= MIN_PARTICIPANTS + 3 * np.sqrt(noise), people, np.nan)
        self.shift = ratio(total, people)
        # A few people can agree by chance, so their spread is never taken for less than the theory's or the
        # others'. Under noise, shifts are bounded so that it can't pass 1.
        spread = np.fmax(np.fmax(own, others), 1)
        spread = np.where(noise > 0, 1, spread * WEIGHTS_SQUARED)
        self.variance = ratio(spread * (people + 3 * np.sqrt(noise)) + noise, people**2)

    def standings(self) -> dict[str, Standing]:
        exact = self.noise == 0
        people = np.where(self.people >= PEOPLE_FOR_A_COUNT * self.noise, self.people, np.nan)
        f1s = np.where(exact | (self.labelled >= PEOPLE_FOR_F1 * self.noise), self.f1, np.nan)
        shifts = np.where(exact | (self.variance[:, -1] <= ROUGHEST_SHIFT**2), self.shift[:, -1], np.nan)
        return {
            str(key): Standing(
                participants=None if np.isnan(count) else int(count),
                f1=_known(f1),
                shift=_known(shift),
                noisy=bool(noise),
            )
            for key, count, f1, shift, noise in zip(self.keys, people, f1s, shifts, self.noise, strict=True)
        }

    def alarms(self, chance: float, least: float, usual: Mapping[str, float]) -> list[Alarm]:
        """`usual` has subgroups' F1 in earlier rounds. Shifts under `least` are ignored."""
        return [
            *self._falls(chance * SHARES["f1_fell"], least),
            *self._gaps(chance * SHARES["gap_widened"], least, usual),
            *self._drifts(chance * SHARES["inputs_drifted"], least),
        ]

    def _falls(self, chance: float, least: float) -> Iterator[Alarm]:
        """Every subgroup is tested, since any may be about to become the worst."""
        evidence = _evidence(-self.shift[:, -1], self.variance[:, -1], chance, least)
        for at in np.argsort(-evidence)[: np.count_nonzero(evidence)]:
            yield Alarm(kind="f1_fell", subgroup=str(self.keys[at]))

    def _gaps(self, chance: float, least: float, usual: Mapping[str, float]) -> Iterator[Alarm]:
        """For each attribute, the clearest case of a level that lost ground to one that was, or is, ahead."""
        keys = self.keys
        pairs = [
            (a, b) for a, b in permutations(range(len(keys)), 2) if keys[a].attribute == keys[b].attribute
        ]
        behind, ahead = np.array(pairs, np.int64).reshape(-1, 2).T
        shift, variance = self.shift[:, -1], self.variance[:, -1]
        evidence = _evidence(shift[ahead] - shift[behind], variance[ahead] + variance[behind], chance, least)
        before = np.array([usual.get(str(key), np.nan) for key in keys])
        evidence *= self.f1[ahead] - self.f1[behind] > np.nan_to_num(np.abs(before[ahead] - before[behind]))
        found: dict[str, Alarm] = {}
        for at in np.argsort(-evidence)[: np.count_nonzero(evidence)]:
            loser, winner = keys[behind[at]], keys[ahead[at]]
            found.setdefault(
                loser.attribute, Alarm(kind="gap_widened", subgroup=str(loser), ahead=str(winner))
            )
        yield from found.values()

    def _drifts(self, chance: float, least: float) -> Iterator[Alarm]:
        """A shift also shows in each subgroup that overlaps its own, so only the clearest is named."""
        shift = self.shift[:, :-1]
        evidence = _evidence(np.abs(shift), self.variance[:, :-1], chance / 2, least)
        found: dict[int, dict[str, tuple[str, ...]]] = defaultdict(lambda: defaultdict(tuple))
        strongest = evidence.max(0)
        for column in np.argsort(-strongest)[: np.count_nonzero(strongest)]:
            at, (missing, feature) = int(evidence[:, column].argmax()), divmod(column, len(self.features))
            ways = ("missing less often", "missing more often") if missing else ("lower", "higher")
            found[at][ways[int(shift[at, column] > 0)]] += (self.features[feature],)
        for at, inputs in found.items():
            yield Alarm(kind="inputs_drifted", subgroup=str(self.keys[at]), inputs=inputs)


def _spread(moments: Floats) -> Floats:
    """The variance of participants' shifts, from `[..., (people, sum, squares)]`."""
    people, total, squares = np.moveaxis(moments, -1, 0)
    return ratio(squares - ratio(total**2, people), people.round() - 1)


def _evidence(shift: Floats, variance: Floats, chance: float, least: float) -> Floats:
    """Each shift in standard errors where it is shown to be above zero, and 0 elsewhere."""
    errors = shift / np.sqrt(variance)
    needed = -NormalDist().inv_cdf(chance / max(int(np.count_nonzero(~np.isnan(errors))), 1))
    return np.where((errors > needed) & (shift >= least), errors, 0)


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
