"""`prepare --raw`, against the files' own values and signals whose samples are known."""

import re
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from data.made_up import actigraph
from numpy.testing import assert_allclose, assert_array_equal

from wearfair.data.check import check
from wearfair.data.prepare import Recipe, prepare
from wearfair.data.samples import read_samples
from wearfair.errors import UserError


def steps(samples, channel):
    return samples.select(pl.selectors.starts_with(f"{channel}[")).to_numpy()


@pytest.fixture
def raw(write):
    def raw(seconds, window="2s", rate=None, **channels):
        path = write("p1.csv", pl.DataFrame({"time": seconds, **channels}, nan_to_null=True).write_csv())
        return prepare(path, Recipe(raw=True, window=window, rate=rate, time_unit="s"))

    return raw


def test_motionsense_keeps_the_files_values(exports, wearfair, tmp_path):
    folder = exports / "motionsense/A_DeviceMotion_data"
    options = ["--pattern", "{label}_*/sub_{participant}.csv", "--rate", 50, "--window", "2.56s", "--raw"]
    done = wearfair("prepare", folder, *options, "--out", "raw.csv", "--save-recipe", "recipe.toml")
    assert "1,536 features" in done.stdout, done.stderr
    assert Recipe.load(tmp_path / "recipe.toml").raw
    samples = read_samples(tmp_path / "raw.csv")
    for path in folder.glob("*/*.csv"):
        file = pd.read_csv(path, index_col=0)
        assert samples.features == tuple(f"{name}[{step}]" for name in file for step in range(128))
        own = samples.select([path.stem.removeprefix("sub_")])
        found = own.x[own.y == own.classes.index(path.parent.name[:3])]
        whole = file.to_numpy()[: len(file) // 128 * 128]
        assert_array_equal(found.reshape(-1, 12, 128), whole.reshape(-1, 128, 12).transpose(0, 2, 1))


def test_e4_channels_share_one_grid(exports):
    samples = prepare(exports / "empatica_e4", Recipe(raw=True, window="4s", step="1m")).samples
    assert samples.width == 3 + 7 * 128
    row = samples.filter(time=datetime(2013, 2, 20, 18, 9, 4))
    start = (datetime(2013, 2, 20, 18, 9) - datetime(2013, 2, 20, 17, 55, 19)).seconds

    def own(name, rate):
        values = np.loadtxt(exports / "empatica_e4/S01" / f"{name}.csv", delimiter=",", skiprows=2)
        return values[rate * start :][: 4 * rate]

    assert_array_equal(steps(row, "acc_y")[0], own("ACC", 32)[:, 1] / 64)
    assert_allclose(steps(row, "eda")[0], np.interp(np.arange(128) / 8, np.arange(16), own("EDA", 4)))
    assert np.corrcoef(steps(row, "bvp")[0], own("BVP", 64)[::2])[0, 1] > 0.999


@pytest.mark.parametrize(("rate", "late"), [(50, 0.007), (30, 0), (25.6, 0.02)])
def test_even_readings_are_kept_whatever_their_phase_and_rounding(raw, rate, late):
    values = np.random.default_rng(0).normal(size=int(50 * rate))
    prepared = raw(np.round(late + np.arange(len(values)) / rate, 3), "5s", a=values)
    assert prepared.recipe.rate == rate
    assert_array_equal(steps(prepared.samples, "a").ravel(), values)


def test_a_lower_rate_keeps_slow_waves_and_drops_quick_ones(raw):
    seconds = np.arange(2000) / 100
    slow, quick = np.sin(2 * np.pi * seconds), np.sin(2 * np.pi * 9 * seconds)
    samples = raw(seconds, "4s", 10, slow=slow, quick=quick).samples
    assert_allclose(steps(samples, "slow")[:, 3:-3], slow[::10].reshape(5, 40)[:, 3:-3], atol=0.02)
    assert np.abs(quick[::10]).max() > 0.9  # what taking every tenth reading would give
    assert np.abs(steps(samples, "quick")[:, 3:-3]).max() < 0.02


def test_uneven_times_are_put_on_the_grid(raw):
    seconds = np.arange(1000) / 50 + np.random.default_rng(0).uniform(0, 0.012, 1000)
    found = steps(raw(seconds, clock=seconds).samples, "clock")
    assert found.shape[1] == 100
    assert_allclose(np.diff(found)[:, :-1], 0.02, atol=0.002)  # each end may snap to a reading 1 ms off
    assert not np.isnan(found).any()


def test_readings_that_share_a_second_are_spread_over_it(raw):
    values = np.random.default_rng(0).normal(size=200)
    assert_array_equal(steps(raw(np.arange(200) // 20, a=values).samples, "a").ravel(), values)


@pytest.mark.parametrize("rate", [10, 20, 40])
def test_gaps_stay_missing(raw, rate):
    seconds = np.arange(200) / 20
    kept = (seconds < 4.5) | (seconds >= 5.5)
    blank = np.where(seconds == 7, np.nan, 1.0)
    found = steps(raw(seconds[kept], rate=rate, a=blank[kept]).samples, "a").ravel()
    grid = np.arange(10 * rate) / rate
    assert_array_equal(np.isnan(found), ((grid >= 4.5) & (grid < 5.5)) | ((grid >= 7) & (grid < 7.05)))
    assert_allclose(found[~np.isnan(found)], 1)


@pytest.mark.parametrize("rate", [7, 60])
def test_a_window_uses_nothing_after_its_end(raw, rate):
    rng = np.random.default_rng(0)
    seconds, values = np.cumsum(rng.uniform(0.02, 0.08, 400)), rng.normal(size=400)
    before = raw(seconds, rate=rate, a=values).samples
    after = raw(seconds, rate=rate, a=np.where(seconds >= 10, 50, values)).samples
    assert before.filter(pl.col("time") <= 10).equals(after.filter(pl.col("time") <= 10))
    assert not before.equals(after)


def test_raw_actigraph_and_counts_have_windows(write):
    values = np.random.default_rng(0).normal(size=(300, 3)).round(3)
    lines = [",".join(map(str, row)) for row in values]
    path = write("raw/p1.csv", actigraph(lines, "00:00:00", 12))
    samples = prepare(path, Recipe(raw=True, window="5s")).samples
    assert_array_equal(steps(samples, "Accelerometer Y").ravel(), values[:, 1])

    counts = np.arange(2880) % 50
    path = write("counts/p1.csv", actigraph([*map(str, counts)], mode=0))
    assert_array_equal(steps(prepare(path, Recipe(raw=True, window="1d")).samples, "Axis1").ravel(), counts)


def test_the_docs_command_puts_two_rates_on_one_grid(write, wearfair, tmp_path):
    for who, rate in (("p1", 25), ("p2", 5)):
        seconds = np.arange(20 * rate) / rate
        readings = pl.DataFrame({"time": 1_700_000_000 + seconds, "ramp": seconds})
        write(f"recordings/{who}.csv", readings.write_csv())
    write("stages.csv", "start,end,label\n0,8,rest\n8,20,walk\n")
    page = (Path(__file__).parents[2] / "docs/prepare.md").read_text()
    [line] = re.findall(r"^wearfair (.* --raw .*)", page, re.M)
    assert not wearfair(*line.split()).stderr
    samples = pl.read_csv(tmp_path / "raw.csv")
    assert samples["label"].to_list() == (["rest"] * 2 + ["walk"] * 3) * 2
    assert_allclose(steps(samples, "ramp").ravel(), np.tile(np.arange(200) / 10, 2), atol=0.101)


def test_refusals(raw, write):
    seconds = np.arange(6000) / 100
    with pytest.raises(UserError, match=r"12,000 features, from 2 channels of 6,000 steps.*9,996.*--window"):
        raw(seconds, "1m", a=seconds % 1, b=seconds % 2)
    with pytest.raises(UserError, match="fewer than two steps"):
        raw(seconds, "1s", 1, a=seconds % 1)
    with pytest.raises(UserError, match="the kind 'daily' has none"):
        prepare(write("days.csv", "id,date,steps\na,2024-01-01,5\n"), Recipe(raw=True))


def test_check_speaks_of_channels_and_not_of_steps():
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=400)
    counts = rng.integers(10, size=(400, 300)).astype(float)
    counts[:5, :5] = np.diag([99, 150, 120, 80, 60])  # 99 stands out in its column, but not in its channel
    channels = {
        "counts": counts,
        "flat": np.ones((400, 300)),
        "told": rng.random((400, 300)) + label[:, None],
    }
    columns = {f"{name}[{n}]": values[:, n] for name, values in channels.items() for n in range(300)}
    checked = check(pl.DataFrame({"participant": np.arange(400) // 20, "label": label, **columns}))
    assert [column.name for column in checked.columns] == ["counts[0..299]", "flat[0..299]", "told[0..299]"]
    assert [(finding.topic, finding.column) for finding in checked.findings] == [
        ("constant", "flat[0..299]"),
        ("leak", "told[0..299]"),
    ]
    assert not checked.notes
