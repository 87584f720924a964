"""Windows over a signal, and what is measured in each. Nothing here looks past a window's end."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wearfair.data import limits
from wearfair.data.recordings.clock import Micros
from wearfair.data.recordings.recipe import SECOND, Recipe, microseconds
from wearfair.errors import UserError

Floats = NDArray[np.float64]
Features = dict[str, Floats]
Measure = Callable[[Floats, Floats], Mapping[str, Floats]]  # values and seconds, both [windows, samples]

MAX_OVERLAP = 100
BATCH = 200_000  # samples measured at a time


@dataclass(frozen=True)
class Windows:
    """Each runs from its start up to, but not including, its end."""

    starts: Micros
    ends: Micros

    def measure(self, name: str, times: Micros, values: Floats, measure: Measure) -> Features:
        """`measure` on each window of one signal, without its missing samples. NaN where there are none."""
        if (missing := np.isnan(values)).any():
            times, values = times[~missing], values[~missing]
        names = measure(np.zeros((0, 2)), np.zeros((0, 2)))
        features = {key: np.full(len(self.starts), np.nan) for key in names}
        for windows, samples in self._batches(times):
            seconds = (times[samples] - self.starts[windows, None]) / SECOND
            with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                for key, found in measure(values[samples], seconds).items():
                    features[key][windows] = found
        return {
            f"{name}_{key}": np.where(np.isfinite(found), found, np.nan) for key, found in features.items()
        }

    def _batches(self, times: Micros) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Windows that hold equally many samples, and those samples' indices as a matrix."""
        first = np.searchsorted(times, self.starts)
        counts = np.searchsorted(times, self.ends) - first
        by_count = np.argsort(counts, kind="stable")
        for alike in np.split(by_count, np.flatnonzero(np.diff(counts[by_count])) + 1):
            if len(alike) and (count := counts[alike[0]]):
                size = max(1, BATCH // count)
                for start in range(0, len(alike), size):
                    windows = alike[start : start + size]
                    yield windows, first[windows, None] + np.arange(count)


def spans(recipe: Recipe, default: str) -> tuple[int, int]:
    """The length of a window, and the step from one to the next."""
    length = microseconds(recipe.window or default)
    step = microseconds(recipe.step) if recipe.step else length
    if length > MAX_OVERLAP * step:
        raise UserError(f"A window may be at most {MAX_OVERLAP} steps long. Give a longer --step.")
    return length, step


def cut(times: Micros, length: int, step: int, name: str) -> Windows:
    """The windows that hold a sample and lie within the recording.

    They start on multiples of `step`, so a recording that grows, or loses its oldest part, keeps its windows.
    """
    if len(times) < 2:
        return Windows(times[:0], times[:0])
    slots = times // step
    slots = slots[np.flatnonzero(np.diff(slots, prepend=slots[0] - 1))]
    reach = -(-length // step)
    fresh = np.minimum(np.diff(slots, prepend=slots[0] - reach), reach)  # windows that first meet each slot
    limits.refuse_past(name, int(fresh.sum()), limits.MAX_WINDOWS, "windows")
    behind = np.repeat(np.cumsum(fresh), fresh) - np.arange(fresh.sum()) - 1
    starts = (np.repeat(slots, fresh) - behind) * step
    # A sample stands for the time up to the next, judged from the steps at that end of the recording.
    opening, closing = _usual_step(times[:200]), _usual_step(times[-200:])
    whole = (starts > times[0] - opening) & (starts + length <= times[-1] + closing + 1)
    starts = starts[whole & (np.searchsorted(times, starts + length) > np.searchsorted(times, starts))]
    return Windows(starts, starts + length)


def _usual_step(times: Micros) -> int:
    steps = np.diff(times)
    return int(np.median(steps[steps > 0])) if steps.any() else 1


def level(values: Floats, seconds: Floats) -> Features:
    """Where a signal is, how much it varies, and its trend in units a second."""
    mean = values.mean(axis=1)
    centred, elapsed = values - mean[:, None], seconds - seconds.mean(axis=1, keepdims=True)
    return {
        "mean": mean,
        "sd": np.sqrt(np.einsum("ws,ws->w", centred, centred) / values.shape[1]),
        "min": values.min(axis=1),
        "max": values.max(axis=1),
        "slope": np.einsum("ws,ws->w", centred, elapsed) / np.einsum("ws,ws->w", elapsed, elapsed),
    }


def rhythm(values: Floats, seconds: Floats) -> Features:
    """A signal's usual range, its roughness, its strongest frequency, and how widely its power is spread."""
    count = values.shape[1]
    ranked, place = np.sort(values, axis=1), np.array([0.1, 0.9]) * (count - 1)
    below, above = ranked[:, np.floor(place).astype(int)], ranked[:, np.ceil(place).astype(int)]
    low, high = (below + (above - below) * (place % 1)).T
    features = {"p10": low, "p90": high, "jerk": np.abs(np.diff(values)).sum(axis=1) / (count - 1)}
    if count < 4:
        return features | dict.fromkeys(("peak_hz", "spectral_entropy"), np.full(len(values), np.nan))
    spectrum = np.fft.rfft(values - values.mean(axis=1, keepdims=True))[:, 1:]
    power = spectrum.real**2 + spectrum.imag**2
    moving = np.where(ranked[:, 0] < ranked[:, -1], 1, np.nan)
    share = power / power.sum(axis=1, keepdims=True)
    duration = (seconds[:, -1] - seconds[:, 0]) * count / (count - 1)
    return features | {
        "peak_hz": moving * (power.argmax(axis=1) + 1) / duration,
        "spectral_entropy": moving * -np.einsum("wf,wf->w", share, np.log(np.maximum(share, 1e-300))),
    }


def everything(values: Floats, seconds: Floats) -> Features:
    return level(values, seconds) | rhythm(values, seconds)
