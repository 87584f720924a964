"""What a run reports as it goes. `events.jsonl`, the terminal and the pages are views of these."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

BASELINE = "fedavg"
"""The strategy whose events are the baseline's."""


class Step(BaseModel):
    strategy: str = ""
    fold: int | None = None
    """Counts from 0. None is the model that is kept."""


class Round(Step):
    event: Literal["round"] = "round"
    stage: str
    round: int
    rounds: int
    """The most that this stage may take."""
    participants: int
    loss: float | None = None


class Decision(Step):
    """A candidate measured on validation participants against the best model so far."""

    event: Literal["decision"] = "decision"
    stage: str
    round: int
    cluster: int | None = None
    candidate: Literal["checkpoint", "average"]
    accepted: bool
    f1_before: float | None
    f1_after: float | None
    pooled_before: float | None
    pooled_after: float | None


class Clusters(Step):
    event: Literal["clusters"] = "clusters"
    of: Literal["rows", "wearers"] = "rows"
    points: list[tuple[float, float]]
    """Each prototype's place on the UMAP plane."""
    rows: list[float]
    """The rows that each prototype stands for."""
    cluster: list[int]
    bic: list[float]
    """For one, two, ... mixture components."""
    profile: list[list[float]]
    """[cluster][feature]: the mean percentile, 0 to 1, of the cluster's rows. The cohort's is about 0.5."""
    residuals: list[dict[str, float]] = []
    """For each cluster of wearers, how much more often each class is their label than the model expects."""


class Figure(BaseModel):
    """On the 0 to 1 scale, with its 95% interval."""

    value: float | None
    low: float | None
    high: float | None


class Fairness(Step):
    """A checkpoint against the baseline, on validation participants. Training never reads it."""

    event: Literal["fairness"] = "fairness"
    stage: str
    round: int
    kept: bool
    """Whether it is the one that its stage went on with."""
    participants: int
    subgroups: int
    """Of five participants or more."""
    worst_group: str | None
    worst_f1: Figure
    baseline_worst_f1: Figure
    """In the subgroup that the baseline serves worst, which may be another."""
    benefit: Figure
    harm_avoidance: Figure
    equity: Figure


class Note(Step):
    event: Literal["note"] = "note"
    text: str


Event = Annotated[Round | Decision | Clusters | Fairness | Note, Field(discriminator="event")]
Listener = Callable[[Event], None]


_parse = TypeAdapter[Event](Event).validate_json


@dataclass(frozen=True)
class EventLog:
    """A listener that appends to an `events.jsonl`. Several processes may share the file."""

    path: Path
    fold: int | None = None

    def __call__(self, event: Event) -> None:
        with self.path.open("ab", buffering=0) as file:
            file.write(as_line(event.model_copy(update={"fold": self.fold})))


def as_line(event: Event) -> bytes:
    return event.model_dump_json().encode() + b"\n"


def read_events(path: Path, skip: int = 0) -> list[Event]:
    """The whole lines, after the first `skip`, of an `events.jsonl` that a run may still be writing."""
    return [_parse(line) for line in path.read_bytes().split(b"\n")[skip:-1]]
