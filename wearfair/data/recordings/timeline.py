"""Windows from many recordings, labelled and put in one order for each participant."""

import polars as pl

from wearfair.data import limits
from wearfair.data.recordings.clock import as_column
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.labels import Labels, Recording
from wearfair.data.recordings.windows import Features, Windows
from wearfair.data.values import listed
from wearfair.errors import UserError


class Timeline:
    """Recordings with dates fall where their dates say. Those without follow one another."""

    def __init__(self, job: Preparation) -> None:
        self._job = job
        self._labels = Labels(job.labels, job.recipe, job.notes, job.participant) if job.labels else None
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
        part = pl.DataFrame({"label": label, "time": time, **features}, schema_overrides={"label": pl.String})
        self._parts.append(part.with_columns(participant=pl.lit(who), _recording=pl.lit(recording.name)))
        self._rows += part.height
        limits.refuse_shape("The samples table", self._rows, part.width)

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
        frame = pl.concat(self._parts, how="diagonal", rechunk=False).fill_nan(None)
        advice = "If they are different sensors, tell them apart with {sensor} in --pattern. Else keep one"
        return merge_rows(frame, advice)


def merge_rows(frame: pl.DataFrame, advice: str) -> pl.DataFrame:
    """One row for each participant and time, from recordings that add to or repeat each other."""
    keys = ["participant", "time"]
    if frame.select(keys).is_duplicated().any():
        for name in frame.drop(*keys, "_recording").columns:
            values = frame.select(*keys, "_recording", value=name).drop_nulls("value")
            clashes = values.filter(pl.col("value").n_unique().over(keys) > 1).sort(keys, maintain_order=True)
            if clashes.height:
                who, when, one, value = clashes.row(0)
                *_, other, second = clashes.filter(pl.col("value") != value).row(0)
                raise UserError(
                    f"{one} and {other} both give {name!r} for {who!r} at {when}, "
                    f"as {value} and {second}. {advice}."
                )
        frame = frame.group_by(keys).agg(pl.all().drop_nulls().first())
    return frame.drop("_recording").sort(keys)
