"""Any table of sensor readings, with a time in each row or at a fixed rate."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wearfair.data.recordings.clock import Clock, Micros, read_clock
from wearfair.data.recordings.job import File, Preparation, is_table
from wearfair.data.recordings.labels import Recording
from wearfair.data.recordings.recipe import SECOND
from wearfair.data.recordings.timeline import Timeline
from wearfair.data.recordings.windows import Features, Floats, Windows, cut, everything, spans
from wearfair.data.tables import Table
from wearfair.errors import UserError


def read_sensors(job: Preparation) -> pl.DataFrame:
    length, step = spans(job.recipe, "30s")
    timeline = Timeline(job)
    layouts: dict[frozenset[str], Path] = {}
    for file in job.files(is_table, "tables"):
        table, time_column = job.read(file)
        channels = [name for name, dtype in table.frame.schema.items() if dtype == pl.Float64]
        if not channels:
            raise UserError(f"{file.path} has no column of readings. Leave it out with --pattern.")
        if 10 < table.frame.height < 2 * table.frame["participant"].n_unique():
            raise UserError(
                f"Nearly every row of {file.path} would be another person. If its id column only numbers the "
                "rows, leave it out with --drop."
            )
        clock = _clock(table, time_column, job)
        layouts.setdefault(frozenset(channels), file.path)
        if len(layouts) > 1 and "sensor" not in file.fields and not (clock and clock.dated):
            raise UserError(
                f"{file.path} and {next(iter(layouts.values()))} have different columns. If they were "
                "recorded side by side, mark what tells them apart with {sensor} in --pattern."
            )
        people = (
            table.frame.select("participant").with_row_index().group_by("participant", maintain_order=True)
        )
        for who, index in zip(*people.agg("index"), strict=True):
            rows, times = _in_order(table, index.to_numpy(), clock, time_column, job)
            _refuse_sparse(times, length, file)
            windows = cut(times, length, step, table.name)
            prefix = f"{file.fields['sensor']}_" if "sensor" in file.fields else ""
            features: Features = {}
            for name, values in _signals(table.frame, channels, rows):
                features |= windows.measure(prefix + name, times, values, everything)
            label = (
                _common(table.frame["label"].gather(rows), times, windows) if "label" in table.frame else None
            )
            dated, zoned = (clock.dated, clock.zoned) if clock else (False, False)
            recording = Recording(who, table.name, int(times[0]), dated, zoned)
            session = "".join(str(file.path).rsplit(file.fields.get("sensor", "\0"), 1))
            timeline.add(recording, windows, features, label, session)
    return timeline.samples()


def _clock(table: Table, time_column: str, job: Preparation) -> Clock | None:
    if job.recipe.rate:
        if "time" in table.frame:
            job.notes.append(f"Timed the rows by --rate, not by column {time_column!r}.")
        return None
    if "time" not in table.frame:
        raise UserError(
            f"{table.name} has no column of times. Name it with --time-column, or give the readings a second "
            "with --rate. If its rows are samples already, give --kind table."
        )
    return read_clock(table, time_column, job.recipe)


def _in_order(
    table: Table, rows: NDArray[np.uint32], clock: Clock | None, time_column: str, job: Preparation
) -> tuple[NDArray[np.uint32], Micros]:
    """One participant's rows by time, and those times."""
    if clock is None:
        return rows, np.rint(np.arange(len(rows)) * (SECOND / (job.recipe.rate or 1))).astype(np.int64)
    times = clock.times[rows]
    steps = np.diff(times)
    if (steps >= 0).all():
        return rows, times
    if (steps <= 0).all():
        return rows[::-1], times[::-1]
    first_back = rows[1:][steps < 0][0]
    rows = rows[np.argsort(times, kind="stable")]
    if (np.diff(clock.times[rows]) == 0).any():
        fresh = table.frame[rows].to_struct().is_first_distinct().to_numpy()
        if not fresh.all():
            job.notes.append(f"Left out {(~fresh).sum():,} rows of {table.name} that repeat earlier ones.")
        rows = rows[fresh]
        if not clock.dated and (np.diff(clock.times[rows]) == 0).any():
            problem = "time starts again here. Put each recording in a file of its own, or give --rate"
            raise table.error(first_back, time_column, problem)
    return rows, clock.times[rows]


def _refuse_sparse(times: Micros, length: int, file: File) -> None:
    steps = np.diff(times[:1000])
    if len(steps) > 10 and (usual := np.median(steps)) > length:
        raise UserError(
            f"{file.path} has a reading every {usual / SECOND:g} s, which is longer than a window. "
            "Give a longer --window, such as 6h or 1d."
        )


def _signals(
    frame: pl.DataFrame, channels: Sequence[str], rows: NDArray[np.uint32]
) -> Iterator[tuple[str, Floats]]:
    """Each channel, and the magnitude of each three that are named as the x, y and z of one thing."""
    axes: dict[str, dict[str, str]] = {}
    for name in channels:
        yield name, frame[name].gather(rows).to_numpy()
        if match := re.fullmatch(r"(.*?)([xyz])(\s*[(\[].*)?", name, re.IGNORECASE):
            axes.setdefault(match[1], {})[match[2].lower()] = name
    for stem, names in axes.items():
        if len(names) == 3 and f"{stem}magnitude" not in channels:
            yield (
                f"{stem}magnitude",
                np.sqrt(sum(frame[n].gather(rows).to_numpy() ** 2 for n in names.values())),
            )


def _common(labels: pl.Series, times: Micros, windows: Windows) -> pl.Series:
    """The label of each window all of whose readings have the same one."""
    runs = labels.rle_id().to_numpy()
    first, last = np.searchsorted(times, windows.starts), np.searchsorted(times, windows.ends) - 1
    return labels.gather(first).set(pl.Series(runs[first] != runs[last]), None)
