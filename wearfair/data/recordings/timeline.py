"""Windows from many recordings, labelled and put in one order for each participant."""

from collections.abc import Sequence

import polars as pl

from wearfair.data import limits
from wearfair.data.memory import refuse_unless_it_fits
from wearfair.data.recordings.clock import as_column
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.labels import Recording
from wearfair.data.recordings.windows import Features, Windows
from wearfair.data.tables import stack
from wearfair.data.values import listed
from wearfair.errors import UserError

_KEYS = ["participant", "time"]


class Timeline:
    """Recordings with dates fall where their dates say. Those without follow one another."""

    def __init__(self, job: Preparation) -> None:
        self._job = job
        self._labels = job.timed_labels
        self._parts: list[pl.DataFrame] = []
        self._short: list[str] = []
        self._first: Recording | None = None
        self._offsets: dict[tuple[str, str], int] = {}
        self._elapsed: dict[str, int] = {}
        self._rows = 0

    def add(
        self,
        recording: Recording,
        windows: Windows,
        features: Features,
        label: pl.Series | None,
        session: str,
    ) -> None:
        """Recordings of one `session` were made side by side, and share their clock."""
        if not len(windows.starts):
            self._short.append(recording.name)
            return
        first = self._first = self._first or recording
        if (first.dated, first.zoned) != (recording.dated, recording.zoned):
            raise UserError(
                f"{first.name} and {recording.name} don't keep time alike: only one has dates, or "
                "a time zone. Prepare them apart, or write their times the same way."
            )
        if self._labels:
            label = self._labels.of_windows(recording, windows.starts, windows.ends)
        ends, who = windows.ends, recording.participant
        if not recording.dated:
            shift = self._elapsed[who] - int(windows.starts[0]) if who in self._elapsed else 0
            ends = ends + self._offsets.setdefault((who, session), shift)
            self._elapsed[who] = max(int(ends[-1]), self._elapsed.get(who, int(ends[-1])))
        time = as_column(ends, dated=recording.dated, zoned=recording.zoned)
        columns = {"label": label, "time": time, **features}
        part = pl.DataFrame(columns, schema_overrides={"label": pl.String}, nan_to_null=True)
        part = part.with_columns(participant=pl.lit(who), _recording=pl.lit(recording.name))
        self._parts.append(part)
        self._rows += part.height
        limits.refuse_shape("The samples table", self._rows, part.width)
        refuse_unless_it_fits("The samples table", 16 * self._rows * part.width)

    def samples(self) -> pl.DataFrame:
        if self._short:
            problem = f"Shorter than one window: {listed(dict.fromkeys(self._short), 3)}."
            if not self._parts:
                raise UserError(f"{problem} Record for longer, or give a shorter --window.")
            self._job.notes.append(problem)
        if not self._parts:
            raise UserError(f"{self._job.sources[0]} holds no readings.")
        if self._labels:
            self._labels.finish()
            self._job.label_wait = 0 if self._labels.intervals else self._labels.longest
        advice = (
            "If they are two people's, say who is who with {participant} in --pattern. Only if they are one "
            "person's sensors, tell them apart with {sensor}"
        )
        return self._job.without_empty_rows(merge_rows(self._parts, advice))


def merge_rows(parts: Sequence[pl.DataFrame], advice: str) -> pl.DataFrame:
    """One row for each participant and time, from parts that add to or repeat each other."""
    alike: dict[tuple[str, ...], list[pl.DataFrame]] = {}
    for part in parts:
        alike.setdefault(tuple(part.columns), []).append(part)
    layouts = [stack(same) for same in alike.values()]
    holders: dict[str, list[int]] = {}
    for index, layout in enumerate(layouts):
        for name in layout.drop(*_KEYS, "_recording").columns:
            holders.setdefault(name, []).append(index)
    # Columns are merged with those that come from the same files, so that no table of blanks is ever built.
    together: dict[tuple[int, ...], list[str]] = {}
    for name, indices in holders.items():
        together.setdefault(tuple(indices), []).append(name)
    merged = stack([layout.select(_KEYS) for layout in layouts]).unique().sort(_KEYS)
    for held, names in together.items():
        frame = stack([layouts[index].select(*_KEYS, "_recording", *names) for index in held])
        merged = merged.join(_distinct(frame, advice), on=_KEYS, how="left", maintain_order="left")
    return merged.select(*_KEYS, *holders)


def _distinct(frame: pl.DataFrame, advice: str) -> pl.DataFrame:
    if not frame.select(_KEYS).is_duplicated().any():
        return frame.drop("_recording")
    groups = frame.drop("_recording").group_by(_KEYS)
    ends = (groups.agg(end).sort(_KEYS) for end in (pl.all().min(), pl.all().max()))
    least, most = ends
    for low, high in zip(least, most, strict=True):
        if (differs := low != high).any():
            who, when = least.select(_KEYS).row(differs.arg_true()[0])
            values = frame.filter(participant=who, time=when).select("_recording", low.name).drop_nulls()
            (one, value), (other, second) = values.unique(low.name, keep="first", maintain_order=True).rows()[
                :2
            ]
            raise UserError(
                f"{one} and {other} both give {low.name!r} for {who!r} at {when}, "
                f"as {value} and {second}. {advice}."
            )
    return least
