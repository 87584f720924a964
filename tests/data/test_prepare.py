import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import signal

from wearfair.data.prepare import Recipe, prepare
from wearfair.data.recordings.windows import cut, everything
from wearfair.data.samples import read_samples
from wearfair.errors import UserError

NOON = datetime(2024, 3, 20, 12)
UNIX = int(NOON.replace(tzinfo=UTC).timestamp())


def readings(seconds=120, time=lambda second: NOON + timedelta(seconds=second), name="time"):
    return f"{name},pulse\n" + "".join(f"{time(second)},{second}\n" for second in range(seconds))


@given(st.lists(st.integers(0, 400), min_size=2, max_size=80), st.integers(1, 50), st.integers(1, 50))
def test_windows_agree_with_a_loop(times, length, step):
    times = np.sort(times)
    values = np.sin(np.arange(len(times)))
    windows = cut(times, length, step, "")
    inner = [
        s
        for s in range(0, 400, step)
        if times[0] <= s <= times[-1] - length and ((times >= s) & (times < s + length)).any()
    ]
    assert set(inner) <= set(windows.starts)
    features = windows.measure("x", times, values, everything)
    for index, start in enumerate(windows.starts):
        inside = values[(times >= start) & (times < start + length)]
        found = [features[f"x_{name}"][index] for name in ("mean", "sd", "p10", "max")]
        assert_allclose(
            found, [inside.mean(), inside.std(), np.percentile(inside, 10), inside.max()], atol=1e-12
        )


def test_a_sine_shows_its_frequency(write):
    wave = np.sin(2 * np.pi * 2.5 * np.arange(500) / 50)
    path = write("ann.csv", pl.DataFrame({"ax": wave, "ay": 0 * wave, "az": 0 * wave}).write_csv())
    samples = prepare(path, Recipe(rate=50, window="4s", step="2s")).samples
    assert (samples["time"].to_list(), samples["participant"][0]) == ([4, 6, 8, 10], "ann")
    assert_allclose(samples.select("ax_peak_hz", "ax_sd", "amagnitude_max"), [[2.5, 0.5**0.5, 1]] * 4)


@pytest.mark.parametrize(
    "text",
    [
        readings(),
        readings(time=lambda s: UNIX + s),
        readings(time=lambda s: (UNIX + s) * 1000, name="Timestamp"),
        readings(time=lambda s: (UNIX + s) * 10**9),
        readings(time=lambda s: s * 1000, name="time_ms"),
        readings(time=lambda s: f"{NOON + timedelta(hours=11, minutes=59, seconds=s):%X}"),
        readings(time=lambda s: f"{NOON + timedelta(seconds=s):%d/%m/%Y,%X}", name="Date,Time"),
        "time,pulse\n" + "\n".join(readings().splitlines()[:0:-1]),
        readings() + "\n".join(readings().splitlines()[40:50]),
    ],
)
def test_ways_to_keep_time(write, text):
    assert prepare(write("a.csv", text)).samples["pulse_mean"].to_list() == [14.5, 44.5, 74.5, 104.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (readings(time=lambda s: 20 * s), "--time-unit"),
        (readings(time=lambda s: 45_000 + s / 86_400), "day number"),
        (readings(time=lambda s: s % 60), "row 62, column 'time': time starts again"),
        (readings(10), "Shorter than one window"),
        ("pulse\n60\n61\n", "--rate"),
    ],
)
def test_unclear_time(write, text, message):
    with pytest.raises(UserError, match=message):
        prepare(write("a.csv", text))


def test_sensors_side_by_side_and_trials_in_turn(write, tmp_path):
    for trial in (2, 10):
        for sensor in ("acc", "gyro"):
            write(f"in/ann/trial{trial}/{sensor}.csv", "x\n" + f"{trial}\n" * 4)
    samples = prepare(tmp_path / "in", Recipe(rate=1, window="2s", pattern="{sensor}.csv")).samples
    assert samples.select("time", "acc_x_mean", "gyro_x_mean").rows() == [
        (2, 2, 2),
        (4, 2, 2),
        (6, 10, 10),
        (8, 10, 10),
    ]


def test_recordings_that_disagree_are_refused(write, tmp_path):
    write("in/ann/left.csv", readings())
    write("in/ann/right.csv", readings().replace(",7\n", ",99\n"))
    with pytest.raises(UserError, match=r"both give 'pulse_mean' for 'ann'.*\{sensor\}"):
        prepare(tmp_path / "in")


def test_a_window_takes_a_label_only_if_all_its_readings_have_it(write):
    path = write("a.csv", "subject,activity,x\n" + "".join(f"s1,{label},1\n" for label in "aaabbb"))
    assert prepare(path, Recipe(rate=1, window=2, label="Activity")).samples["label"].to_list() == [
        "a",
        None,
        "b",
    ]


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ("start,end,label\n2024-03-20 12:00:00,2024-03-20 12:01:10,a", {}, ["a", "a", None, None]),
        ("participant,start,end,label\nANN,10,60,a\nann,60,999,b\nbob,0,99,c", {}, [None, "a", "b", "b"]),
        ("date,start,end,label\n2024-03-20,12:01,12:02,a", {}, [None, None, "a", "a"]),
        ("start,end,label\n2024-03-19,2024-03-20,a", {}, ["a"] * 4),
        (
            "date,mood\n20.03.2024,9",
            {"label": "mood", "thresholds": "3,9", "classes": "low,-,high"},
            ["high"] * 4,
        ),
        ("time,label\n2024-03-20 12:01:05,a\n2024-03-20 15:00:00,b", {}, [None, "a", None, None]),
        (
            "start,end,label\n2024-03-20T10:00Z,2024-03-20T10:01Z,a",
            {"timezone": "Europe/Athens"},
            ["a", "a", None, None],
        ),
    ],
)
def test_labels_from_a_file(write, labels, options, expected):
    prepared = prepare(write("ann.csv", readings()), Recipe(**options), labels=write("l.csv", labels))
    assert prepared.samples["label"].to_list() == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (
            "participant,start,end,label\nbob,0,60,a",
            "l.csv, row 2, column 'start': the label for 'bob' covers no",
        ),
        ("start,end,label\n0,60,a\n30,90,b", "row 3, column 'label': it covers the same time as row 2"),
        ("start,end,label\n60,0,a", "row 2, column 'end': it is before the start"),
        ("start,end,label\n,60,a", "row 2, column 'start'"),
        (f"start,end,label\n{UNIX},{UNIX + 60},a", "--timezone"),
        ("when,label\n1,a", "the columns 'start' and 'end', or 'date'"),
    ],
)
def test_bad_labels(write, labels, message):
    with pytest.raises(UserError, match=message):
        prepare(write("ann.csv", readings()), labels=write("l.csv", labels))


def test_daily_rows_take_a_mood_from_another_file(write):
    days = write(
        "days.csv",
        "Id,Date,steps\n7,2024-03-01T00:00+02:00,10\n7,2024-03-02T00:00+02:00,20\n7,2024-03-04T00:00+02:00,40\n",
    )
    moods = write(
        "moods.csv", "id,date,Mood\n007,2024-03-01 21:14,2\n007,2024-03-02 20:00,5\n007,2024-03-04 22:00,9\n"
    )
    recipe = Recipe(label="mood", thresholds="3,9", classes="negative,-,positive", window="3d")
    samples = prepare(days, recipe, labels=moods).samples
    assert samples.select("time", "label", "steps_mean_3d").rows() == [
        (date(2024, 3, 1), "negative", 10),
        (date(2024, 3, 2), None, 15),
        (date(2024, 3, 4), "positive", 30),
    ]
    with pytest.raises(UserError, match=r"'stepz', which no recording has. Is it one of 'steps'"):
        prepare(days, Recipe(label="stepz"))
    assert prepare(days, Recipe(label="mood", thresholds=3), participant="me").samples["label"].count() == 0


def e4(write, folder, seconds, start=f"{UNIX}.000000"):
    moments = np.arange(4 * seconds) / 4
    after = np.clip(moments[:, None] - [40, 70, 80], 0, None)
    eda = 2 + 0.3 * (np.exp(-after / 4) - np.exp(-after / 0.75)).sum(axis=1)
    write(f"{folder}/EDA.csv", f"{start}\n4.000000\n" + "\n".join(map(str, eda)))
    write(f"{folder}/BVP.csv", "")
    write(f"{folder}/IBI.csv", f"{start}, IBI\n1,1\n1.8,0.8\n2.7,0.9\n10,0.5\n10.54,0.54\n")
    return write(
        f"{folder}/ACC.csv", f"{start}, {start}, {start}\n32,32,32\n" + "0,0,64\n" * 32 * seconds
    ).parent


def test_e4_with_unix_seconds(write):
    samples = prepare(e4(write, "P1", 120)).samples
    assert samples.row(0)[:3] == ("P1", None, NOON.replace(second=30, tzinfo=UTC))
    assert samples["scr_count"].to_list() == [0, 1, 2, 0]
    assert samples["acc_magnitude_mean"].to_list() == [1] * 4
    assert_allclose(samples["hrv_rmssd"][0], np.sqrt((0.2**2 + 0.1**2 + 0.04**2) / 3))  # not across the gap
    assert_allclose(samples["hrv_pnn50"][0], 2 / 3)
    assert samples["temp_mean"].count() == 0


def ohio(count, skip=()):
    def stamp(step):
        return f"{datetime(2021, 12, 7) + timedelta(minutes=5 * step):%d-%m-%Y %H:%M:%S}"

    glucose = "".join(f'<event ts="{stamp(n)}" value="{100 + n}"/>' for n in range(count) if n not in skip)
    return f"""<patient id="559" weight="99" insulin_type="Novalog"><glucose_level>{glucose}</glucose_level>
        <basal><event ts="{stamp(1)}" value="0.7"/></basal><basis_gsr/>
        <bolus><event ts_begin="{stamp(6)}" ts_end="{stamp(6)}" dose="4.5"/></bolus>
        <meal><event ts="{stamp(6)}" carbs="30"/><event ts="{stamp(30)}" carbs=""/></meal>
        <basis_heart_rate><event ts="{stamp(11)}" value="70"/>
        <event ts="{stamp(13)}" value="90"/></basis_heart_rate>
        </patient>"""


def test_ohio(write):
    prepared = prepare(write("559-ws-training.xml", ohio(100)))
    samples = prepared.samples
    assert samples["glucose"].to_list() == [100, 112, 124, 136, 148, 160, 172]
    assert samples["label"].to_list() == [*["no_hyper"] * 5, "hyper", "hyper"]
    one = samples.row(1, named=True)
    assert (one["participant"], one["time"]) == ("559", datetime(2021, 12, 7, 1))
    names = ("change_30m", "hours_since_meal", "carbs_sum_2h", "bolus_sum_2h", "basal", "heart_rate_mean_1h")
    assert [one[name] for name in names] == [6, 0.5, 30, 4.5, 0.7, 70]
    assert prepared.attributes.rows() == [("559", "Novalog")]


def test_a_gap_in_the_horizon_is_not_calm(write):
    samples = prepare(write("559.xml", ohio(62, skip=range(28, 34)))).samples
    assert samples["label"].to_list() == ["no_hyper", None, None, "no_hyper", None, None]


def test_glucose_in_millimoles(write):
    rows = "".join(f"{NOON + timedelta(minutes=15 * n)},{5 + n}\n" for n in range(9))
    samples = prepare(write("a.csv", "time,Glucose (mmol/L)\n" + rows)).samples
    assert (samples["glucose"][0], samples["label"][0]) == (pytest.approx(90.08), "hyper")
    with pytest.raises(UserError, match="too low for mg/dL"):
        prepare(write("a.csv", "time,glucose\n" + rows))


def test_no_feature_depends_on_what_comes_later(write):
    pairs = [
        (write("1/a.csv", readings(75)), write("2/a.csv", readings(200))),
        (e4(write, "3/P1", 75), e4(write, "4/P1", 200)),
        (write("5/a.xml", ohio(13)), write("6/a.xml", ohio(100))),
    ]
    for early, late in pairs:
        early, late = (prepare(source).samples.drop("label") for source in (early, late))
        assert early.height == 2
        assert_frame_equal(early, late.head(2), rel_tol=1e-12)


def vowel(formants, rate, seconds=0.4):
    """A buzz at 120 Hz through a resonator for each formant."""
    wave = signal.lfilter([1], [1, -0.97], np.arange(int(rate * seconds)) % (rate // 120) == 0)
    for hertz in (*formants, 3800, 4800):
        radius = np.exp(-np.pi * 90 / rate)
        wave = signal.lfilter([1], [1, -2 * radius * np.cos(2 * np.pi * hertz / rate), radius**2], wave)
    return 0.5 * wave / np.abs(wave).max()


def test_speech_clips(write, tmp_path):
    soundfile = pytest.importorskip("soundfile")
    rhotic, plain = (500, 1300, 1800), (500, 1300, 2800)
    (tmp_path / "clips/ann").mkdir(parents=True)
    soundfile.write(tmp_path / "clips/ann/r_1.wav", vowel(rhotic, 16_000), 16_000)
    soundfile.write(tmp_path / "clips/ann/w_2.flac", np.tile(vowel(plain, 22_050)[:, None], 2), 22_050)
    soundfile.write(
        tmp_path / "long.wav", 0.2 * np.append(vowel(plain, 16_000), vowel(rhotic, 16_000)), 16_000, "FLOAT"
    )
    found = prepare(tmp_path / "clips", Recipe(pattern="{label}_*")).samples
    assert found.select("participant", "label").rows() == [("ann", "r"), ("ann", "w")]
    assert_allclose(found.select("f1_hz_mean", "f2_hz_mean", "f3_hz_mean"), [rhotic, plain], rtol=0.05)

    listing = write(
        "list.csv", "Speaker,File,start,end,rating\nbob,long.wav,0.4,0.8,0.9\nbob,long,0,0.4,0.1\n"
    )
    listed = prepare(listing, Recipe(label="rating", thresholds=0.5, classes="derhotic,rhotic")).samples
    assert listed["label"].to_list() == ["rhotic", "derhotic"]
    assert_allclose(listed["f3_hz_mean"], found["f3_hz_mean"], rtol=0.02)
    with pytest.raises(UserError, match=r"list.csv, row 2, column 'file': there is no file 'gone.wav'"):
        prepare(write("list.csv", "participant,file,label\na,gone.wav,r\n"))


def test_a_saved_recipe_gives_a_phone_the_same_features(write, wearfair, tmp_path):
    write("study/ann.csv", readings())
    write("study/labels.csv", "start,end,label\n0,60,rest\n60,120,walk\n")
    result = wearfair("prepare", "study", "--window", "20s", "--out", "s.csv.gz", "--save-recipe", "r.toml")
    assert "6 rows, 1 participants, 10 features" in result.stdout
    trained = read_samples(tmp_path / "s.csv.gz")
    phone = prepare(write("phone/today.csv", readings()).parent, tmp_path / "r.toml", participant="me")
    np.testing.assert_array_equal(read_samples(phone.samples, features=trained.features).x, trained.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "a.csv"], "would replace"),
        (["--out", "b.csv", "--window", "soon"], "'soon' is not a span"),
        (["--out", "b.csv", "--horizon", "1h"], "--horizon has no use with the kind 'sensors'"),
    ],
)
def test_mistakes_end_with_one_message(write, wearfair, options, message):
    path = write("a.csv", readings())
    result = wearfair("prepare", "a.csv", *options)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr
    assert path.read_text() == readings()


def test_importing_is_light_enough_for_a_phone():
    heavy = {"scipy", "torch", "sklearn", "pandas"}
    code = f"import sys, wearfair.data.prepare; print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
