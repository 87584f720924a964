"""Whole runs: with masks against without, as a curious server sees one, and under a budget."""

import json
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chisquare

from wearfair.cli.main import main
from wearfair.client.node import Node
from wearfair.errors import UserError
from wearfair.fairness.groupings import declare
from wearfair.server.app import train
from wearfair.server.evaluation import compare, evaluate
from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.folds import make_folds
from wearfair.simulation.grid import LocalGrid
from wearfair.simulation.run import simulate
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.strategies.flare import clustering
from wearfair.strategies.job import Job
from wearfair.strategies.private_scaling import fit_private_inputs
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.ledger import Ledger
from wearfair.tasks.training import Train

SHORT = {
    "network": {"encoder": [8, 4], "members": 1},
    "training": {"rounds": 6, "check_every": 1, "server_rate": 0.05},
    "flare": {"adaptation_rounds": 4, "share_every": 2},
}


@pytest.fixture(autouse=True)
def _without_umap(monkeypatch):
    """It takes long to import, and sees nothing but what the server already has."""
    monkeypatch.setattr(clustering, "embed", lambda prototypes, seed: prototypes[:, :2])


def cohort_of(people, days=60):
    samples, attributes = synthetic_cohort(people)
    return samples.filter(pl.col("time") < days), attributes


def test_masks_change_predictions_only_by_rounding(monkeypatch):
    rows = cohort_of(22)[0]
    plain, masked = (simulate(rows, folds=1, config=SHORT, secure=on) for on in (False, True))
    # Up to the clusters, since a rounding can move a prototype, and so change those.
    networks = masked.model.pretrained, plain.model.pretrained
    assert_frame_equal(*(network.predict(rows).select("^p_.*$") for network in networks), abs_tol=2e-3)
    assert networks[0].heads.allclose(networks[1].heads, atol=5e-3)

    monkeypatch.setattr(Train, "partial_sums", Train.answer)  # each update is rounded alone, as under masks
    rounded_alike = simulate(rows, folds=1, config=SHORT)
    assert masked.predictions.equals(rounded_alike.predictions)
    assert masked.model.heads.equal(rounded_alike.model.heads)


def test_all_that_a_server_receives_is_masked_and_each_fixed_figure_is_asked_once(recording):
    cohort = load_cohort(*cohort_of(45, days=95))
    names = cohort.samples.participants
    roles = dict(zip(names, ["training"] * 18 + ["validation"] * 16 + ["held_out"] * 11, strict=True))
    grid = recording([Node(cohort.samples.select([name]), roles, cohort.attributes) for name in names])
    federation = grid.federation()
    trained = train(Job(federation, cohort.manifest, Settings.of(SHORT)))
    for survey in (compare, evaluate):
        survey(federation, *trained, [declare(cohort.attributes["sex"])])

    sent = defaultdict(list)
    for reply in grid.received:
        for name, record in reply.content.items():
            sent[name].append(dict(record))
    assert sent.keys() == {"participants", "holder", "masked", "masks"}
    assert {tuple(sorted(record.values())) for record in sent["participants"]} == {(0, 0, 1)}
    openings = b"".join(record["answer"][:32] for record in sent["masked"])
    assert chisquare(np.bincount(np.frombuffer(openings, np.uint8))).pvalue > 1e-9
    assert min(question.sum.size for question in grid.questions) >= 5
    surveys = Counter(
        (question.task.role, question.task.name) for question in grid.questions if question.task.pause is None
    )
    assert surveys.pop(("validation", "confusion")) == 3  # the baseline, pretraining and adaptation
    assert surveys.pop(("held_out", "served_below")) == 3  # each at other points
    assert set(surveys.values()) == {1}


def test_under_epsilon_every_release_is_noised_and_the_plan_fits_the_budget():
    cohort, settings = load_cohort(*cohort_of(500, days=20)), Settings().but(privacy={"epsilon": 20})
    grid = LocalGrid([Node(cohort.samples, make_folds(cohort.samples, 1, 0)[0].roles, cohort.attributes)])
    asked = []
    federation = Federation(grid, Rules(), ledger=Ledger(budget=settings.privacy.budget), watch=asked.append)
    trained = train(Job(federation, cohort.manifest, settings))
    attributes = [declare(cohort.attributes["sex"])]
    compare(federation, *trained, attributes)
    audit = evaluate(federation, *trained, attributes)

    assert {sent.task.share.purpose for sent in asked} == {
        "scaling",
        "updates",
        "prototypes",
        "decisions",
        "evaluation",
    }
    for sent in asked:
        task = sent.task
        planned = settings.privacy.budget.planned(task.role, task.share)
        assert (task.bound / sent.sum.noise) ** 2 / sent.sum.size == pytest.approx(planned)
    assert 15 < federation.ledger.entries.epsilon_spent < 20
    assert audit.noisy
    assert audit.f1.value > 0.55


def test_private_scaling_finds_features_in_any_unit(recording):
    rng, centres, spreads = np.random.default_rng(0), [0, 36.5, 10_000, 3e5, -2e-3], [1, 0.4, 0.1, 1e5, 1e-4]
    values = pl.DataFrame(rng.normal(centres, spreads, (8000, 5)))
    rows = values.with_columns(participant=np.arange(8000) // 4, label=np.arange(8000) % 2)
    cohort, settings = load_cohort(rows), Settings().but(privacy={"epsilon": 8})
    grid = recording([Node(cohort.samples, dict.fromkeys(cohort.samples.participants, "training"))], False)
    job = Job(
        Federation(grid, Rules(), ledger=Ledger(budget=settings.privacy.budget)), cohort.manifest, settings
    )
    knots = fit_private_inputs(job).knots.numpy()
    np.testing.assert_allclose((knots.mean(1) - centres) / spreads, 0, atol=0.5)
    np.testing.assert_allclose(np.log(np.diff(knots)[:, 0] / 6 / spreads), 0, atol=0.7)


def test_the_command_warns_first_and_marks_what_is_unprotected(tmp_path, monkeypatch, capsys):
    cohort_of(30)[0].write_csv(tmp_path / "rows.csv")
    options = ["--data", tmp_path / "rows.csv", "--epsilon", 0.5, "--secure", "--out", tmp_path / "run"]
    monkeypatch.setattr("sys.argv", ["wearfair", "simulate", *map(str, options)])
    with pytest.raises(SystemExit, match="0"):
        main()
    said = " ".join(capsys.readouterr().out.split())
    assert said.index("will leave little but noise") < said.index("Fold 0")
    assert "ε = 0.5 and δ = 1e-06" in said
    assert "predictions.csv" in (tmp_path / "run" / "UNPROTECTED.txt").read_text(encoding="utf-8")
    assert json.loads((tmp_path / "run" / "report.json").read_bytes())["noisy"]
    assert "1,800" not in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 5}, "covers one split"),
        ({"epsilon": 0}, "privacy.epsilon"),
        ({"strategy": "arl"}, "must be flare, flare-paper or fedavg"),
        ({"num_clients": 20}, "21 or more"),
        ({"config": {"privacy": {"ranges": {"steps": [5, 1]}}}}, "from low to high"),
        ({"config": {"privacy": {"ranges": {"stepz": [1, 5]}}}}, "names stepz"),
    ],
)
def test_what_a_budget_cannot_cover_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        simulate(**{"epsilon": 100, "num_clients": 25, **arguments})


def test_epsilon_changes_only_the_defaults_that_nobody_chose(tmp_path):
    private = Settings().but(privacy={"epsilon": 1})
    assert private.network != Settings().network
    assert Settings.of({"network": {"members": 3}, "privacy": {"epsilon": 1}}).network.members == 3
    for saved in (Settings(), private):
        (tmp_path / "saved.toml").write_text(saved.toml())
        read = Settings.of(tmp_path / "saved.toml").but(folds=1, privacy={"epsilon": 1})
        assert read.model_dump() == private.model_dump()
