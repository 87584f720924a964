"""Activity counts, epoch by epoch, summed up as each day's rest and activity."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from wearfair.data.recordings.clock import Micros, local_times
from wearfair.data.recordings.daily import finish_days
from wearfair.data.recordings.files import File, is_table
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.recipe import DAY, MINUTE, SECOND
from wearfair.data.recordings.timeline import merge_rows
from wearfair.data.recordings.tracks import by_participant, in_order
from wearfair.data.recordings.wear import LEAST_HOURS, unworn
from wearfair.data.recordings.windows import Features, Floats
from wearfair.data.values import words_of
from wearfair.errors import UserError

_COUNTS = ("axis1", "activity(counts?)?", "counts?", "vectormagnitude", "vm", "aktivität", "actividad")
_BESIDE = re.compile(r"axis\d|steps?|lux|(white)?light|hr|inclinometer.*|marker")
_LONGEST_EPOCH = 10 * MINUTE
_SEDENTARY, _MODERATE = 100, 1952  # counts a minute, for an ActiGraph's vertical axis (Freedson et al. 1998)


def counts_column(header: Sequence[str]) -> str | None:
    return next((n for p in _COUNTS for n in header if re.fullmatch(p, "".join(words_of(n)))), None)


def is_actigraphy(channels: Sequence[str]) -> bool:
    """Whether a table's columns of numbers are counts, and little else."""
    rest = [name for name in channels if not counts_column([name])]
    return len(rest) < len(channels) and all(_BESIDE.fullmatch("".join(words_of(name))) for name in rest)


def read_actigraphy(job: Preparation) -> pl.DataFrame:
    parts = [part for file in job.files(is_table, "tables") for part in _minutes(file, job)]
    if not parts:
        raise UserError(f"{job.sources[0]} holds no counts.")
    minutes = merge_rows(parts, "If they are two people's, say so with {participant} in --pattern")
    days = [_days(own) for own in minutes.partition_by("participant", maintain_order=True)]
    frame = pl.concat(days, how="diagonal")
    worn = frame.filter("_worn").drop("_worn")
    if left := frame.height - worn.height:
        job.notes.append(
            f"Left out {left:,} of {frame.height:,} days, with under {LEAST_HOURS} hours of wear."
        )
    if worn.is_empty():
        raise UserError(
            f"{job.sources[0]} has no day with {LEAST_HOURS} hours of wear, recorded up to midnight. "
            "For shorter windows, give --kind sensors and a --window."
        )
    return finish_days(worn.fill_nan(None), job)


def _minutes(file: File, job: Preparation) -> list[pl.DataFrame]:
    """Counts a minute, and steps if there are any, in each minute of the local clock."""
    with job.open(file) as export:
        counts = counts_column(export.header)
        if counts is None or (export.banner and export.banner.raw):
            raise UserError(
                f"{file.path} has no column of counts, such as 'activity' or 'Axis1'. Rename it, or leave "
                "the file out with --pattern. For raw acceleration, give --kind sensors."
            )
        steps = [name for name in export.header if name.lower() == "steps"]
        rows = job.read(export, numbers=lambda name: name in (counts, *steps))
    frame, clock = rows.table.frame, job.clock(rows)
    if not clock.dated or counts not in frame:
        raise UserError(f"{file.path} needs a date with each time, and its column {counts!r} as a feature.")
    job.check_people(rows, clock.times)
    values = {"counts": rows.table.numbers(counts)}
    values |= {name.lower(): rows.table.numbers(name) for name in steps if name in frame}
    local = local_times(rows.table, clock, job.recipe, job.notes)
    parts = []
    for who, index in by_participant(frame):
        if len(index := in_order(rows, index, clock, job)) < 2:
            continue
        epoch = int(np.median(np.diff(clock.times[index])))
        if not SECOND <= epoch <= _LONGEST_EPOCH:
            raise UserError(
                f"{file.path} has a reading every {epoch / SECOND:g} s, but epochs last 1 s to 10 minutes. "
                "Write the times with their seconds, or give --kind sensors."
            )
        spread = max(1, round(epoch / MINUTE))  # a long epoch counts in each of its minutes
        time = (local[index, None] // MINUTE + np.arange(spread)).ravel() * MINUTE
        index = np.repeat(index, spread)
        rates = {name: column.gather(index) * (MINUTE / epoch) for name, column in values.items()}
        labels = {"label": frame["label"].gather(index)} if "label" in frame else {}
        minutes = pl.DataFrame({"time": time, **rates, **labels}).group_by("time")
        part = minutes.agg(pl.selectors.float().mean(), pl.selectors.string().first())
        time_of = pl.col("time").cast(pl.Datetime("us"))
        parts.append(part.with_columns(time_of, participant=pl.lit(who), _recording=pl.lit(str(file.path))))
    return parts


def _days(minutes: pl.DataFrame) -> pl.DataFrame:
    """One person's days. The last is left out until it is over, so that a day's features never change."""
    times: Micros = minutes["time"].to_physical().to_numpy()
    off = unworn(times, minutes["counts"].to_numpy(), (times // DAY + 1) * DAY)
    days, day = np.unique(times // DAY, return_inverse=True)

    def by_minute(name: str) -> Floats:
        grid = np.full((len(days), 1440), np.nan)
        grid[day, times % DAY // MINUTE] = np.where(off, np.nan, minutes[name].to_numpy())
        return grid

    counts = by_minute("counts")
    worn = np.isfinite(counts).sum(axis=1) >= 60 * LEAST_HOURS
    counts[~worn] = np.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        features = _levels(counts) | _rhythm(counts, days)
        if "steps" in minutes:
            features["steps_per_hour"] = 60 * _mean(by_minute("steps"))
    frame = pl.DataFrame({"time": pl.Series(days).cast(pl.Date), **features, "_worn": worn})
    if "label" in minutes:
        label = pl.col("label")
        whole = minutes.group_by(pl.col("time").dt.date()).agg(
            pl.when(label.n_unique() == 1).then(label.first())
        )
        frame = frame.join(whole, on="time", maintain_order="left")
    over = (days + 1) * DAY <= times[-1] + MINUTE
    return frame.filter(over).with_columns(participant=pl.lit(minutes["participant"][0]))


def _mean(values: Floats, least: int = 1) -> Floats:
    """Along the last axis, where at least that many are known."""
    known = np.isfinite(values).sum(axis=-1)
    return np.where(known >= least, np.nansum(values, axis=-1) / known, np.nan)


def _levels(counts: Floats) -> Features:
    """From counts a minute, [days, 1440], with NaN where the device was not worn."""
    mean, known = _mean(counts), 0 * counts
    active = (counts >= _SEDENTARY) + known
    before, after = active[:, :-1], active[:, 1:]
    return {
        "counts_mean": mean,
        "counts_sd": np.sqrt(_mean((counts - mean[:, None]) ** 2)),
        "counts_day_mean": _mean(counts[:, 8 * 60 : 20 * 60], 60),
        "counts_night_mean": _mean(counts[:, : 6 * 60], 60),
        "zero_share": _mean((counts == 0) + known),
        "sedentary_share": 1 - _mean(active),
        "moderate_share": _mean((counts >= _MODERATE) + known),
        "active_to_rest": _mean(np.where(before == 1, 1 - after, np.nan)),
        "rest_to_active": _mean(np.where(before == 0, after, np.nan)),
    }


def _rhythm(counts: Floats, days: Micros) -> Features:
    """The non-parametric measures of Van Someren et al. 1999, from hourly means."""
    hourly = _mean(counts.reshape(-1, 24, 60), 30)
    features = {}
    for name, hours, sign in (("m10", 10, 1), ("l5", 5, -1)):
        round_the_clock = np.concatenate([hourly, hourly[:, : hours - 1]], axis=1)
        means = _mean(sliding_window_view(round_the_clock, hours, axis=1), hours - hours // 5)
        onset = np.nan_to_num(sign * means, nan=-np.inf).argmax(axis=1)
        features[name] = means[np.arange(len(means)), onset]
        # L5's onset runs from -12 to 11, so that 23:00 is beside midnight.
        features[f"{name}_onset"] = ((onset + 12) % 24 - 12 if name == "l5" else onset) + 0 * features[name]
    features["relative_amplitude"] = (features["m10"] - features["l5"]) / (features["m10"] + features["l5"])
    variance = _mean((hourly - _mean(hourly)[:, None]) ** 2)
    features["intradaily_variability"] = _mean(np.diff(hourly) ** 2) / variance
    wanted = days[:, None] - np.arange(7)
    place = np.searchsorted(days, wanted)
    week = np.where((days[place] == wanted)[..., None], hourly[place], np.nan)  # [days, 7, 24]
    week = week - _mean(week.reshape(len(days), -1))[:, None, None]
    usual_day = _mean(week.transpose(0, 2, 1))[:, None] + 0 * week
    explained, total = (_mean(part.reshape(len(days), -1) ** 2) for part in (usual_day, week))
    enough = np.isfinite(week).any(axis=2).sum(axis=1) >= 3
    features["interdaily_stability_7d"] = np.where(enough, explained / total, np.nan)
    return features
