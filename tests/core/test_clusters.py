from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import wearfair
from wearfair.model.router import Router
from wearfair.strategies.acceptance import Offer, accepted
from wearfair.strategies.flare import find_clusters, pretrain
from wearfair.strategies.flare.mixture import embed, partitions
from wearfair.strategies.training import Objective, Trainer
from wearfair.sums.federation import Total


def best_partition(prototypes, rows):
    return min(partitions(embed(prototypes, 0), rows, 6, 0), key=lambda partition: partition.bic).cluster


@pytest.mark.parametrize("seed", range(3))
def test_one_blob_gives_one_cluster_however_many_rows_it_stands_for(seed):
    rng = np.random.default_rng(seed)
    assert not best_partition(rng.normal(size=(64, 20)), rng.uniform(1e4, 1e5, 64)).any()


def test_three_blobs_give_three_clusters():
    rng, truth = np.random.default_rng(0), np.arange(90) % 3
    cluster = best_partition(rng.normal(size=(90, 20)) + 15 * np.eye(20)[truth], np.full(90, 50.0))
    assert len(set(zip(truth, cluster, strict=True))) == len(set(cluster)) == 3


def test_a_hidden_subgroup_is_found_and_gains_from_adaptation():
    """A third of rows come from a sensor that reads differently, and for which the rule is another.

    Pretraining is cut short, so that it has learned the majority's rule only.
    """
    rng, rows = np.random.default_rng(0), 40 * 80
    hidden, signal = rng.random(rows) < 0.3, rng.normal(size=rows)
    table = pl.DataFrame(
        {
            "participant": np.arange(rows) // 80,
            "label": np.where(hidden, np.abs(signal) > 0.67, signal > 0).astype(int),
            "signal": signal,
            **{f"marker_{n}": hidden * 1.0 for n in range(8)},
        }
    )
    config = {
        "inputs": {"personal_baseline": False},
        "training": {"rounds": 2, "server_rate": 0.002},
        "flare": {"adaptation_rate": 0.05, "adaptation_rounds": 40},
    }
    predictions = wearfair.simulate(table, folds=1, config=config).predictions
    predictions = predictions.with_columns(hidden=hidden[predictions["row"]])
    purity = predictions.group_by("cluster").agg(pl.col("hidden").mean())["hidden"]
    assert ((purity < 0.05) | (purity > 0.95)).all()
    subgroup = predictions.filter("hidden")
    before, after = (
        (subgroup[name] == subgroup["label"]).mean() for name in ("pretrained_prediction", "prediction")
    )
    assert after > max(0.8, before + 0.15)


def halves(trunk):
    """Two clusters, cut along the predicted class's confidence, and a third that no row is near."""
    width = trunk.network.widths[trunk.encoder_depth] + 2
    prototypes = torch.zeros(3, width, dtype=torch.float64)
    prototypes[:2, -2], prototypes[2] = torch.tensor([0.0, 0.3]), 100
    return replace(
        trunk,
        router=Router(torch.zeros(width).double(), torch.ones(width).double(), prototypes, torch.arange(3)),
    )


@pytest.fixture
def clustered(make_job, make_table):
    job, events = make_job(make_table(participants=45, rows=54), training={"rounds": 30})
    trunk = halves(pretrain(job))
    good = trunk.pretrained[:, -trunk.head.size :].repeat(3, 1, 1)
    backwards = good.clone()
    for view in trunk.head.layers(backwards.flatten(0, 1))[-1]:
        view.neg_()
    return job, events, trunk, good, backwards


def test_a_harmful_average_is_refused_and_a_helpful_one_accepted(clustered):
    job, events, trunk, good, backwards = clustered
    assert torch.equal(accepted(job, "adaptation", trunk, good, [Offer(1, "average", backwards)]), good)
    assert events[-3].f1_after < events[-3].f1_before

    start = torch.stack([good[0], *backwards[1:]])
    best = accepted(job, "adaptation", trunk, start, [Offer(2, "average", good)])
    assert torch.equal(best[:2], good[:2])
    assert [event.accepted for event in events[-3:]] == [False, True, False]
    assert events[-2].pooled_after > events[-2].pooled_before


@pytest.mark.parametrize(("rule", "accepting"), [("pooled", []), ("cluster", [0])])
def test_a_gain_for_one_cluster_is_refused_if_everyone_together_loses(rule, accepting, clustered):
    job, events, trunk, good, _ = clustered
    others = [[[0, 0], [0, 40]], [[0, 0], [0, 0]]]
    standing, offered = [[[90, 0], [10, 0]], *others], [[[70, 20], [4, 6]], *others]
    job.federation.sum = lambda task: Total(
        np.stack([standing, offered], 1).astype(float), 5, np.ones(3, bool)
    )
    accepted(job, "adaptation", trunk, good, [Offer(1, "checkpoint", good)], rule)
    assert [event.cluster for event in events[-3:] if event.accepted] == accepting


def test_a_cluster_in_which_no_one_has_rows_keeps_its_model(clustered):
    job, _, trunk, good, _ = clustered
    trainer = Trainer(job, "adaptation", trunk, Objective("adaptation", {"beta": 0.01, "lambda": 0.5}), good)
    assert trainer.round(1)
    assert [torch.equal(*pair) for pair in zip(trainer.heads, good, strict=True)] == [False, False, True]


def test_three_correct_rows_give_one_cluster_and_a_note(make_job, make_table):
    table = make_table().with_columns(
        label=pl.when(pl.int_range(pl.len()) % 270 == 0).then(pl.lit("no")).otherwise(pl.lit("yes"))
    )
    job, events = make_job(table, flare={"most_clusters": 6}, training={"rounds": 1})
    trunk = pretrain(job)
    trunk.network.layers(trunk.pretrained)[-1].bias[..., 0] = 100
    assert find_clusters(job, trunk).clusters == 1
    assert "too few rows were classified correctly" in events[-1].text
