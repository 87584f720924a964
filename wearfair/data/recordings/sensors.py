"""Any table of sensor readings, with a time in each row or at a fixed rate."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.recordings.actigraphy import counts_column, is_actigraphy
from wearfair.data.recordings.clock import Micros
from wearfair.data.recordings.devices import FITABASE_WITHIN_DAYS
from wearfair.data.recordings.files import File, is_table
from wearfair.data.recordings.job import Export, Preparation
from wearfair.data.recordings.labels import Recording
from wearfair.data.recordings.raw import RawWindows, rate_of
from wearfair.data.recordings.recipe import DAY, SECOND
from wearfair.data.recordings.timeline import Timeline
from wearfair.data.recordings.tracks import Indices, by_participant, in_order
from wearfair.data.recordings.wear import STILL, is_movement, stillness, unworn
from wearfair.data.recordings.windows import Features, Floats, Windows, cut, everything, spans
from wearfair.data.values import is_missing, listed
from wearfair.errors import UserError


def read_sensors(job: Preparation) -> pl.DataFrame:
    timeline = Timeline(job)
    layouts: dict[frozenset[str], Path] = {}
    wordy = []
    rate, raw = job.recipe.rate, RawWindows(job) if job.recipe.raw else None
    for file in job.files(is_table, "tables"):
        with job.open(file) as export:
            reason = export.column("not_worn")
            rows = job.read(export, text=reason)
        # The rate of raw windows is their grid's, so rows that have times keep them.
        by_rate = rate and not (raw and ("time" in rows.table.frame or export.banner))
        if by_rate and "time" in rows.table.frame:
            job.notes.append(f"Timed the rows by --rate, not by column {rows.time_column!r}.")
        clock = None if by_rate else job.clock(rows)
        job.check_people(rows, clock.times if clock else None)
        frame = job.features(rows, kept=reason)
        if reason and reason in frame:
            frame = frame.with_columns(pl.when(is_missing(frame[reason])).then(pl.selectors.float()))
        channels = [name for name, dtype in frame.schema.items() if dtype == pl.Float64]
        if not channels and export.device.name:  # its other files may have some
            wordy.append(file.path.name)
            continue
        if not channels:
            raise UserError(f"{file.path} has no column of readings. Leave it out with --pattern.")
        layouts.setdefault(frozenset(channels), file.path)
        if len(layouts) > 1 and "sensor" not in file.fields and not (clock and clock.dated):
            raise UserError(
                f"{file.path} and {next(iter(layouts.values()))} have different columns. If they were "
                "recorded side by side, mark what tells them apart with {sensor} in --pattern."
            )
        length, step = spans(job.recipe, export.device.window)
        for who, index in by_participant(frame):
            if clock:
                index = in_order(rows, index, clock, job)
                times = clock.times[index]
            else:
                times = np.rint(np.arange(len(index)) * (SECOND / (rate or 1))).astype(np.int64)
            if not len(times):
                continue
            _refuse_sparse(times, length, file)
            windows = cut(times, length, step, rows.table.name)
            off = _unworn(export, frame.select(channels), index, times, windows)
            if off.any():
                job.notes.append("Long spells without any movement are missing: the device was not worn.")
            prefix = f"{file.fields['sensor']}_" if "sensor" in file.fields else ""
            features: Features = {}
            steps = 0
            if raw and len(windows.starts):
                steps = raw.expect((prefix + name for name in channels), length, rate_of(times))
            for name, values in _signals(frame, channels, index, magnitudes=not raw):
                worn = np.where(off, np.nan, values) if off.any() else values
                if not raw:
                    features |= windows.measure(prefix + name, times, worn, everything)
                elif steps:
                    features |= raw.features(prefix + name, windows, times, worn, steps)
            label = _common(frame["label"].gather(index), times, windows) if "label" in frame else None
            dated, zoned = (clock.dated, clock.zoned) if clock else (False, False)
            recording = Recording(who, rows.table.name, int(times[0]), dated, zoned)
            session = "".join(str(file.path).rsplit(file.fields.get("sensor", "\0"), 1))
            timeline.add(recording, windows, features, label, session)
    if wordy and not layouts:
        raise UserError(f"{listed(wordy, 3)} has no column of readings that is a feature. See --keep.")
    return timeline.samples()


def _unworn(
    export: Export, channels: pl.DataFrame, index: Indices, times: Micros, windows: Windows
) -> NDArray[np.bool_]:
    """For devices whose stillness is known to mean that, judged at the end of a reading's first window."""
    least, names = STILL, channels.columns
    if export.banner and export.banner.raw:
        values = stillness(times, [channels[name].gather(index).to_numpy() for name in names[:3]])
    elif (export.banner or is_actigraphy(names)) and (counts := counts_column(names)):
        values = channels[counts].gather(index).to_numpy()
    elif export.device is FITABASE_WITHIN_DAYS and is_movement(names[0]):  # a night has no steps either
        least, values = DAY, channels[names[0]].gather(index).to_numpy()
    else:
        return np.zeros(len(times), bool)
    deadlines = np.append(windows.ends, 0)[np.searchsorted(windows.ends, times, side="right")]
    return unworn(times, values, deadlines, least)


def _refuse_sparse(times: Micros, length: int, file: File) -> None:
    steps = np.diff(times[:1000])
    usual = np.median(steps) if len(steps) else 0
    if usual > length and (len(steps) > 10 or usual > DAY / 2):
        raise UserError(
            f"{file.path} has a reading every {usual / SECOND:g} s, which is longer than a window. "
            "Give a longer --window, such as 6h or 1d, or the --kind daily or actigraphy."
        )


def _signals(
    frame: pl.DataFrame, channels: Sequence[str], rows: Indices, *, magnitudes: bool
) -> Iterator[tuple[str, Floats]]:
    """Each channel, and the magnitude of each three that are named as the x, y and z of one thing."""
    axes: dict[str, dict[str, str]] = {}
    for name in channels:
        yield name, frame[name].gather(rows).to_numpy()
        if match := re.fullmatch(r"(.*?)([xyz])(\s*[(\[].*)?", name, re.IGNORECASE):
            axes.setdefault(match[1], {})[match[2].lower()] = name
    for stem, names in axes.items():
        if magnitudes and len(names) == 3 and f"{stem}magnitude" not in channels:
            yield (
                f"{stem}magnitude",
                np.sqrt(sum(frame[n].gather(rows).to_numpy() ** 2 for n in names.values())),
            )


def _common(labels: pl.Series, times: Micros, windows: Windows) -> pl.Series:
    """The label of each window all of whose readings have the same one."""
    runs = labels.rle_id().to_numpy()
    first, last = np.searchsorted(times, windows.starts), np.searchsorted(times, windows.ends) - 1
    return labels.gather(first).set(pl.Series(runs[first] != runs[last]), None)
