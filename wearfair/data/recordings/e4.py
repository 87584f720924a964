"""Empatica E4 folders: skin conductance, heart beats, temperature and motion."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from wearfair.data.archives import size_of
from wearfair.data.recordings.clock import Clock, Micros, read_clock
from wearfair.data.recordings.files import is_table, siblings, stem, unzipped
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.labels import Recording, classify
from wearfair.data.recordings.raw import RawWindows
from wearfair.data.recordings.recipe import SECOND
from wearfair.data.recordings.timeline import Timeline
from wearfair.data.recordings.windows import Features, Floats, Windows, cut, everything, level, spans
from wearfair.data.tables import Table, open_sheet, read_table
from wearfair.errors import UserError

_COUNTS_PER_G = 64
_TONIC_HZ, _NOISE_HZ = 0.05, 1.0  # skin conductance responses lie between these
_LEAST_RESPONSE = 0.01  # microsiemens
_LEAST_BEATS = 3
_SETTLING = 2  # seconds that skin conductance takes to climb from the 0 with which a session opens
_RAW_CHANNELS = ("eda", "temp", "hr", "bvp", "acc_x", "acc_y", "acc_z")
_RAW_RATE = 32  # the accelerometer's
_SENSOR = re.compile(r"(?<![^\W_])(EDA|BVP|ACC|IBI|HR|TEMP|TAGS)(?![^\W_])")


@dataclass(frozen=True)
class _Signal:
    times: Micros
    values: Floats  # [columns, samples]
    rate: float
    zoned: bool


def sensor_of(path: Path) -> str | None:
    """`EDA` for `EDA.csv`, `eda_S02.csv` and `S02 EDA.csv`."""
    match = _SENSOR.search(stem(path).upper())
    return match[1] if match and is_table(path) else None


def is_e4_signal(path: Path) -> bool:
    """An E4's file has one column of EDA and no header, unlike a table that is merely named EDA.csv."""
    with open_sheet(path, ()) as sheet:
        return not sheet.has_header and len("".join(sheet.header[1:]).strip()) == 0


def _beside(eda: Path) -> dict[str, Path]:
    """For each sensor, the file named like this EDA file, or else the only one in the folder."""
    paths, found = siblings(eda), {}
    for sensor in set(filter(None, map(sensor_of, paths))):
        own = [path for path in paths if sensor_of(path) == sensor]
        alike = [path for path in own if _SENSOR.sub("EDA", stem(path).upper()) == stem(eda).upper()]
        if alike or (len(own) == 1 and sum(sensor_of(path) == "EDA" for path in paths) == 1):
            found[sensor] = (alike or own)[0]
    return found


def read_e4(job: Preparation) -> pl.DataFrame:
    length, step = spans(job.recipe, "30s")
    timeline, raw = Timeline(job), RawWindows(job)
    steps = raw.expect(_RAW_CHANNELS, length, _RAW_RATE) if job.recipe.raw else 0
    for file in job.files(lambda path: sensor_of(path) == "EDA", "E4 folder (one with an EDA.csv)"):
        folder = file.path.parent
        paths = _beside(file.path)
        eda = _with_contact(_signal(file.path, 1, job))
        signals = {"EDA": eda}
        for name, width in (("TEMP", 1), ("HR", 1), ("BVP", 1), ("ACC", 3), ("IBI", 2)):
            signals[name] = _signal(paths.get(name), width, job)
            if not len(signals[name].times):
                job.notes.append(f"{folder} has no readings of {name}, so those features are empty.")
            if len(signals[name].times) and signals[name].zoned != eda.zoned:
                raise UserError(f"{paths[name]} and {file.path} don't write their start time the same way.")
        windows = cut(eda.times, length, step, str(folder))
        named = _SENSOR.sub("", stem(file.path).upper()).strip("-_ ")
        who = job.people.of_file(file, name=named or unzipped(folder.resolve().name))
        origin = int(eda.times[0]) if len(eda.times) else 0
        recording = Recording(who, str(folder), origin, True, eda.zoned, _tags(paths.get("TAGS"), job))
        label = None
        if "label" in file.fields:
            label = classify(Table.of(str(folder), label=file.fields["label"]), "label", job.recipe)
            label = label.new_from_index(0, len(windows.starts))
        features = _raw(signals, windows, raw, steps) if steps else _features(signals, windows)
        timeline.add(recording, windows, features, label, str(folder))
    return timeline.samples()


def _read(path: Path | None, width: int, job: Preparation) -> Table | None:
    if path is None or size_of(path) < 8:
        return None
    table = read_table(path, width=width)
    job.notes += table.notes
    return table


def _clock(table: Table, job: Preparation) -> Clock:
    clock = read_clock(table.with_frame(table.frame.select(time="1")), "1", job.recipe)
    if not clock.dated:
        raise table.error(
            0, "1", f"{table.frame[0, 0]!r} is neither a date nor Unix seconds, as an E4 writes"
        )
    return clock


def _tags(path: Path | None, job: Preparation) -> Micros | None:
    table = _read(path, 1, job)
    if table is None:
        return None
    tags = _clock(table, job).times
    if (backwards := np.diff(tags) < 0).any():  # then no one can say which press is the third
        row = table.rows[backwards.argmax() + 1]
        job.notes.append(f"No label uses the tags of {path}: row {row} is earlier than the one above it.")
        return None
    return tags


def _with_contact(eda: _Signal) -> _Signal:
    """A conductance of 0 is no contact with the skin."""
    values = np.where(eda.values > 0, eda.values, np.nan)
    if eda.values.size and eda.values[0, 0] == 0:
        values[:, : round(_SETTLING * eda.rate)] = np.nan
    return replace(eda, values=values)


def _signal(path: Path | None, width: int, job: Preparation) -> _Signal:
    """The first row holds the start. The second holds the rate, but in IBI.csv each beat has a time."""
    table = _read(path, width, job)
    if table is None or table.frame.height < 3:
        return _Signal(np.arange(0), np.zeros((width, 0)), 4, False)
    start, body = _clock(table.slice(0, 1), job), table.slice(1)
    values = np.stack([body.numbers(name).to_numpy() for name in body.frame.columns])
    if width == 2:
        seconds, rate = values[0], 0.0
        if (wrong := ~(np.diff(seconds, prepend=-1) > 0) | (seconds > 1e8)).any():
            raise body.error(int(wrong.argmax()), "1", "a beat's time must be later than the one before")
    else:
        rate, values = values[0, 0], values[:, 1:]
        if not 0.5 <= rate <= 1000:
            raise body.error(0, "1", f"{rate:g} is not a sampling rate, which an E4 puts in this row")
        seconds = np.arange(values.shape[1]) / rate
    return _Signal(start.times[0] + np.rint(seconds * SECOND).astype(np.int64), values, rate, start.zoned)


def _raw(signals: dict[str, _Signal], windows: Windows, raw: RawWindows, steps: int) -> Features:
    """Beats are events and no signal, so IBI.csv has no channel."""
    channels = [(signals[name].times, signals[name].values[0]) for name in ("EDA", "TEMP", "HR", "BVP")]
    channels += [(signals["ACC"].times, counts / _COUNTS_PER_G) for counts in signals["ACC"].values]
    features: Features = {}
    for name, (times, values) in zip(_RAW_CHANNELS, channels, strict=True):
        features |= raw.features(name, windows, times, values, steps)
    return features


def _features(signals: dict[str, _Signal], windows: Windows) -> Features:
    eda, bvp, acc, ibi = signals["EDA"], signals["BVP"], signals["ACC"], signals["IBI"]
    features: Features = {}
    for name in ("EDA", "TEMP", "HR"):
        features |= windows.measure(name.lower(), signals[name].times, signals[name].values[0], level)
    smooth = _low_pass(eda, _NOISE_HZ)
    phasic = windows.measure("eda", eda.times, smooth - _low_pass(eda, _TONIC_HZ), level)
    features["eda_phasic_sd"] = phasic["eda_sd"]
    features |= windows.measure("scr", eda.times, smooth, _responses)
    features["bvp_sd"] = windows.measure("bvp", bvp.times, bvp.values[0], level)["bvp_sd"]
    for axis, counts in zip("xyz", acc.values, strict=True):
        moved = windows.measure(f"acc_{axis}", acc.times, counts / _COUNTS_PER_G, level)
        features |= {name: moved[name] for name in (f"acc_{axis}_mean", f"acc_{axis}_sd")}
    magnitude = np.linalg.norm(acc.values, axis=0) / _COUNTS_PER_G
    features |= windows.measure("acc_magnitude", acc.times, magnitude, everything)
    features |= windows.measure("hrv", ibi.times, ibi.values[1], _variability)
    seconds = (windows.ends - windows.starts) / SECOND
    features["hrv_coverage"] = np.nan_to_num(features["hrv_coverage"]) / seconds
    return features


def _low_pass(eda: _Signal, hertz: float) -> Floats:
    """The filter runs forwards only, since the usual zero-phase one would look ahead."""
    from scipy import signal

    values = pl.Series(eda.values[0], nan_to_null=True).forward_fill().backward_fill().to_numpy()
    if not len(values):
        return values
    sections = signal.butter(2, min(hertz, 0.45 * eda.rate), fs=eda.rate, output="sos")
    slow: Floats = signal.sosfilt(sections, values - values[0]) + values[0] + 0 * eda.values[0]
    return slow


def _responses(smooth: Floats, _: Floats) -> Features:
    """Skin conductance responses, each measured from its trough to its peak within the window."""
    rising = np.diff(smooth, prepend=np.inf) > 0
    trough = np.maximum.accumulate(np.where(rising, 0, np.arange(smooth.shape[1])), axis=1)
    rise = (smooth - np.take_along_axis(smooth, trough, axis=1))[:, :-1]
    peak = rising[:, :-1] & ~rising[:, 1:] & (rise >= _LEAST_RESPONSE)
    return {
        "count": peak.sum(axis=1, dtype=float),
        "amplitude_sum": (rise * peak).sum(axis=1),
        "rising": rising.mean(axis=1),
    }


def _variability(intervals: Floats, seconds: Floats) -> Features:
    """Heart-rate variability in seconds. The E4 omits doubtful beats, so a pair across a gap is no pair."""
    adjacent = np.abs(np.diff(seconds) - intervals[:, 1:]) < 0.02
    change, pairs = np.diff(intervals) * adjacent, adjacent.sum(axis=1)
    enough = 1 if intervals.shape[1] >= _LEAST_BEATS else np.nan
    spread = ((intervals - intervals.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
    return {
        "coverage": intervals.sum(axis=1),
        "mean_nn": enough * intervals.mean(axis=1),
        "sdnn": enough * np.sqrt(spread / (intervals.shape[1] - 1)),
        "rmssd": enough * np.sqrt((change**2).sum(axis=1) / pairs),
        "pnn50": enough * (np.abs(change) > 0.05).sum(axis=1) / pairs,
    }
