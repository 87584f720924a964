"""Person-disjoint folds: who trains, who validates and who is held out."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wearfair.data.samples import Samples
from wearfair.errors import UserError
from wearfair.roles import MIN_PARTICIPANTS, ROLES, Role


@dataclass(frozen=True)
class Fold:
    number: int | None
    """None for the model that is trained on everyone."""
    roles: Mapping[str, Role]
    minimum: int
    """The fewest participants in a sum: five, unless the cohort is too small for that."""

    @classmethod
    def of(
        cls, number: int | None, roles: Mapping[str, Role], samples: Samples, *, private: bool = False
    ) -> "Fold":
        if strangers := sorted(roles.keys() - set(samples.participants)):
            raise UserError(f"{strangers[0]!r} is not a participant of the samples, so can have no role.")
        if unknown := sorted(set(roles.values()) - set(ROLES)):
            raise UserError(f"{unknown[0]!r} is no role. Choose from {', '.join(ROLES)}.")
        labelled = Counter(roles.get(name) for name in _eligible(samples, private))
        if not (fewest := min(labelled["training"], labelled["validation"])):
            raise UserError(
                "Too few participants have labelled rows: each fold needs one to train on and one to "
                "validate on, besides those held out. Sums are private from 13 participants on."
            )
        return cls(number, roles, min(MIN_PARTICIPANTS, fewest))

    def members(self, role: Role) -> list[str]:
        return [name for name, theirs in self.roles.items() if theirs == role]


def make_folds(samples: Samples, folds: int, seed: int, *, private: bool = False) -> list[Fold]:
    """Folds that hold each participant out once; or, for one fold, a fifth of them.

    Under a budget, which is `private`, no role may depend on who has labels.
    """
    if folds > len(samples.participants):
        raise UserError(
            f"{folds} folds need as many participants, but there are {len(samples.participants)}. "
            "Use fewer folds."
        )
    return [
        split(samples, held_out, number, seed, private=private)
        for number, held_out in enumerate(held_out_of(samples.participants, folds, seed))
    ]


def held_out_of(participants: Sequence[str], folds: int, seed: int) -> list[set[str]]:
    order = np.random.default_rng(seed).permutation(participants).tolist()
    return [set(order[number :: folds if folds > 1 else 5]) for number in range(folds)]


def split(
    samples: Samples, held_out: Collection[str], number: int | None, seed: int, *, private: bool = False
) -> Fold:
    """A fifth of the others who have labels validate, and at least five if that leaves as many to train."""
    others = [name for name in _eligible(samples, private) if name not in held_out]
    count = max(round(len(others) / 5), min(MIN_PARTICIPANTS, len(others) // 2))
    validating = np.random.default_rng([seed, 0 if number is None else number + 1]).permutation(others)[
        :count
    ]
    roles: dict[str, Role] = dict.fromkeys(samples.participants, "training")
    roles.update(dict.fromkeys(validating.tolist(), "validation"))
    roles.update(dict.fromkeys(held_out, "held_out"))
    return Fold.of(number, roles, samples, private=private)


def _eligible(samples: Samples, private: bool) -> Collection[str]:
    return samples.participants if private else labelled_participants(samples)


def labelled_participants(samples: Samples) -> list[str]:
    return [samples.participants[owner] for owner in np.unique(samples.owner[samples.y >= 0])]
