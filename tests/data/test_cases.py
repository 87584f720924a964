"""Small files that were once misread or refused, and others of the same kind."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from data.made_up import START, moments

from wearfair.data.attributes import read_attributes
from wearfair.data.prepare import Recipe, prepare
from wearfair.data.samples import read_samples
from wearfair.errors import UserError
from wearfair.fairness.audit import audit

CASES = Path(__file__).with_name("cases")


def case(name, **options):
    return prepare(CASES / f"{name}.csv", Recipe(**options))


def changed(write, name, old, new):
    return write(f"{name}.csv", (CASES / f"{name}.csv").read_text().replace(old, new))


@pytest.mark.parametrize("column", ["pid", "Subject No.", "Proband", "PtID", "id_paciente", "userId"])
def test_people_are_told_apart(write, column):
    samples = prepare(changed(write, "id-column-pid", "pid", column)).samples
    assert samples.select("participant", "hr_mean").unique().sort("participant").rows() == [
        ("101", 60),
        ("102", 100),
    ]
    assert samples.width == 13


@pytest.mark.parametrize("column", ["device_id", "wer", "被试"])
@pytest.mark.parametrize("by_time", [False, True])
def test_a_column_that_may_be_people_is_asked_about(write, column, by_time):
    frame = pl.read_csv(CASES / "id-column-pid.csv").rename({"pid": column})
    path = write("a.csv", (frame.sort("timestamp") if by_time else frame).write_csv())
    with pytest.raises(UserError, match=f"several people.*--participant-column '{column}'"):
        prepare(path)
    assert prepare(path, Recipe(participant_column=column)).samples["participant"].n_unique() == 2


@pytest.mark.parametrize("column", ["record_id", "animal"])
def test_people_recorded_on_different_days_are_asked_about(write, column):
    rows = [
        f"{who},{time},{time.second}\n"
        for who in (1, 2)
        for time in moments(40, START.replace(day=who), seconds=1)
    ]
    with pytest.raises(UserError, match=f"column '{column}' has '1', '2'"):
        prepare(write("a.csv", f"{column},time,hr\n" + "".join(rows)))


def test_people_with_nothing_to_tell_them_apart_are_not_averaged(write):
    frame = pl.read_csv(CASES / "id-column-pid.csv").select("timestamp", hr=60 + pl.int_range(pl.len()))
    with pytest.raises(UserError, match=r"row 15.* time starts again"):
        prepare(write("a.csv", frame.write_csv()))


def test_a_folder_of_several_people_is_asked_about(write, tmp_path):
    for who in (1, 2):
        write(f"in/control/control_{who}.csv", "x\n1\n2\n")
    with pytest.raises(UserError, match=r"If two people's, give --pattern '\{participant\}.csv'"):
        prepare(tmp_path / "in", Recipe(rate=1, window=2))
    samples = prepare(tmp_path / "in", Recipe(rate=1, window=2, pattern="{participant}.csv")).samples
    assert samples["participant"].to_list() == ["control_1", "control_2"]


def test_an_id_that_numbers_the_rows_is_asked_about(write):
    path = write("ann.csv", "id,day,score\n" + "".join(f"a{n},2024-05-0{n},7{n}\n" for n in range(1, 5)))
    with pytest.raises(UserError, match="--drop 'id'"):
        prepare(path)
    assert prepare(path, Recipe(drop="id")).samples["participant"].to_list() == ["ann"] * 4


@pytest.mark.parametrize("header", ["name_last,email,phone", "Nachname,Kontakt,Tel", "Q1,Q2,Q3"])
def test_names_reach_no_output(write, header):
    path = changed(write, "names-attributes", "name_last,email,phone", header)
    assert read_attributes(path).columns == ["participant", "sex"]
    shown = audit(CASES / "names-predictions.csv", attributes=path).model_dump_json()
    assert "identify people" in shown
    assert not any(private in shown for private in ("Madeup", "example.org", "5550101"))


@pytest.mark.parametrize("name", ["race", "Herkunft"])
def test_codes_are_categories(write, name):
    notes = []
    people = read_attributes(changed(write, "codes-attributes", "race", name), notes=notes)
    assert people[name].unique().sort().to_list() == list("123456")
    assert "codes" in notes[-1]


def test_ids_that_lost_their_zeros_are_one_person():
    result = audit(CASES / "ids-007-predictions.csv")
    assert result.participants == 18
    assert "In column 'participant', read" in result.notes[0]


@pytest.mark.parametrize("code", ["999", "-99", "9999", "-1", "888"])
def test_codes_for_missing_values(write, code):
    notes = []
    age = read_attributes(changed(write, "age-999-attributes", "999", code), notes=notes)["age"]
    assert (age.null_count(), age.median()) == (6, 42)
    rows = "".join(f"a,{n % 2},{value},{n * 333}\n" for n, value in enumerate([61, 72, code, 80, 95]))
    samples = read_samples(write("s.csv", "participant,label,pulse,steps\n" + rows))
    np.testing.assert_array_equal(samples.x.T, [[61, 72, np.nan, 80, 95], [0, 333, 666, 999, 1332]])
    assert f"Took {code} in 'pulse'" in samples.notes[0]
    assert f"Took {code} in 'age'" in notes[0]


def test_an_age_of_99_is_an_age():
    frame = pl.DataFrame({"participant": list("abcde"), "age": [30, 41, 52, 64, 99]})
    assert read_attributes(frame)["age"].max() == 99


@pytest.mark.parametrize("order", ["as written", "sorted", "newest first"])
def test_the_hour_that_comes_twice(write, order):
    frame = pl.read_csv(CASES / "clock-change-glucose.csv")
    frame = {"as written": frame, "sorted": frame.sort("time"), "newest first": frame.reverse()}[order]
    path = write("a.csv", frame.write_csv())
    prepared = prepare(path)
    labels = dict(prepared.samples.select(pl.col("time").dt.hour(), "label").rows())
    assert (labels[1], labels[3]) == (None, "no_hyper")
    assert "showed twice" in " ".join(prepared.notes)
    assert set(prepare(path, Recipe(window="1h")).samples["glucose_mean"]) == {120}


def test_the_time_of_day_is_local(write):
    utc = changed(write, "glucose-with-offset", "-07:00", "Z")
    for samples in (case("glucose-with-offset").samples, prepare(utc, Recipe(timezone="UTC")).samples):
        assert samples.select("hour_sin", "hour_cos").row(0) == pytest.approx((1, 0))
    assert prepare(utc, Recipe(timezone="Asia/Dhaka")).samples["hour_cos"][0] == pytest.approx(-1)
    assert "--timezone" in " ".join(prepare(utc).notes)


def test_a_file_with_no_header(write):
    with pytest.raises(UserError, match=r"has no header.*4 columns.*--columns"):
        case("no-header", rate=10, window="1s")
    samples = case("no-header", columns="time,x,y,z", window="1s").samples
    assert (samples.height, samples["x_min"][0], "time_mean" in samples) == (3, 0.1, False)
    with pytest.raises(UserError, match="3 names"):
        case("no-header", columns="x,y,z")
    with pytest.raises(UserError, match="has no header"):
        prepare(write("a.txt", "33,Jogging,49105962326000,-0.69,12.68\n" * 40), Recipe(rate=20))


def test_ids_and_clocks_are_no_features(write):
    assert case("sleep-score", kind="daily").samples.columns[3:] == ["overall_score"]
    pulse = case("embraceplus-pulse-rate", window="10m").samples
    assert set(pulse["participant"]) == {"1-1-A"}
    assert all(name.startswith("pulse_rate_bpm") for name in pulse.columns[3:])
    rows = "".join(f"{day:%F},{n},{1715000000 + 86400 * n},5\n" for n, day in enumerate(moments(3, days=1)))
    path = write("a.csv", "Datum,logId,synced,uv_index\n" + rows)
    assert prepare(path).samples.columns[3:] == ["uv_index"]
    assert prepare(path, Recipe(keep="logId")).samples.columns[3:] == ["logId", "uv_index"]


def test_dexcom_and_libreview_as_saved():
    assert case("dexcom-insulin").samples.select("hours_since_insulin", "hours_since_meal").row(0) == (
        0.5,
        0.5,
    )
    libre = case("libreview").samples
    assert (libre["glucose"].to_list(), libre["hours_since_insulin"][0]) == ([120] * 4, 0)
    dexcom = case("dexcom-clarity").samples
    assert dexcom.select("time", "label").rows()[:2] == [
        (datetime(2024, 5, 6, hour), "hyper") for hour in (9, 10)
    ]
    assert dexcom["max_2h"].max() == 400


def test_any_glucose_column(write):
    assert case("glucose-gl").samples.select("participant", "glucose").rows() == [("S1", 120)] * 4
    other = changed(write, "glucose-gl", '"gl"', "Zucker")
    assert prepare(other, Recipe(glucose_column="zucker")).samples.equals(case("glucose-gl").samples)
    with pytest.raises(UserError, match="--glucose-column"):
        prepare(other, Recipe(kind="glucose"))


def test_advice_about_an_unknown_word_keeps_the_reading(write):
    rows = "".join(
        f"{time},{value}\n" for time, value in zip(moments(3, minutes=5), [90, "oben", 95], strict=True)
    )
    with pytest.raises(UserError, match=r"'oben' is not a number. Write the number that it stands for"):
        prepare(write("a.csv", "time,glucose\n" + rows))


@pytest.mark.parametrize(("name", "sex"), [("qualtrics", "gender"), ("redcap", "sex")])
def test_survey_tools(name, sex):
    people = read_attributes(CASES / f"{name}-attributes.csv", participants=[str(n) for n in range(1, 13)])
    assert set(people.columns) == {"participant", "age", sex}
    assert people["age"].to_list() == list(range(23, 57, 3))
    assert people[sex].value_counts()["count"].to_list() == [6, 6]


@pytest.mark.parametrize("name", ["units-row", "short-rows"])
def test_units_and_rows_that_stop_early(name):
    assert case(name, window="1s").samples.height == 4


def test_a_row_of_units_sets_the_unit_of_time(write):
    path = write("a.csv", "time,pulse\nmin,bpm\n" + "".join(f"{n},60\n" for n in range(4)))
    assert prepare(path, Recipe(window="2m")).samples["time"].to_list() == [120, 240]


def test_thousands_beside_hundreds(write):
    expected = [(469, 150), (1204, None), (512, 148)]
    assert case("quoted-thousands").samples.select("Calories", "Avg HR").rows() == expected
    continental = (CASES / "quoted-thousands.csv").read_text().replace("1,204", "1.204").replace(",", ";")
    assert prepare(write("a.csv", continental)).samples.select("Calories", "Avg HR").rows() == expected


def test_a_score_with_few_values_is_pointed_out(write):
    path = write("s.csv", "participant,label,x\n" + "".join(f"p{n % 7},{n % 12},{n}\n" for n in range(120)))
    assert "--thresholds 5.5" in read_samples(path).notes[0]
    assert "--thresholds 5.5" in prepare(path, Recipe(kind="table")).notes[-1]


@pytest.mark.parametrize("kind", ["sensors", "daily", "table", "glucose"])
def test_one_label_for_each_person(write, kind):
    times = moments(4, days=1) if kind == "daily" else moments(4, seconds=30)
    path = write("a.csv", "id,time,glucose\n" + "".join(f"{who},{t},200\n" for who in "789" for t in times))
    labels = write("scores.csv", "number,madrs,days\n007,24,13\n008,3,9\n010,9,9\n")
    prepared = prepare(
        path, Recipe(kind=kind, label="madrs", thresholds=20, classes="well,ill"), labels=labels
    )
    assert dict(prepared.samples.select("participant", "label").rows()) == {
        "7": "ill",
        "8": "well",
        "9": None,
    }
    assert (prepared.label_delay, prepared.one_label_each) == (None, True)


def test_one_label_for_each_person_gets_no_delay(write, wearfair):
    write("a.csv", f"id,date,steps\n1,{START:%F},5\n2,{START:%F},7\n")
    write("l.csv", "id,label\n1,ill\n2,well\n")
    assert (
        "with no --label-delay" in wearfair("prepare", "a.csv", "--labels", "l.csv", "--out", "s.csv").stdout
    )
    with pytest.raises(UserError, match=r"row 3.*'1' has another label in row 2"):
        prepare(
            write("a.csv", f"id,date,steps\n1,{START:%F},5\n"), labels=write("l.csv", "id,label\n1,a\n1,b\n")
        )


def test_labels_are_not_everyones_because_their_id_has_an_odd_name(write):
    path = write("ann.csv", f"date,steps\n{START:%F},5\n")
    with pytest.raises(UserError, match=r"Column 'wer'.* name it 'participant'"):
        prepare(path, labels=write("l.csv", f"wer,date,label\nann,2024-05-01,a\nbob,{START:%F},b\n"))
