"""A generated cohort, shaped like the Intern Health Study: daily steps, sleep and heart rate, and a mood.

It shows that the machinery works. It says nothing about how well a model will do on people.
"""

import numpy as np
import polars as pl

from wearfair.data.delay import NONE, SECONDS, in_seconds
from wearfair.data.ids import SYNTHETIC_PREFIX
from wearfair.errors import UserError

PARTICIPANTS = 85
MOST_PARTICIPANTS = 100_000

# each kind's leaning to a low mood, and its change for one deviation of strain
_KINDS = np.array([(-0.6, 0.7), (1.3, 0.6), (0.0, 1.6)])

# name: (population mean, deviation between people, between days, change for one deviation of strain)
_FEATURES = {
    "steps": (8500, 2400, 2000, -1100),
    "active_minutes": (42, 16, 14, -6),
    "sleep_minutes": (405, 40, 42, -30),
    "sleep_efficiency": (91, 2.5, 2.2, -1.1),
    "deep_sleep_minutes": (68, 14, 13, -6),
    "bedtime_hour": (23.6, 0.9, 0.8, 0.35),
    "resting_heart_rate": (63, 7, 1.8, 1.4),
    "mean_heart_rate": (78, 7, 3.5, 1.5),
    "heart_rate_variability": (48, 14, 6, -3.5),
}


def in_days(label_delay: str | None) -> str:
    """The cohort's times are numbers of days, and a day's mood is known on the next."""
    if label_delay in (None, NONE):
        return label_delay or "1"
    seconds = in_seconds(str(label_delay))
    return f"{seconds / SECONDS['d']:.15g}" if seconds else str(label_delay)


def synthetic_cohort(
    participants: int = PARTICIPANTS, seed: int = 0, *, kinds: bool = True
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Samples and attributes. Mood follows a hidden daily strain, which the features show around each
    person's own level. The band measures less exactly than the watch, and has no heart-rate variability.

    There are three hidden `kinds` of people, which only their labels tell apart: some seldom report a low
    mood, some often do, and in the rest it goes with strain far more closely."""
    if participants > MOST_PARTICIPANTS:
        raise UserError(f"The synthetic cohort holds at most {MOST_PARTICIPANTS:,} participants.")
    rng = np.random.default_rng(seed)
    days = rng.integers(90, 360, participants)
    owner = np.repeat(np.arange(participants), days)
    day = np.arange(len(owner)) - np.repeat(days.cumsum() - days, days)
    band, nights = rng.random(participants) < 0.4, rng.random(participants) < 0.25

    shocks = rng.normal(size=(len(owner) + 3))
    strain = np.convolve(shocks, [0.75, 0.5, 0.35, 0.25], "valid")
    kind = np.random.default_rng([seed, 1]).integers(len(_KINDS), size=participants)
    leaning, sensitivity = _KINDS[kind[owner]].T if kinds else (0, 1)
    low_mood = (
        leaning
        + sensitivity * strain
        + rng.normal(0, 0.3, participants)[owner]
        + rng.normal(0, 0.55, len(owner))
        > 0.6
    )
    unworn_at_night = rng.random(len(owner)) < rng.uniform(0.02, 0.25, participants)[owner]

    features = {}
    for name, (mean, between_people, between_days, response) in _FEATURES.items():
        # Under strain, people on night shifts walk more and go to bed earlier.
        sign = np.where(nights[owner] & (name in ("steps", "bedtime_hour")), -1, 1)
        level = rng.normal(mean, between_people, participants) + (name == "bedtime_hour") * 6 * nights
        noise = rng.normal(0, between_days, len(owner)) * np.where(band, 1.4, 1)[owner]
        missing = rng.random(len(owner)) < 0.02
        missing |= unworn_at_night & ("sleep" in name or name == "bedtime_hour")
        missing |= band[owner] & (name == "heart_rate_variability")
        values = (level[owner] + sign * response * strain + noise).clip(
            0, 100 if "efficiency" in name else None
        )
        features[name] = np.where(missing, np.nan, values.round(1))

    names = pl.Series(
        [f"{SYNTHETIC_PREFIX}{number + 1:0{len(str(participants))}}" for number in range(participants)]
    )
    label = pl.Series(["good_mood", "low_mood"]).gather(low_mood.astype(int))
    samples = pl.DataFrame({"participant": names.gather(owner), "label": label, "time": day, **features})
    attributes = {
        "participant": names,
        "sex": rng.choice(["female", "male"], participants),
        "age": rng.integers(25, 36, participants),
        "device": np.where(band, "band", "watch"),
        "shift": np.where(nights, "nights", "days"),
    }
    return samples.fill_nan(None), pl.DataFrame(attributes)
