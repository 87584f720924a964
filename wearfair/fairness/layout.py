"""What the server and the participants agree on before counting: it fixes the shape of every sum."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from wearfair.fairness.scores import Floats
from wearfair.roles import MIN_PARTICIPANTS

Kind = Literal["everyone", "attribute", "context", "cluster", "crossed", "history", "labels"]
Control = Literal["last_label", "commonest_label", "personal_offset", "position"]
LABEL_CONTROLS: tuple[Control, ...] = ("last_label", "commonest_label", "personal_offset")
CONTROLS: tuple[Control, ...] = (*LABEL_CONTROLS, "position")
Compared = Literal["model", "baseline", "pretrained"] | Control


@dataclass(frozen=True)
class Grouping:
    """One way to divide rows. Each level is a subgroup."""

    name: str
    levels: tuple[str, ...]
    kind: Kind = "attribute"
    by_row: bool = False
    """Whether the level can change within a person."""
    crosses_clusters: bool = False
    absorbed: tuple[str, int] | None = None
    """A level too small to show, and its people. Their rows are counted with another level's."""

    @property
    def in_bhe(self) -> bool:
        return self.kind in ("attribute", "context", "cluster")


EVERYONE = Grouping("everyone", ("everyone",), "everyone")


@dataclass(frozen=True)
class Layout:
    """Subgroup 0 is everyone. The levels of each grouping follow in order."""

    classes: tuple[str, ...]
    groupings: tuple[Grouping, ...] = ()
    models: tuple[Compared, ...] = ("model", "baseline")
    """The audited model, then those that it is compared with."""
    probabilities: bool = False
    """Whether calibration is counted."""
    conformal: bool = False
    """Whether prediction sets are counted."""
    most_rows: float | None = None
    """If set, a participant with more rows is weighted down to this many, which bounds their counts."""

    @property
    def subgroups(self) -> int:
        return 1 + sum(len(grouping.levels) for grouping in self.groupings)

    @property
    def spans(self) -> list[tuple[Grouping, range]]:
        """Each grouping with the numbers of its subgroups."""
        starts = accumulate((len(grouping.levels) for grouping in self.groupings), initial=1)
        return [(g, range(at, at + len(g.levels))) for g, at in zip(self.groupings, starts, strict=False)]

    @property
    def picked(self) -> NDArray[np.bool_]:
        """[subgroup]: whether the audited model chose which rows are in it."""
        each = [(g.kind == "cluster" or g.crosses_clusters) for g in self.groupings for _ in g.levels]
        return np.array([False, *each])

    def scopes(self, participants: Floats) -> Floats:
        """`[scope, subgroup]`: the subgroups of fair size, overall and then for each grouping in BHE."""
        spans = [span for grouping, span in self.spans if grouping.in_bhe]
        scopes = np.zeros((1 + len(spans), self.subgroups))
        for scope, span in enumerate(spans, start=1):
            scopes[0, span] = scopes[scope, span] = participants[span].round() >= MIN_PARTICIPANTS
        return scopes
