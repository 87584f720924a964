"""Each device's export, made up from public descriptions of its layout."""

import csv
import io
from datetime import date, datetime

import numpy as np
import pytest
import xlsxwriter
from data import made_up
from data.made_up import zipped
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from wearfair.data import limits
from wearfair.data.prepare import Recipe, prepare
from wearfair.data.recordings import apple_health
from wearfair.data.recordings.recipe import MINUTE
from wearfair.data.recordings.wear import unworn
from wearfair.errors import UserError


def as_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def is_the_dexcom_morning(samples):
    first = samples.row(0, named=True)
    assert (first["label"], first["hours_since_insulin"], first["hours_since_meal"]) == ("no_hyper", 0.5, 0.5)
    assert (first["glucose"], samples["label"][1]) == (pytest.approx(108, abs=0.1), "hyper")
    assert (samples["min_6h"].min(), samples["max_6h"].max()) == (40, 400)


def morning(calm=108, rising=306, falling=54, high="High", low="Low"):
    return [calm] * 26 + [rising, high, falling, low] + [calm] * 20


@pytest.mark.parametrize(
    "text",
    [
        as_csv(made_up.dexcom(morning())),
        as_csv(made_up.dexcom(morning("6,0", "17,0", "3,0", "Hoch", "Niedrig"), "de", "mmol/L"), ";"),
        as_csv(made_up.dexcom(morning(high="Yli", low="Ali"), "fi")).replace("EGV", "Arvio"),
    ],
    ids=["English", "German in mmol/L", "a language that we don't know"],
)
def test_dexcom(write, text):
    is_the_dexcom_morning(prepare(write("001.csv", text)).samples)


def test_dexcom_in_a_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "1.xlsx", {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(made_up.dexcom(morning(6.0, 17.0, 3.0), unit="mmol/L")):
            sheet.write_row(number, 0, row)
    is_the_dexcom_morning(prepare(tmp_path / "1.xlsx").samples)


@pytest.mark.parametrize(("language", "unit", "value"), [("de", "mg/dL", 108), ("ru", "ммоль/л", "6,0")])
def test_libreview(write, language, unit, value):
    samples = prepare(write("P1.csv", made_up.libreview([value] * 14, language, unit))).samples
    assert samples.select("participant", "label", "hours_since_insulin", "hours_since_meal").row(0) == (
        ("P1", "no_hyper", 0.5, 1)
    )
    assert samples["max_2h"].to_list() == pytest.approx([108] * 4, abs=0.1)


def test_a_patients_name_is_no_id(write, tmp_path):
    for name, readings in [
        ("TestOne_glucose_1-6-2024", [100] * 5),
        ("TestOne_glucose_9-6-2024", [100] * 9),
        ("Test Two", [120] * 9),
    ]:
        write(f"in/{name}.csv", made_up.libreview(readings))
    prepared = prepare(tmp_path / "in")
    assert prepared.samples.group_by("participant").len()["len"].to_list() == [3, 3]
    assert "Test" not in prepared.samples.write_csv() + " ".join(prepared.notes)
    asked = prepare(tmp_path / "in", Recipe(pattern="{participant}_glucose_*")).samples
    assert set(asked["participant"]) == {"TestOne"}


def test_two_peoples_glucose_is_not_merged(write, tmp_path):
    for value in (100, 150):
        write(f"in/ann/{value}.csv", made_up.libreview([value] * 9))
    with pytest.raises(UserError, match="two different glucose readings"):
        prepare(tmp_path / "in")


def test_ohio_temporary_basal(write):
    readings = "".join(f'<event ts="07-12-2021 0{hour}:00:00" value="100"/>' for hour in range(5))
    text = f"""<patient id="1"><glucose_level>{readings}</glucose_level>
        <basal><event ts="07-12-2021 00:00:00" value="0.7"/>
        <event ts="07-12-2021 01:30:00" value="0.9"/></basal>
        <temp_basal><event ts_begin="07-12-2021 00:30:00" ts_end="07-12-2021 02:30:00" value="0.0"/>
        </temp_basal>
        </patient>"""
    assert prepare(write("1.xml", text)).samples["basal"].to_list() == [0.7, 0, 0, 0.9, 0.9]


def test_embrace_plus(tmp_path):
    samples = prepare(zipped(tmp_path / "a.zip", made_up.embrace_plus(2))).samples
    assert samples.height == 2 * 23 * 6
    assert samples.select("participant", "pulse_rate_bpm_mean", "step_counts_min").unique().rows() == [
        ("1-1-A", 70, 12)
    ]


def test_zipped_e4_sessions(write, tmp_path):
    for name, content in made_up.e4(120).items():
        write(f"plain/S01/{name}", content)
    zipped(tmp_path / "flat/S01.zip", made_up.e4(120))
    zipped(tmp_path / "nested/S01/1715590800_A01.zip", made_up.e4(120))
    zipped(tmp_path / "all.zip", {f"all/S01/{name}": content for name, content in made_up.e4(120).items()})
    labels = write("l.csv", "participant,start,end,label\nS01,tag 1,tag 2,stress\n")
    expected = prepare(tmp_path / "plain", labels=labels).samples
    assert expected["label"].to_list() == [None, "stress", "stress", None]
    for source in ("flat", "flat/S01.zip", "nested", "all.zip"):
        assert_frame_equal(prepare(tmp_path / source, labels=labels).samples, expected)


def test_bad_archives(write, tmp_path, monkeypatch):
    whole = zipped(tmp_path / "a.zip", made_up.e4(60)).read_bytes()
    for damaged in (whole[:-40], whole[:60] + bytes(20) + whole[80:]):
        with pytest.raises(UserError, match="damaged or cut short"):
            prepare(write("b.zip", damaged))
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_PACKING", 5)
    with pytest.raises(UserError, match="past the limit of 5 bytes unpacked for each byte"):
        prepare(tmp_path / "a.zip")


def test_the_zero_that_opens_an_e4_session(tmp_path):
    samples = prepare(zipped(tmp_path / "a.zip", made_up.e4(60, opening=0))).samples
    assert samples.select("eda_min", "eda_phasic_sd", "scr_count").rows() == [(2, 0, 0)] * 2


def test_one_persons_tags_stop_no_one_else(write, tmp_path):
    sessions = {who: made_up.e4(120) for who in ("S01", "S02", "S03")}
    sessions["S02"]["tags_S02.csv"] = sessions["S02"].pop("tags.csv")
    sessions["S03"]["tags.csv"] = "1715590890.00\n1715590830.00\n"
    for who, files in sessions.items():
        zipped(tmp_path / f"in/{who}.zip", files)
    labels = write("l.csv", "start,end,label\ntag 1,tag 2,stress\n")
    prepared = prepare(tmp_path / "in", labels=labels)
    assert set(prepared.samples.drop_nulls("label")["participant"]) == {"S01", "S02"}
    assert "S03.zip/tags.csv: row 2 is earlier" in " ".join(prepared.notes)
    with pytest.raises(UserError, match=r"S03.zip has no tags.csv with presses in order"):
        prepare(tmp_path / "in/S03.zip", labels=labels)


@pytest.mark.parametrize("block", [700, 1 << 23])
def test_apple_health(tmp_path, monkeypatch, block):
    monkeypatch.setattr(apple_health, "_BLOCK", block)
    files = {"apple_health_export/Exportación.xml": "".join(made_up.apple_health(2))}
    files["apple_health_export/export_cda.xml"] = "<ClinicalDocument/><component/>"
    files["apple_health_export/electrocardiograms/ecg.csv"] = "Name,Test Person\n"
    prepared = prepare(zipped(tmp_path / "in/ann/export.zip", files).parents[1])
    assert prepared.samples.select("participant", "time").rows() == [
        ("ann", date(2024, 5, day)) for day in (13, 14)
    ]
    expected = {
        "steps": 1050,
        "distance_km": 3.218688,
        "spo2": 97,
        "heart_rate_mean": 70,
        "heart_rate_max": 80,
    }
    expected |= {"sleep_minutes": 450, "deep_sleep_minutes": 60, "floors": None, "heart_rate_sd": 200**0.5}
    assert prepared.samples.select(list(expected)).row(1, named=True) == pytest.approx(expected)
    assert "active_calories" not in prepared.samples
    assert (prepared.attributes.rows(), prepared.label_delay) == ([("ann", "33", "female")], None)


def test_apple_health_that_cannot_be_trusted(write, tmp_path):
    text = "".join(made_up.apple_health(1))
    with pytest.raises(UserError, match="cut short"):
        prepare(write("a.xml", text[:-300]))
    with pytest.raises(UserError, match="'DistanceWalkingRunning furlong' is not a unit"):
        prepare(write("a.xml", text.replace('"mi"', '"furlong"')))
    for who in ("ann", "bob"):
        write(f"in/well/{who}/export.xml", text)
    with pytest.raises(UserError, match=r"--pattern '\{participant\}/\*'"):
        prepare(tmp_path / "in")
    prepared = prepare(tmp_path / "in", Recipe(pattern="{participant}/*", label="steps", thresholds=1000))
    assert prepared.samples.select("participant", "label").rows() == [
        (w, "1000_or_more") for w in ("ann", "bob")
    ]


def test_takeout(write, tmp_path):
    files = made_up.takeout(2)
    for name, content in files.items():
        write(f"ann/{name}", content)
    for part in (1, 2):
        zipped(
            tmp_path / f"in/ann/takeout-20240601T0Z-00{part}.zip", dict(list(files.items())[part - 1 :: 2])
        )
    for source in ("ann", "in"):
        prepared = prepare(tmp_path / source, Recipe(label="sleep_score"))
        names = ("participant", "label", "steps", "sedentary_minutes", "heart_rate_mean", "sleep_minutes")
        assert prepared.samples.select(names).rows() == [
            ("ann", "72", 12_000, 660, 65, 430),
            ("ann", None, 12_000, 660, 65, None),
        ]
        assert prepared.samples["resting_heart_rate"].count() == 0
        assert (prepared.attributes.rows(), prepared.label_delay) == ([("ann", "44", "male")], "1d")
    (tmp_path / "ann/Takeout/Fitbit/Your Profile/Profile.csv").unlink()
    with pytest.raises(UserError, match=r"UTC.*--timezone"):
        prepare(tmp_path / "ann")
    brief = prepare(zipped(tmp_path / "b.zip", made_up.takeout(1, hours=4))).samples
    assert brief.select("steps", "sedentary_minutes", "heart_rate_mean").rows() == [(None, None, 65)]


def test_globem(write, tmp_path):
    labels = write("dep_weekly.csv", "pid,date,dep\nINS-W_001,2024-05-14,True\n")
    samples = prepare(
        zipped(tmp_path / "a.zip", made_up.globem(2)), Recipe(label="dep"), labels=labels
    ).samples
    assert samples.columns[3:] == ["f_loc:m0:allday", "f_slp:m0:allday"]
    assert samples.drop_nulls().rows() == [("INS-W_001", "True", date(2024, 5, 14), 14.5, 14.5)]


def test_rapids(write):
    rows = [
        f'"{name}#{start},{end}",{name},{start},{end},p01,{value},1800'
        for name, start, end, value in [
            ("daily", "2024-05-13 00:00:00", "2024-05-13 23:59:59", 9),
            ("morning", "2024-05-13 06:00:00", "2024-05-13 11:59:59", 2),
            ("weekly", "2024-05-07 00:00:00", "2024-05-13 23:59:59", 50),
        ]
    ]
    header = "local_segment,local_segment_label,local_segment_start_datetime,local_segment_end_datetime"
    samples = prepare(write("a.csv", "\n".join([f"{header},pid,calls,fitbit_calories", *rows]))).samples
    assert samples.drop("label").rows(named=True) == [
        {
            "participant": "p01",
            "time": date(2024, 5, 13),
            "calls:daily": 9,
            "calls:morning": 2,
            "calls:weekly": 50,
        }
    ]


WEEK = made_up.day_of_counts() * 3 + [0] * 700 + [55] + [0] * 739 + [3] * 1440 + made_up.day_of_counts()[:700]


@pytest.mark.parametrize(
    "text",
    [
        made_up.actigraph(f"{count},1,2,0" for count in WEEK),
        made_up.actigraph((f"{count / 2}" for count in WEEK for _ in "ab"), "00:00:30", mode=0),
        made_up.actigraph(
            (
                f"{t:%d/%m/%Y,%T},{c},0"
                for t, c in zip(
                    made_up.moments(len(WEEK), datetime(2024, 5, 6), minutes=1), WEEK, strict=True
                )
            ),
            header="Date, Time, Axis1,Lux",
        ),
        "timestamp,date,activity\n"
        + "".join(
            f"{t},{t:%F},{c}\n"
            for t, c in zip(made_up.moments(len(WEEK), datetime(2024, 5, 6), minutes=1), WEEK, strict=True)
        ),
    ],
    ids=["no header", "half minutes", "dates and times", "plain table"],
)
def test_actigraphy(write, text):
    prepared = prepare(write("a.csv", text))
    assert prepared.samples["time"].to_list() == [date(2024, 5, day) for day in (6, 7, 8)]
    assert "Left out 2 of 5 days" in " ".join(prepared.notes)
    hours = np.reshape(made_up.day_of_counts(), (24, 60)).mean(axis=1)
    expected = {"m10": 1000, "m10_onset": 9, "l5": 10, "l5_onset": 1, "relative_amplitude": 990 / 1010}
    expected |= {"counts_mean": hours.mean(), "sedentary_share": 5 / 24, "interdaily_stability_7d": 1}
    expected["intradaily_variability"] = (np.diff(hours) ** 2).mean() / hours.var()
    assert prepared.samples.select(list(expected)).row(2, named=True) == pytest.approx(expected)


def test_actigraphy_with_a_diagnosis_in_the_path(write, tmp_path):
    counts = zip(made_up.moments(1440, minutes=1), made_up.day_of_counts(), strict=True)
    text = "timestamp,activity\n" + "".join(f"{time},{count}\n" for time, count in counts)
    folders = [write(f"{group}/{group}_1.csv", text).parent for group in ("condition", "control")]
    prepared = prepare(folders, Recipe(pattern="{label}/{participant}.csv"))
    assert prepared.samples[:, :2].rows() == [("condition_1", "condition"), ("control_1", "control")]
    assert (prepared.label_delay, prepared.one_label_each) == (None, True)


def test_hours_off_the_wrist_are_not_rest(write):
    counts = made_up.day_of_counts()
    counts[600:780] = [0] * 180
    path = write("a.csv", made_up.actigraph(map(str, counts), mode=0))
    assert prepare(path).samples.select("zero_share", "sedentary_share").row(0) == pytest.approx((0, 5 / 21))
    assert prepare(path, Recipe(window="12h")).samples["Axis1_min"].to_list() == [5, 195]


def test_raw_actigraph(write):
    rows = [f"0,{(n % 2) / 2},1" for n in range(1800)] + ["0,0,1"] * 1800 * 119
    path = write(
        "a.csv", made_up.actigraph(rows, "00:00:00", header="Accelerometer X,Accelerometer Y,Accelerometer Z")
    )
    samples = prepare(path, Recipe(window="2h")).samples
    assert samples.select("time", "Accelerometer Y_mean").rows() == [(datetime(2024, 5, 6, 2), 0.25)]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([1, 2, 3, 29, 31, 65, 95])), min_size=2),
    st.integers(2, 500),
)
def test_wear_is_judged_without_looking_ahead(runs, cut):
    values = np.repeat(*zip(*runs, strict=True)).astype(float)
    times, cut = np.arange(len(values)) * MINUTE, min(cut, len(values))
    whole = unworn(times, values, np.full(len(times), cut * MINUTE))
    assert whole[:cut].tolist() == unworn(times[:cut], values[:cut], np.full(cut, cut * MINUTE)).tolist()


def test_a_day_without_steps_gives_no_label_from_steps(write):
    rows = "1,4/12/2016,9000,700,2000,60\n1,4/13/2016,0,1440,1500,61\n1,4/14/2016,0,1440,1500,\n"
    path = write("a.csv", "Id,ActivityDate,TotalSteps,SedentaryMinutes,Calories,Pulse\n" + rows)
    assert prepare(path).samples[:, 3:].rows() == [(9000, 700, 60), (None, None, 61)]
    assert prepare(path, Recipe(label="TotalSteps", thresholds=5000)).samples["label"].to_list() == [
        "5000_or_more",
        None,
    ]
    assert prepare(path, Recipe(keep="Calories")).samples["Calories"][0] == 2000
