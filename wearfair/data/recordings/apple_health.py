"""Apple Health's export, streamed from its XML into a row for each day."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import polars as pl

from wearfair.data import limits
from wearfair.data.archives import first_bytes, open_bytes, size_of
from wearfair.data.memory import refuse_unless_it_fits
from wearfair.data.recordings.accounts import by_day, person
from wearfair.data.recordings.wear import LEAST_HOURS
from wearfair.data.tables import Table
from wearfair.data.times import without_zone
from wearfair.data.values import refuse_first
from wearfair.errors import UserError

_BLOCK = 1 << 23
_PULSE, _LENGTH = {"count/min": 1.0}, {"km": 1, "m": 0.001, "mi": 1.609344}


@dataclass(frozen=True)
class _Measure:
    name: str
    units: Mapping[str, float]  # what each is multiplied by
    adds_up: bool = False  # over a day, or else is averaged


_MEASURES = {
    "StepCount": _Measure("steps", {"count": 1}, adds_up=True),
    "DistanceWalkingRunning": _Measure("distance_km", _LENGTH, adds_up=True),
    "FlightsClimbed": _Measure("floors", {"count": 1}, adds_up=True),
    "AppleExerciseTime": _Measure("exercise_minutes", {"min": 1}, adds_up=True),
    "AppleStandTime": _Measure("stand_minutes", {"min": 1}, adds_up=True),
    "ActiveEnergyBurned": _Measure("active_calories", {"kcal": 1, "Cal": 1, "kJ": 1 / 4.184}, adds_up=True),
    "HeartRate": _Measure("heart_rate_mean", _PULSE),
    "RestingHeartRate": _Measure("resting_heart_rate", _PULSE),
    "WalkingHeartRateAverage": _Measure("walking_heart_rate", _PULSE),
    "HeartRateVariabilitySDNN": _Measure("hrv_sdnn_ms", {"ms": 1}),
    "RespiratoryRate": _Measure("respiratory_rate", _PULSE),
    "OxygenSaturation": _Measure("spo2", {"%": 100}),  # written as a fraction
    "SleepAnalysis": _Measure("sleep", {"": 1}),
}
_SLEEP = {"sleep_minutes": "Asleep", "deep_sleep_minutes": "AsleepDeep", "rem_sleep_minutes": "AsleepREM"}
_SLEEP_VALUES = pl.Enum(
    ["InBed", "Awake", "Asleep", "AsleepUnspecified", "AsleepCore", "AsleepDeep", "AsleepREM"]
)
_TOTALS = [measure.name for measure in _MEASURES.values() if measure.adds_up]
_BY_PHONE_TOO = ("steps", "distance_km", "floors")
_NAMES = pl.Enum([measure.name for measure in _MEASURES.values()])
_FEATURES = (
    *(measure.name for measure in _MEASURES.values() if measure.name != "sleep"),
    *("heart_rate_sd", "heart_rate_min", "heart_rate_max", *_SLEEP),
)


def is_apple_health(path: Path) -> bool:
    """By its content, since the file's name follows the phone's language."""
    return path.suffix.lower() == ".xml" and bool(
        re.search(rb"(DOCTYPE\s+|<)HealthData", first_bytes(path, 4096))
    )


def read_apple_health(path: Path, zone: str | None, notes: list[str]) -> pl.DataFrame:
    """`date`, the features, and the person's sex and age. The export's own day isn't over yet."""
    about: dict[str, str] = {}
    spans, averages, pulses, count = [], [], [], 0
    for tags in _tags(path):
        for tag in tags.filter(tags.str.contains(r"^(Me|ExportDate)\s")):
            about |= dict(re.findall(r"""(\w+)=["']([^"']*)""", tag))
        tags = tags.filter(tags.str.contains(r"^Record\s"))
        records = _records(tags, path, count, zone)
        count += len(tags)
        # Only what can overlap is kept record by record.
        overlaps = pl.col("name").is_in(["sleep", *_TOTALS])
        spans.append(records.filter(overlaps))
        averages.append(_sums(records.filter(~overlaps)))
        pulses.append(
            records.filter(name="heart_rate_mean")
            .select("source", pl.col("local").dt.truncate("1h"))
            .unique()
        )
        refuse_unless_it_fits(path, 100 * sum(part.height for part in spans))
    records = pl.concat(spans, rechunk=False)
    nights = [_nights(records.filter(name="sleep"), name, stage) for name, stage in _SLEEP.items()]
    totals = [_totals(records.filter(name=name), name) for name in _TOTALS]
    days = by_day([*nights, *totals, *_means(pl.concat(averages))], _FEATURES)
    if days.is_empty():
        raise UserError(f"{path} has no records of steps, heart rate or sleep.")
    if exported := re.match(r"\d{4}-\d\d-\d\d", about.get("value", "")):
        days = days.filter(pl.col("date") < date.fromisoformat(exported[0]))
    days = _worn(days, records, pl.concat(pulses), notes)
    sex = about.get("HKCharacteristicTypeIdentifierBiologicalSex", "").removeprefix("HKBiologicalSex")
    return person(days, sex, about.get("HKCharacteristicTypeIdentifierDateOfBirth"))


def _tags(path: Path) -> Iterator[pl.Series]:
    """The text after each `<`. XML parsers refuse iOS 16's invalid DTD and repeated attributes."""
    limits.refuse_past(path, size_of(path), limits.MAX_STREAMED_BYTES, "bytes of XML")
    with open_bytes(path) as file:
        rest = b""
        while block := file.read(_BLOCK):
            whole, _, rest = (rest + block).rpartition(b"<")
            limits.refuse_past(path, len(rest), _BLOCK, "bytes in one element")
            yield pl.Series([whole.decode(errors="replace")]).str.split("<")[0]
    if not rest.startswith(b"/HealthData"):
        raise UserError(f"{path} is cut short: it doesn't end with </HealthData>. Export or copy it again.")


def _records(tags: pl.Series, path: Path, before: int, zone: str | None) -> pl.DataFrame:
    """The records that we use, in few bytes each."""

    def attribute(name: str) -> pl.Series:
        return tags.str.extract(rf"""\s{name}=["']([^"']*)""").rename(name)

    kinds = attribute("type").str.replace(r"^HK(Quantity|Category)TypeIdentifier", "")
    used = kinds.is_in(list(_MEASURES)).fill_null(False)
    tags, kinds = tags.filter(used), kinds.filter(used)
    cells = pl.DataFrame(
        [attribute(name) for name in ("startDate", "endDate", "value", "unit", "sourceName")]
    )
    place = f"{path}, among its records"
    table = Table(place, cells, (), before + 1 + used.arg_true().to_numpy().astype(int), ((0, place),))
    sleep = kinds == "SleepAnalysis"
    factors = {f"{kind} {unit}": float(by) for kind, m in _MEASURES.items() for unit, by in m.units.items()}
    units = (kinds + " " + cells["unit"].fill_null("")).rename("unit")
    factor = units.replace_strict(factors, default=None, return_dtype=pl.Float64)
    with table.located():
        refuse_first(factor.is_null(), units, "is not a unit that wearfair knows for this measure")

    def times(text: pl.Series) -> pl.Series:
        moments = table.with_frame(text.to_frame()).times(text.name)
        if len(moments) and not moments.dtype.is_temporal():
            raise table.error(0, text.name, "it is not a date")
        return table.with_frame(moments.to_frame()).filled(text.name).cast(pl.Int64)

    start, end = times(cells["startDate"]), times(cells["endDate"])
    local = times(without_zone(cells["startDate"])).cast(pl.Datetime("us"))
    if zone:
        local = start.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone).dt.replace_time_zone(None)
    stage = cells["value"].str.strip_prefix("HKCategoryValueSleepAnalysis").cast(_SLEEP_VALUES, strict=False)
    return pl.DataFrame(
        {
            "name": kinds.replace_strict({k: m.name for k, m in _MEASURES.items()}, return_dtype=_NAMES),
            "source": cells["sourceName"].hash(),
            "local": local,
            "start": start,
            "end": end,
            "stage": stage,
            "value": table.with_frame(cells["value"].set(sleep, None).to_frame()).numbers("value") * factor,
        }
    )


def _sums(records: pl.DataFrame) -> pl.DataFrame:
    value = pl.col("value")
    return records.group_by("name", date=pl.col("local").dt.date()).agg(
        count=value.count(), total=value.sum(), squares=(value**2).sum(), min=value.min(), max=value.max()
    )


def _means(sums: pl.DataFrame) -> Iterator[pl.DataFrame]:
    count, total, squares = pl.sum("count"), pl.sum("total"), pl.sum("squares")
    spread = {
        "heart_rate_sd": ((squares - total**2 / count).clip(0) / (count - 1)).sqrt(),
        "heart_rate_min": pl.min("min"),
        "heart_rate_max": pl.max("max"),
    }
    for (name,), own in sums.partition_by("name", as_dict=True).items():
        more = spread if name == "heart_rate_mean" else {}
        yield own.group_by("date").agg((total / count).alias(name), **more).fill_nan(None)


def _totals(records: pl.DataFrame, name: str) -> pl.DataFrame:
    """A watch and a phone count the same steps, so each hour has the larger of their counts."""
    fresh = records.select("source", "start", "end", "value").hash_rows().is_first_distinct()
    hours = records.filter(fresh).group_by("source", pl.col("local").dt.truncate("1h")).agg(pl.sum("value"))
    largest = hours.group_by("local").agg(pl.max("value"))
    return largest.group_by(date=pl.col("local").dt.date()).agg(pl.sum("value").alias(name))


def _worn(days: pl.DataFrame, records: pl.DataFrame, pulses: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A watch is whatever measured both pulse and movement that day, and its pulses show when it was worn.

    A phone gives no such sign, so a day on which it counted steps keeps what a phone measures.
    """
    day, keys = pl.col("local").dt.date().alias("date"), ["source", "date"]
    movers = records.lazy().filter(pl.col("name") != "sleep").select("source", "name", day).unique().collect()
    pulses = pulses.with_columns(day)
    hours = pulses.join(movers, keys, "semi").group_by("date").agg(pl.col("local").n_unique())
    short = pl.col("date").is_in(hours.filter(pl.col("local") < LEAST_HOURS)["date"].implode())
    carried = pl.col("date").is_in(movers.filter(name="steps").join(pulses, keys, "anti")["date"].implode())
    if days.select(short.any()).item():
        notes.append(
            f"Movement is missing on days with a pulse in under {LEAST_HOURS} hours, "
            "but for the steps, distance and floors of a day on which a phone counted steps."
        )
    return days.with_columns(
        pl.when(~short | (carried & (name in _BY_PHONE_TOO))).then(name).alias(name) for name in _TOTALS
    )


def _nights(records: pl.DataFrame, name: str, stage: str) -> pl.DataFrame:
    """Minutes that any source calls that stage. Sleep that starts after 18:00 counts for the next day."""
    spells = records.filter(pl.col("stage").cast(pl.String).str.starts_with(stage)).sort("start")
    start = pl.max_horizontal("start", pl.col("end").cum_max().shift())
    minutes = spells.select(
        date=(pl.col("local") + pl.duration(hours=6)).dt.date(), value=(pl.col("end") - start).clip(0) / 60e6
    )
    return minutes.group_by("date").agg(pl.col("value").sum().alias(name))
