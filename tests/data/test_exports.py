"""Real exports, against pandas, numpy, and cohorts that other code derived from them."""

import csv
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from wearfair.data.attributes import read_attributes
from wearfair.data.prepare import Recipe, prepare
from wearfair.data.samples import read_samples
from wearfair.errors import UserError


def cohort(shared, name, table="samples.csv.gz"):
    return pl.read_csv(
        shared / "data" / name / table, schema_overrides={"participant": pl.String}, infer_schema_length=None
    )


@pytest.mark.parametrize(
    "name", ["e4_stress_hongn", "fuller_watches", "lifesnaps_stress_score", "motionsense", "shanghai_cgm"]
)
def test_cohorts_read_as_pandas_reads_them(shared, name):
    path = shared / "data" / name / "samples.csv.gz"
    samples, expected = read_samples(path), pd.read_csv(path)
    assert_allclose(samples.x, expected.iloc[:, 3:].to_numpy(float), rtol=1e-14)
    assert np.array(samples.classes)[samples.y].tolist() == expected["label"].tolist()


def test_e4_session(exports, write):
    stages = write("stages.csv", "participant,start,end,label\nS*,tag 1,tag 2,rest\nS*,tag 3,tag 4,stress\n")
    samples = prepare(exports / "empatica_e4", labels=stages).samples
    assert samples["participant"].unique().to_list() == ["S01"]
    # The third and fourth presses were at 18:08:32 and 18:10:17, which hold two whole windows.
    ends = samples.filter(label="stress")["time"].to_list()
    assert ends == [datetime(2013, 2, 20, 18, 9, 30), datetime(2013, 2, 20, 18, 10)]
    row = samples.row(by_predicate=pl.col("time") == ends[0], named=True)
    start = (ends[0] - timedelta(seconds=30) - datetime(2013, 2, 20, 17, 55, 19)).seconds

    def raw(name, skip=2):
        return np.loadtxt(exports / "empatica_e4/S01" / f"{name}.csv", delimiter=",", skiprows=skip)

    eda = raw("EDA")[4 * start :][:120]
    assert_allclose([row["eda_mean"], row["eda_sd"], row["eda_max"]], [eda.mean(), eda.std(), eda.max()])
    assert_allclose(row["eda_slope"], np.polyfit(np.arange(120) / 4, eda, 1)[0])
    assert_allclose(row["temp_mean"], raw("TEMP")[4 * start :][:120].mean())
    assert_allclose(row["hr_mean"], raw("HR")[start - 10 :][:30].mean())  # HR.csv starts ten seconds later
    assert_allclose(row["bvp_sd"], raw("BVP")[64 * start :][: 64 * 30].std())
    assert_allclose(
        row["acc_magnitude_mean"], np.linalg.norm(raw("ACC")[32 * start :][:960] / 64, axis=1).mean()
    )
    beats = raw("IBI", 1)
    best = samples.sort("hrv_coverage").row(-1, named=True)
    end = (best["time"] - datetime(2013, 2, 20, 17, 55, 19)).seconds
    beats = beats[(beats[:, 0] >= end - 30) & (beats[:, 0] < end)]
    assert_allclose([best["hrv_mean_nn"], best["hrv_sdnn"]], [beats[:, 1].mean(), beats[:, 1].std(ddof=1)])


def test_e4_subjects_with_remarks_under_them(exports, shared):
    notes = []
    people = read_attributes(exports / "empatica_e4/subject-info.csv", notes=notes)
    assert people[:, :7].rows() == cohort(shared, "e4_stress_hongn", "attributes.csv").rows()
    assert "remarks" in notes[0]


def test_lifesnaps(exports, shared):
    recipe = Recipe(label="stress_score", ignore_label=0, thresholds=76, classes="more_stress,less_stress")
    prepared = prepare(exports / "lifesnaps", recipe)
    assert prepared.samples.height == 7353
    ids = {name: f"u{n:02}" for n, name in enumerate(prepared.samples["participant"].unique().sort(), 1)}
    ours = prepared.samples.with_columns(pl.col("participant").replace(ids), pl.col("time").cast(pl.String))
    expected = cohort(shared, "lifesnaps_stress_score")
    ours = expected.select("participant", "time").join(
        ours, on=["participant", "time"], maintain_order="left"
    )
    assert ours["label"].to_list() == expected["label"].to_list()
    worn = pl.col("steps") > 0  # the other code kept unworn days
    ours, expected = (frame.filter(expected.select(worn).to_series()) for frame in (ours, expected))
    assert_allclose(
        ours.select(expected.columns[3:]).to_numpy(), expected[:, 3:].to_numpy(), rtol=1e-3, atol=1e-3
    )
    assert not {"stress_score", "sleep_points_percentage", "calories", "HAPPY", "age", "bmi"} & set(
        ours.columns
    )
    assert prepared.attributes.row(0) == ("621e2e8e67b776a24055b564", "<30", "MALE", "<19")


def test_fitabase_folder(exports):
    prepared = prepare(exports / "fitabase", Recipe(label="TotalMinutesAsleep", thresholds=360, window="7d"))
    samples = prepared.samples
    assert (samples.height, samples["participant"].n_unique(), samples["label"].count()) == (864, 33, 410)
    assert samples.filter(TotalSteps=0, SedentaryMinutes=1440).height == 0  # the file has 72 such days
    assert "Calories" not in samples
    assert (
        samples["TotalSteps"].sum()
        == pd.read_csv(exports / "fitabase/dailyActivity_merged.csv").TotalSteps.sum()
    )
    first, second = samples.head(2).rows(named=True)
    assert (first["time"], first["label"], second["label"]) == (date(2016, 4, 12), "below_360", "360_or_more")
    assert (first["TotalTimeInBed"], second["TotalSteps_mean_7d"]) == (346, (13162 + 10735) / 2)
    hours = pd.read_csv(exports / "fitabase/hourlySteps_merged.csv").StepTotal
    assert_allclose(first["StepTotal_hourly_mean"], hours[:24].mean())
    assert any("3 rows" in note for note in prepared.notes)


def test_fitabase_hours_as_a_sensor(exports):
    path = exports / "fitabase/hourlySteps_merged.csv"
    samples, hours = prepare(path, Recipe(window="12h")).samples, pd.read_csv(path).StepTotal
    assert samples["time"][:2].to_list() == [datetime(2016, 4, 12, 12), datetime(2016, 4, 13)]
    assert_allclose(samples["StepTotal_mean"][:2], [hours[:12].mean(), hours[12:24].mean()])
    with pytest.raises(UserError, match="every 3600 s"):
        prepare(path)


def test_fuller_has_no_participant_column(exports, shared):
    path = exports / "fuller_watches/aw_fb_data.csv"
    for read in (read_samples, lambda path: prepare(path, Recipe(kind="table", label="activity"))):
        with pytest.raises(UserError, match=r"no (column 'participant'|participant column)"):
            read(path)
    person = "age,gender,height,weight"
    prepared = prepare(
        path, Recipe(kind="table", label="activity", participant_column=person, attribute=person)
    )
    with path.open() as file:
        rows = list(csv.DictReader(file))
    assert prepared.samples.select("label", "heart_rate").rows() == [
        (r["activity"], float(r["heart_rate"])) for r in rows
    ]
    assert (
        read_attributes(prepared.attributes).rows()
        == cohort(shared, "fuller_watches", "attributes.csv")[:, :5].rows()
    )


def test_motionsense(exports, shared):
    recipe = Recipe(rate=50, window="2.56s", pattern="{label}_*/sub_{participant}.csv")
    samples = prepare(exports / "motionsense/A_DeviceMotion_data", recipe).samples
    for path in (exports / "motionsense/A_DeviceMotion_data").glob("*/*.csv"):
        raw = pd.read_csv(path)["gravity.x"].to_numpy()
        ours = samples.filter(participant=path.stem[4:], label=path.parent.name[:3])
        assert_allclose(ours["gravity.x_mean"], raw[: len(raw) // 128 * 128].reshape(-1, 128).mean(axis=1))
    theirs = cohort(shared, "motionsense").filter(participant="s01", label="downstairs").tail(6)
    ours = samples.filter(participant="1", label="dws").tail(6)
    for measure in ("mean", "sd", "p10", "p90", "jerk"):
        assert_allclose(
            ours[f"userAcceleration.magnitude_{measure}"], theirs[f"acc_mag_{measure}"], rtol=1e-3
        )
    people = read_attributes(exports / "motionsense/data_subjects_info.csv", participants=["1", "2"])
    assert people.rows() == [("1", 102, 188, 46, 1), ("2", 72, 180, 28, 1)]


def test_shanghai(exports, shared):
    prepared = prepare(exports / "shanghai_cgm", Recipe(step="15min"))
    assert prepared.samples["participant"].unique().sort().to_list() == ["1012", "2000", "2001", "2099"]
    theirs = cohort(shared, "shanghai_cgm").with_columns(pl.col("time").str.to_datetime())
    both = prepared.samples.join(theirs, on=["participant", "time"], suffix="_theirs")
    assert both.height > 1000
    assert both["label"].to_list() == both["label_theirs"].to_list()
    for name in (
        "glucose",
        "change_15m",
        "change_120m",
        "hours_since_meal",
        "hours_since_insulin",
        "hour_sin",
    ):
        known = both.drop_nulls(f"{name}_theirs")
        assert_allclose(known[name], known[f"{name}_theirs"], atol=0.051)
    people, expected = read_attributes(prepared.attributes), cohort(shared, "shanghai_cgm", "attributes.csv")
    for name in expected.columns:
        assert people[name].to_list() == pytest.approx(expected[name].to_list(), abs=1e-6)
