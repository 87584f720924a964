"""What a run's events say about training: curves, decisions and clusters."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wearfair.events import BASELINE, Clusters, Decision, Event, Note, Round
from wearfair.report.card import RunCard

TRAITS = 4
LEAST_DEPARTURE = 0.03


@dataclass(frozen=True)
class Tally:
    fold: int | None
    clusters: int | None
    decisions: Counter[tuple[str, bool]]
    """By candidate and whether it was accepted."""


@dataclass(frozen=True)
class ClusterProfile:
    number: int
    share: float
    traits: list[tuple[str, float]]
    """The features whose mean percentile is furthest from that of all clusters, and by how much."""


@dataclass(frozen=True)
class Training:
    """The training of one model: the one that is kept or, if it has no events, the first fold's."""

    fold: int | None
    rounds: list[Round]
    decisions: list[Decision]
    clusters: Clusters | None
    profiles: list[ClusterProfile]
    tallies: list[Tally]
    """Of every fold."""
    notes: list[str]


def training(run: RunCard) -> Training | None:
    by_fold: dict[int | None, list[Event]] = defaultdict(list)
    for event in run.events:
        by_fold[event.fold].append(event)
    trained = [fold for fold, events in by_fold.items() if any(isinstance(e, Round) for e in events)]
    if not trained:
        return None
    trained.sort(key=lambda fold: -1 if fold is None else fold)
    events = by_fold[trained[0]]
    clusters = _clusters(events)
    return Training(
        trained[0],
        [event for event in events if isinstance(event, Round)],
        [event for event in events if isinstance(event, Decision)],
        clusters,
        _profiles(clusters, run.features) if clusters else [],
        [_tally(fold, by_fold[fold]) for fold in trained],
        list(dict.fromkeys(_placed(event) for event in run.events if isinstance(event, Note))),
    )


def by_stage(decisions: Sequence[Decision]) -> dict[str, list[Decision]]:
    """Under the title of each chart that has any."""
    stages = {
        "One model for all": [decision for decision in decisions if decision.cluster is None],
        "Adapting to each cluster": [decision for decision in decisions if decision.cluster is not None],
    }
    return {title: made for title, made in stages.items() if made}


def _placed(note: Note) -> str:
    return note.text if note.fold is None else f"Fold {note.fold}: {note.text}"


def _clusters(events: list[Event]) -> Clusters | None:
    return next((event for event in reversed(events) if isinstance(event, Clusters) and event.points), None)


def _tally(fold: int | None, events: list[Event]) -> Tally:
    clusters = _clusters(events)
    decisions = [event for event in events if isinstance(event, Decision)]
    ours = [decision for decision in decisions if decision.strategy != BASELINE] or decisions
    return Tally(
        fold,
        len(set(clusters.cluster)) if clusters else None,
        Counter((d.candidate, d.accepted) for d in ours),
    )


def _profiles(clusters: Clusters, features: Sequence[str]) -> list[ClusterProfile]:
    rows = np.bincount(clusters.cluster, clusters.rows, len(clusters.profile))
    shares = rows / (rows.sum() or 1)
    overall = shares[: len(clusters.profile)] @ np.array(clusters.profile)
    profiles = []
    for number in sorted(set(clusters.cluster)):
        apart = zip(features, clusters.profile[number] - overall, strict=False) if clusters.profile else ()
        traits = sorted(
            (pair for pair in apart if abs(pair[1]) >= LEAST_DEPARTURE), key=lambda pair: -abs(pair[1])
        )
        profiles.append(ClusterProfile(number, shares[number], traits[:TRAITS]))
    return profiles
