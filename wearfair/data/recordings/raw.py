"""Each window's own samples, on one even grid. Nothing here looks past a window's end."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from wearfair.data import limits
from wearfair.data.channels import step_name
from wearfair.data.memory import refuse_unless_it_fits
from wearfair.data.recordings.clock import Micros
from wearfair.data.recordings.job import Preparation
from wearfair.data.recordings.recipe import SECOND
from wearfair.data.recordings.windows import BATCH, Features, Floats, Windows
from wearfair.errors import UserError

_ROLES = 4  # the columns beside the features, while a table is being made
_RECENT = 64  # readings that show a channel's pace at a window's end
_SLACK = 0.05  # of a step, by which times may have been rounded


class RawWindows:
    """The grid has the recipe's rate. Without one it takes the first recording's, and the recipe keeps it."""

    def __init__(self, job: Preparation) -> None:
        self._job = job
        self._chosen = job.recipe.rate is None
        self._channels: set[str] = set()

    def expect(self, channels: Iterable[str], length: int, own: float) -> int:
        """The steps in a window, if these channels and the earlier ones fit in a table."""
        job = self._job
        rate = job.recipe.rate or own
        steps = int(length * rate / SECOND + 1e-6)
        self._channels.update(channels)
        if steps < 2:
            raise UserError(
                f"At {rate:g} readings a second, a window of {length / SECOND:g} s has fewer than two steps. "
                "Give a longer --window or a higher --rate."
            )
        if (width := len(self._channels) * steps) > (most := limits.MAX_COLUMNS - _ROLES):
            raise UserError(
                f"--raw would make {width:,} features, from {len(self._channels)} channels of {steps:,} "
                f"steps, past the limit of {most:,}. Give a shorter --window or a lower --rate"
                f"{', or --drop some channels' * (job.recipe.kind == 'sensors')}."
            )
        job.recipe = job.recipe.but(rate=rate) if job.recipe.rate is None else job.recipe
        job.notes.append(f"Each channel has {steps:,} steps in a window, at {rate:g} a second.")
        if self._chosen and abs(own / rate - 1) > 2 * _SLACK:
            job.notes.append(
                f"Some recordings have {own:g} readings a second, and were resampled. --rate sets the grid."
            )
        return steps

    def features(self, name: str, windows: Windows, times: Micros, values: Floats, steps: int) -> Features:
        assert self._job.recipe.rate
        limits.refuse_shape("The samples table", len(windows.starts), len(self._channels) * steps)
        refuse_unless_it_fits("The samples table", 24 * len(windows.starts) * steps)
        known = ~np.isnan(values)
        grid = resample(windows, _spread(times)[known], values[known], SECOND / self._job.recipe.rate, steps)
        return {step_name(name, step): column for step, column in enumerate(np.ascontiguousarray(grid.T))}


def rate_of(times: Micros) -> float:
    """Readings a second, to three digits of the rate or, where that is under one, of the step."""
    early = _spread(times[:5000])
    seconds = float(_pace(early, np.array([len(early) - 1]), len(early))[0][0]) / SECOND
    return float(f"{1 / seconds:.3g}") if seconds < 1 else 1 / float(f"{seconds:.3g}")


def resample(windows: Windows, times: Floats, values: Floats, step: float, steps: int) -> Floats:
    """[windows, steps]. A faster signal is first put on a grid as fine as itself, and low-pass filtered."""
    grid = np.full((len(windows.starts), steps), np.nan)
    first, last = np.searchsorted(times, windows.starts), np.searchsorted(times, windows.ends) - 1
    held = np.flatnonzero(first <= last)
    for part in np.array_split(held, 1 + len(held) * _RECENT // BATCH):
        usual, longest = _pace(times, last[part], _RECENT, alone=step)
        finer = np.maximum(np.ceil(step / usual - 2 * _SLACK), 1).astype(int)
        for factor in np.unique(finer):
            alike = np.flatnonzero(finer == factor)
            for batch in np.array_split(alike, min(len(alike), 1 + len(alike) * steps * factor // BATCH)):
                rows, fine = part[batch], step / factor
                # In step with the window's first reading, so that even readings are kept as they are.
                phase = (times[first[rows]] - windows.starts[rows] + 1) % fine - 1
                at = (windows.starts[rows] + phase)[:, None] + fine * np.arange(steps * factor)
                bounds = first[rows, None], last[rows, None]
                found, gap = _between(times, values, at, *bounds, usual[batch, None], longest[batch, None])
                if factor > 1:
                    from scipy.signal import resample_poly

                    found = resample_poly(found, 1, factor, axis=1, padtype="reflect")
                grid[rows] = np.where(gap[:, ::factor], np.nan, found)
    return grid


def _between(
    times: Floats,
    values: Floats,
    at: Floats,
    first: NDArray[np.intp],
    last: NDArray[np.intp],
    usual: Floats,
    longest: Floats,
) -> tuple[Floats, NDArray[np.bool_]]:
    """Straight lines between the readings from `first` to `last`, and which moments lie in a gap."""
    slack = _SLACK * np.minimum(usual, at[:, 1:2] - at[:, :1])
    following = np.searchsorted(times, at + slack, side="right")
    before, after = np.clip(following - 1, first, last), np.clip(following, first, last)
    since, span = at - times[before], times[after] - times[before]
    share = np.divide(since, span, out=np.zeros_like(since), where=(since > slack) & (span > 0))
    bridged = (span > 0) & (span <= longest)
    # Beside a gap, or at a window's edge, a reading stands for one usual step, or an uneven signal's longest.
    reach = np.where(span > 0, usual, np.maximum(usual, longest / 1.5)) - slack
    return values[before] + share * (values[after] - values[before]), ~bridged & (np.abs(since) >= reach)


def _pace(times: Floats, last: NDArray[np.intp], count: int, alone: float = SECOND) -> tuple[Floats, Floats]:
    """Of the readings up to each `last`: their mean step, and the longest step that is no gap."""
    steps = np.sort(np.diff(times[np.maximum(last[:, None] + np.arange(-count, 1), 0)]))
    real = (steps > 0).sum(axis=1)
    longest = 1.5 * steps[np.arange(len(last)), count - 1 - np.ceil(0.1 * (real - 1)).astype(int)]
    even = (steps > 0) & (steps <= longest[:, None])
    usual = np.where(real > 0, (steps * even).sum(axis=1) / np.maximum(even.sum(axis=1), 1), alone)
    return usual, longest


def _spread(times: Micros) -> Floats:
    """Readings that share a time, as when a clock shows only seconds, are spaced evenly up to the next."""
    starts = np.flatnonzero(np.diff(times, prepend=times[:1] - 1))
    if len(starts) in (1, len(times)):
        return times.astype(np.float64)
    counts, ticks = np.diff(starts, append=len(times)), np.diff(times[starts])
    room = np.minimum(np.append(ticks, ticks[-1]), np.append(ticks[0], ticks))
    return np.asarray(
        times + (np.arange(len(times)) - starts.repeat(counts)) * (room / counts).repeat(counts)
    )
