"""`wearfair compare`: its figures, its files, and resuming."""

import shutil
import signal
import time
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from programs import Program, run_wearfair
from sklearn.metrics import f1_score

import wearfair
from wearfair.errors import UserError
from wearfair.model.losses import LOSSES
from wearfair.report.comparison import Entry, _scale
from wearfair.settings import Settings
from wearfair.simulation import compare_trials
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.compare import compare
from wearfair.simulation.compare_trials import Trials, Variant
from wearfair.strategies import STRATEGIES

QUICK = Settings().but(
    folds=2,
    network={"encoder": (8,), "members": 1},
    training={"rounds": 6, "server_rate": 0.1},
    flare={"most_clusters": 1, "adaptation_rounds": 2},
)


def test_the_figures_are_those_of_a_simulation(frames):
    samples, attributes = frames
    table = compare(samples, attributes=attributes, strategies="flare", seeds=1, config=QUICK).table
    run = wearfair.simulate(samples, attributes=attributes, config=QUICK)
    flare, fedavg = (
        table.row(by_predicate=pl.col("strategy") == name, named=True) for name in ("flare", "fedavg")
    )
    for row, column in [(flare, "prediction"), (fedavg, "baseline_prediction")]:
        assert row["f1"] == pytest.approx(
            f1_score(run.predictions["label"], run.predictions[column], average="macro")
        )
    assert flare["benefit"] == pytest.approx(run.audit.bhe.benefit.value)
    assert flare["worst_tenth"] == pytest.approx(run.audit.worst_tenth.f1.value)
    assert fedavg["benefit"] == 0


def test_every_strategy_copes_with_gaps_unlabelled_rows_and_a_class_of_one_row(frames):
    samples, attributes = frames
    row = pl.int_range(pl.len())
    samples = samples.head(1600).with_columns(
        pl.when(row == 1).then(pl.lit("rare")).when(row % 7 > 0, row >= 80).then("label").alias("label"),
        pl.when(row % 5 > 0).then("weak"),
        empty=pl.lit(None, pl.Float64),
        time=row,
    )
    table = compare(
        samples, attributes=attributes.slice(2), strategies="all", label_delay=1, seeds=1, config=QUICK
    ).table
    assert set(table["strategy"]) == set(STRATEGIES)
    assert table["f1"].min() > 0.2
    assert table["seconds"].min() > 0


def test_shared_sums_change_no_prediction(frames, tmp_path):
    cohort = load_cohort(*frames)
    variants = [
        Variant(rule, STRATEGIES["flare"], QUICK.but(flare={"acceptance": rule}))
        for rule in ("pooled", "always")
    ]
    together, alone = Trials(cohort, tmp_path / "together"), Trials(cohort, tmp_path / "alone")
    list(together.run(variants, [0]))
    list(alone.run(variants[1:], [0]))
    assert_frame_equal(together.predictions(variants[1], 0), alone.predictions(variants[1], 0))


def test_only_what_has_changed_is_trained_again(frames, tmp_path):
    samples, attributes = frames

    def trained(**changes):
        left = []
        given = {
            "data": samples,
            "attributes": attributes,
            "strategies": "reweighing",
            "seeds": 1,
            "config": QUICK,
        }
        compare(**given | changes, out=tmp_path, progress=left.append)
        return left[0]

    assert trained() == 4
    assert trained() == 0
    assert trained(strategies=["reweighing", "fedavg+inputs"]) == 2
    assert trained(attributes=attributes.with_columns(pl.col("skin").reverse())) == 2
    assert trained(config=QUICK.but(training={"rounds": 5})) == 4
    assert trained(data=samples.with_columns(pl.col("weak") + 1)) == 4


def test_the_page_keeps_earlier_strategies_and_runs_link_to_it_and_both_show_a_leak(frames, tmp_path):
    samples = frames[0].with_columns(copy=pl.col("label").rank("dense"))
    run = wearfair.simulate(samples, strategy="fedavg", folds=1, config=QUICK, out=tmp_path / "run")
    assert [finding.column for finding in run.findings if finding.topic == "leak"] == ["copy"]
    for name in ("qffl", "fedprox"):
        table = compare(samples, strategies=name, seeds=1, config=QUICK, out=tmp_path / "all three").table
    assert set(table["strategy"]) == {"fedavg", "qffl", "fedprox"}
    assert table.select(pl.col("change").is_between("change_low", "change_high").all()).item()
    page, report = (
        (tmp_path / name).read_text() for name in ("all three/comparison.html", "run/report.html")
    )
    assert "qffl" in page
    assert 'href="../all%20three/comparison.html"' in report
    assert all("Possible leak in &#39;copy&#39;" in text for text in (page, report))


def test_a_trifling_difference_looks_like_one():
    scores = {"fedavg": 0.591, "other": 0.592}
    rows = [
        Entry({"strategy": name, "f1": f1, "f1_low": None, "f1_high": None}) for name, f1 in scores.items()
    ]
    scale = _scale(rows, "f1")
    assert 0 < scale.at(0.592) - scale.at(0.591) <= 1


def test_without_attributes_there_is_no_bhe(frames, tmp_path):
    result = compare(frames[0], strategies="qffl", seeds=1, config=QUICK, out=tmp_path)
    assert result.table["benefit"].count() == 0
    assert result.table["worst_tenth"].count() == 2
    assert any("no attributes" in note for note in result.notes)


def test_the_command_resumes_after_it_is_killed(frames, tmp_path):
    samples, attributes = frames
    samples.write_csv(tmp_path / "$a_$.csv")
    attributes.write_csv(tmp_path / "people.csv")
    (tmp_path / "quick.toml").write_text(QUICK.toml())
    options = (
        "--data $a_$.csv --attributes people.csv --config quick.toml --strategies jtt,gog --seeds 2 --out out"
    )
    command, trials = ["compare", *options.split()], tmp_path / "out/trials"

    first = Program(*command, cwd=tmp_path)
    while not list(trials.glob("[!.]*.json")) and first.poll() is None:
        time.sleep(0.005)
    first.kill()
    assert first.wait() == -signal.SIGKILL
    kept = {path: path.stat().st_mtime_ns for path in trials.glob("[!.]*.json")}
    done = run_wearfair(*command, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert f"Folds left to train: {12 - len(kept)}" in done.stdout
    assert "gog*" in done.stdout
    assert all(path.stat().st_mtime_ns == written for path, written in kept.items())
    unbroken = compare(samples, attributes=attributes, strategies="jtt,gog", seeds=2, config=QUICK).table
    written = pl.read_csv(tmp_path / "out/comparison.csv")
    assert_frame_equal(written.drop("seconds"), unbroken.drop("seconds"), check_dtypes=False, abs_tol=1e-5)
    assert ElementTree.parse(tmp_path / "out/comparison.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategies": "flair"}, "no strategy 'flair'. Choose from flare"),
        ({"strategies": "group-dro"}, "Give them with --attributes"),
        ({"seeds": 0}, "number of seeds"),
        ({"folds": 61}, "61 folds need as many participants"),
        ({"config": {"privacy": {"epsilon": 1}}}, "Remove epsilon"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(frames, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        compare(frames[0], out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_someone_elses_folder_is_left_alone(frames, tmp_path):
    (tmp_path / "comparison.csv").write_text("mine")
    with pytest.raises(UserError, match="not by an earlier comparison"):
        compare(frames[0], out=tmp_path)


def test_a_trial_is_stale_once_the_code_changes(monkeypatch, tmp_path):
    def key():
        trials = compare_trials.Trials(load_cohort(participants=15), tmp_path)
        return trials.key(compare_trials.Variant("fedavg", STRATEGIES["fedavg"], wearfair.Settings()), 0)

    keys = [key(), key()]
    for loss in (lambda batch: batch.cross_entropy * 2, lambda batch: batch.cross_entropy * 3):
        monkeypatch.setitem(LOSSES, "mine", loss)
        keys.append(key())
    source = shutil.copytree(Path(wearfair.__file__).parent, tmp_path / "wearfair")
    (source / "model/losses.py").write_text("edited = True")
    monkeypatch.setattr(compare_trials, "__file__", str(source / "simulation/compare_trials.py"))
    monkeypatch.setattr(compare_trials, "code_digest", compare_trials.code_digest.__wrapped__)
    assert keys[0] == keys[1]
    assert len({*keys, key()}) == 4
