"""An Apple Health day that the watch mostly missed."""

from datetime import datetime

import pytest
from data.made_up import apple_record

from wearfair.data.prepare import Recipe, prepare
from wearfair.data.recordings import apple_health


def day(number, hours, *, phone=0, pulse="Watch"):
    """The watch counts 100 steps and a minute of exercise in each of its hours, and the phone 300 steps."""
    for hour in range(hours):
        start = datetime(2024, 5, number, 8 + hour)
        yield apple_record("StepCount", start, 100) + apple_record("AppleExerciseTime", start, 1, "min")
        for minute in (5, 10, 15) if pulse else ():
            yield apple_record("HeartRate", start.replace(minute=minute), 70, "count/min", pulse)
    for hour in range(phone):
        yield apple_record("StepCount", datetime(2024, 5, number, 20 + hour), 300, source="iPhone")


def export(*days):
    return f"<HealthData>\n{''.join(record for one in days for record in one)}</HealthData>\n"


@pytest.mark.parametrize("block", [5000, 1 << 23])
def test_a_watch_needs_ten_hours_with_a_pulse(write, monkeypatch, block):
    monkeypatch.setattr(apple_health, "_BLOCK", block)
    prepared = prepare(write("ann.xml", export(day(1, 10), day(2, 9), day(3, 2, phone=3))))
    assert prepared.samples.select("steps", "exercise_minutes", "heart_rate_mean").rows() == [
        (1000, 10, 70),
        (None, None, 70),
        (1100, None, 70),
    ]
    assert any("pulse in under 10 hours" in note for note in prepared.notes)


def test_a_short_day_gives_no_label(write):
    file = write("ann.xml", export(day(1, 10), day(2, 3)))
    labels = prepare(file, Recipe(label="steps", thresholds=1000)).samples["label"]
    assert labels.drop_nulls().to_list() == ["1000_or_more"]


def test_without_a_pulse_from_the_wrist_nothing_shows_a_day_to_be_short(write):
    cuff = [apple_record("HeartRate", datetime(2024, 5, 2, 7), 70, "count/min", "Cuff")]
    prepared = prepare(
        write("ann.xml", export(day(1, 0, phone=1), day(2, 0, phone=2), cuff, day(3, 4, pulse=None)))
    )
    assert prepared.samples["steps"].to_list() == [300, 600, 400]
    assert not any("pulse in under" in note for note in prepared.notes)
