"""The two sums of an audit as arrays of figures with variances."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wearfair.fairness import counts, scores
from wearfair.fairness.counts import Sums
from wearfair.fairness.intervals import Figures, jackknife_variance
from wearfair.fairness.layout import Layout
from wearfair.fairness.scores import Floats, ratio
from wearfair.roles import MIN_PARTICIPANTS

NOISE_DRAWS = 200

_RESTS_ON = {"precision": "predicted", "recall": "positives", "false_alarm": "negatives"}
_DIFFERENCES = ("change", "overconfidence", "calibration_error")


def estimate(layout: Layout, pooled: Sums, second: Sums, noise: tuple[float, float]) -> dict[str, Figures]:
    """Those of `counts.figures` by subgroup, `bhe` by scope, `tenth` and `tenth_change` by model,
    and `direction`, the shares of participants who gain and who lose."""
    people = pooled["participants"]
    scopes = counts.bhe_scopes(layout, pooled)
    added = _variance_of_noise(layout, pooled, scopes, noise[0])
    # Those who dropped out between the two sums are taken to be like the rest.
    stretch = np.fmax(ratio(people[0], second["answered"]), 1)
    second, second_noise = (
        {name: total * stretch for name, total in second.items()},
        float(noise[1] * stretch),
    )
    found = {}
    for name, value in counts.figures(layout, pooled).items():
        moments = _cautious(np.moveaxis(second[name], 1, 0), second_noise)
        variance = jackknife_variance(moments, _by_subgroup(people, value)) + added.get(name, 0)
        freedom = _freedom(people, second[_RESTS_ON.get(name, "rows")], value)
        found[name] = Figures(value, variance, freedom, rate=name not in _DIFFERENCES)

    if "calibration_error" in found:
        found["calibration_error"] = replace(found["calibration_error"], lean=_lean(found["overconfidence"]))

    value = scores.benefit_and_equity(found["f1"].value, scopes)
    variance = jackknife_variance(_cautious(second["bhe"], second_noise), people[0]) + added.get("bhe", 0)
    freedom = _pooled_freedom(found["change"], scopes)[..., None]
    found["bhe"] = Figures(value, variance, np.broadcast_to(freedom, value.shape), rate=False)
    if not any(noise):  # which can empty a class that is there
        found["change"] = _by_recall(found["f1"], found["change"], counts.one_class(layout, pooled))
    if "direction" in second:
        share = np.clip(ratio(second["direction"], people[0]), 0, 1)
        # A share of 0 or 1 would have no variance, so it is drawn in as in Agresti and Coull's interval.
        drawn_in = (share * people[0] + 2) / (people[0] + 4)
        variance = ratio(drawn_in * (1 - drawn_in), people[0]) + ratio(second_noise, people[0]) ** 2
        freedom = np.full(2, people[0] - 1 if round(people[0]) >= MIN_PARTICIPANTS else np.nan)
        found["direction"] = Figures(share, variance, freedom, rate=False)
    return found | _worst_tenth(pooled, second, second_noise)


def _by_recall(f1: Figures, change: Figures, one_class: NDArray[np.bool_]) -> Figures:
    """`change`, but in recall for subgroups of one class.

    There recall is F1 / (2 − F1), so the delta method gives the paired variance without another sum.
    """
    recall, slope = f1.value / (2 - f1.value), 2 / (2 - f1.value) ** 2
    ours, theirs = slope[:, :1], slope[:, 1:]
    variance = ours * theirs * change.variance + (ours - theirs) * (
        ours * f1.variance[:, :1] - theirs * f1.variance[:, 1:]
    )
    return replace(
        change,
        value=np.where(one_class[:, None], recall[:, :1] - recall[:, 1:], change.value),
        variance=np.where(one_class[:, None], np.maximum(variance, 0), change.variance),
    )


def _by_subgroup(values: Floats, like: Floats) -> Floats:
    """Spread `[subgroup, ...]` over the axes that `like` has between the two."""
    shape = (len(values), *[1] * (like.ndim - values.ndim), *values.shape[1:])
    return np.broadcast_to(values.reshape(shape), like.shape)


def _freedom(people: Floats, squared_shares: Floats, like: Floats) -> Floats:
    """(Σm)²/Σm² − 1, with m a participant's rows. NaN where there are too few people for an interval."""
    people = _by_subgroup(people, like)
    freedom = np.fmin(ratio(people**2, _by_subgroup(squared_shares, like)), people) - 1
    return np.where((people.round() >= MIN_PARTICIPANTS) & (freedom > 0.5), freedom, np.nan)


def _lean(gaps: Figures) -> Floats:
    """Chance leaves a gap of 0.8 standard errors in each bin, which calibration error counts as real."""
    error = np.sqrt(gaps.variance)
    return np.asarray(np.where(np.abs(gaps.value) < 2 * error, 0.8 * error, 0).sum(-1))


def _pooled_freedom(change: Figures, scopes: Floats) -> Floats:
    """Welch and Satterthwaite's degrees of freedom for a mean of subgroups, at most those of everyone."""
    variance = np.nan_to_num(change.variance)
    freedom = ratio((scopes @ variance) ** 2, scopes @ (variance**2 / np.nan_to_num(change.freedom, nan=0.5)))
    return np.asarray(np.fmin(freedom, change.freedom[0]))


def _worst_tenth(pooled: Sums, second: Sums, noise: float) -> dict[str, Figures]:
    """The mean of the k lowest scores is the next lowest, less everyone's summed shortfall from it over k."""
    people = pooled["participants"][0]
    size = counts.tenth(people)
    found = {}
    for name, source, cutoff in [
        ("tenth", "shortfall", pooled["cutoff"]),
        ("tenth_change", "shortfall_change", pooled["cutoff"][:1] - pooled["cutoff"][1:]),
    ]:
        value = np.clip(cutoff - second[source][0] / size, 0 if name == "tenth" else -1, 1)
        variance = (
            jackknife_variance(_cautious(second[source], noise), people) * people**2 + noise**2
        ) / size**2
        known = 1 if round(people) >= size else np.nan
        found[name] = Figures(value * known, variance, np.full_like(value, size - 1), rate=name == "tenth")
    return found


def _cautious(moments: Floats, noise: float) -> Floats:
    """Noise may have lowered a sum of squares, and with it the interval, so take its upper bound."""
    return np.stack([moments[0], np.maximum(moments[1], 0) + 2 * noise])


def _variance_of_noise(layout: Layout, pooled: Sums, scopes: Floats, noise: float) -> Sums:
    """How much each figure varies when noise of the stated size is added to the counts again."""
    if not noise:
        return {}
    random = np.random.default_rng(0)
    drawn = counts.figures(
        layout,
        {
            name: np.maximum(random.normal(total, noise, (NOISE_DRAWS, *total.shape)), 0)
            for name, total in pooled.items()
        },
    )
    exact = counts.figures(layout, pooled)
    for figures in (drawn, exact):
        figures["bhe"] = scores.benefit_and_equity(figures["f1"], scopes)
    # Around the released figure and not the draws' mean, so that the bias of clipping at 0 counts too.
    return {name: (np.nan_to_num(drawn[name] - exact[name], nan=0.5) ** 2).mean(0) for name in exact}
