"""Each method does what it is for, on a case planted for it."""

import numpy as np
import pytest
import torch
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from sklearn.ensemble import HistGradientBoostingClassifier

from wearfair.model.losses import LOSSES
from wearfair.model.model import Model
from wearfair.model.network import Network, forward
from wearfair.model.step import Batch, trainable
from wearfair.strategies.baselines.george import George, subclasses
from wearfair.strategies.baselines.gog import graph
from wearfair.strategies.baselines.multicalibration import Multicalibration, fit_patches, patched
from wearfair.strategies.baselines.pooled import pooled_rows, train_pooled
from wearfair.strategies.baselines.reckoner import Reckoner, Refinement
from wearfair.strategies.baselines.reweighing import independent
from wearfair.strategies.training import Objective, Trainer, new_trunk


def test_fedavg_fails_the_minority(planted, benign):
    assert (benign > 0.5)[planted.ill & planted.dark].mean() < 0.3
    assert (benign > 0.5)[planted.ill & ~planted.dark].mean() > 0.99


@pytest.mark.parametrize(
    ("name", "tuning"),
    [
        ("arl", {"speed": 4.0}),
        ("gog", {}),
        ("jtt", {"upweight": 4.0}),
        ("qffl", {"q": 1.0}),
        ("george", {"step": 0.1}),
        ("group-dro", {"step": 0.1}),
        ("constrained", {"penalty": 2.0}),
    ],
)
def test_the_method_lowers_the_loss_on_the_minoritys_illness(planted, benign, name, tuning):
    risk = planted.risk(name, **tuning)
    before, after = (-np.log(each[planted.ill & planted.dark]).mean() for each in (benign, risk))
    assert after < 0.9 * before
    assert ((risk > 0.5) == planted.ill).mean() > 0.7


@pytest.mark.parametrize(
    ("name", "tuning"),
    [
        ("fedprox", {"mu": 0.0}),
        ("qffl", {"q": 0.0}),
        ("jtt", {"upweight": 1.0}),
        ("distillation", {"alpha": 0.0}),
        ("arl", {"warm_up": 1.0}),
    ],
)
def test_with_its_one_idea_turned_off_the_method_is_fedavg(planted, benign, name, tuning):
    np.testing.assert_allclose(planted.risk(name, **tuning), benign, atol=2e-3)


def test_pooling_alone_changes_little(planted, benign):
    job = planted.strategy("gog").job
    trunk = new_trunk(job)
    model = train_pooled(
        job, trunk, pooled_rows(job, trunk.inputs, "training"), lambda batch, _: batch.cross_entropy
    )
    assert np.abs(model.classify(planted.held_out).probabilities[:, 1] - benign).mean() < 0.02


def test_fedprox_holds_local_training_back(planted, small):
    job = planted.strategy("fedprox", small.but(training={"server": "average", "local_steps": 30})).job

    def drift(mu):
        trainer = Trainer(job, "training", new_trunk(job), Objective("proximal", {"mu": mu}))
        start = trainer.heads
        trainer.round(1)
        return (trainer.heads - start).norm()

    assert drift(5.0) < drift(0.0) / 2


def test_arls_adversary_climbs_the_papers_objective():
    generator = torch.Generator().manual_seed(0)
    layers, adversary = (
        trainable(Network(widths).layers(Network(widths).initial(1, generator)))
        for widths in [(3, 2), (5, 1)]
    )
    inputs, labels = (
        torch.randn(1, 50, 3, generator=generator),
        torch.randint(2, (1, 50), generator=generator),
    )
    arrays = {"class_weights": np.ones(2, np.float32), "means": np.ones((1, 1, 2), np.float32)}
    batch = Batch(
        layers, adversary, forward(layers, inputs), labels, inputs, {"warming": False, "speed": 1.0}, arrays
    )
    LOSSES["adversarial"](batch)
    arrays["means"] = torch.stack(batch.figures, 1)[None].numpy()
    leaves = [layers[0].weight, adversary[0].weight]
    ours = torch.autograd.grad(LOSSES["adversarial"](batch).mean(), leaves, retain_graph=True)

    score = forward(adversary, torch.cat([inputs, torch.eye(2)[labels]], -1)).logits[..., 0].sigmoid()
    papers = torch.autograd.grad(((1 + score / score.mean()) * batch.cross_entropy).mean(), leaves)
    torch.testing.assert_close(2 * ours[0], papers[0])
    torch.testing.assert_close(2 * ours[1], -papers[1])


def test_a_student_learns_its_teachers_softened_labels(planted, benign):
    student = planted.risk("distillation", alpha=1.0, temperature=4.0)
    assert ((student > 0.5) == (benign > 0.5)).mean() > 0.97
    assert np.abs(student - 0.5).mean() < 0.7 * np.abs(benign - 0.5).mean()


def test_reckoner_splits_by_confidence_and_shares_what_the_unsure_network_knows(planted, small):
    reckoner = planted.strategy("reckoner", small.but(training={"rounds": 100}), threshold=0.9)
    job, trunk = reckoner.job, new_trunk(reckoner.job)
    high, low = reckoner.identify(trunk)
    sure, unsure = (
        Model(job.manifest, trunk, heads).classify(planted.held_out).probabilities[:, 1]
        for heads in (high, low)
    )
    obvious = planted.ill & ~planted.dark
    assert sure[obvious].mean() > unsure[obvious].mean() + 0.1

    def distance(sharing):
        trainer = Refinement(job, trunk, high, low, Reckoner.tuning | {"sharing": sharing})
        for number in range(1, 11):
            trainer.round(number)
        return (trainer.heads - low).norm()

    assert distance(0.2) < distance(0.0) / 2


def test_reckoner_learns(planted, benign):
    assert ((planted.risk("reckoner") > 0.5) == planted.ill).mean() > (
        (benign > 0.5) == planted.ill
    ).mean() - 0.02


def test_george_finds_a_hidden_subclass():
    hidden = np.arange(600) % 10 == 0
    found = subclasses(np.random.default_rng(0).normal(5 * hidden[:, None], 1, (600, 8)), George.tuning, 0)
    assert ((found == found[0]) == hidden).all()


def test_the_graph_of_gradients_joins_only_neighbours():
    points = torch.tensor([[0.0], [1.0], [10.0], [11.0]])
    torch.testing.assert_close(graph(points, 1), torch.block_diag(*torch.full((2, 2, 2), 0.5)))


def test_reweighing_gives_the_papers_weights():
    # The worked example of Kamiran and Calders: four of five men are hired, and two of five women.
    hired, man = torch.tensor([1, 1, 1, 1, 0, 0, 0, 1, 0, 1]), torch.tensor([1.0] * 5 + [0.0] * 5)
    weights = independent(hired, torch.stack([man, 1 - man], 1), passes=1)
    torch.testing.assert_close(weights[[0, 4, 5, 7]], torch.tensor([0.75, 2, 2 / 3, 1.5]))


def test_reweighing_evens_out_who_is_called_ill(unequal_rates):
    case = unequal_rates
    before, after = (
        demographic_parity_difference(case.ill, case.risk(name) > 0.5, sensitive_features=case.dark)
        for name in ("fedavg", "reweighing")
    )
    assert after < before / 2


def test_thresholds_equalise_the_odds_and_keep_a_useful_model(unequal_rates):
    case = unequal_rates
    before, after = (case.risk(name) > 0.5 for name in ("fedavg", "equalised-odds"))
    gaps = [
        equalized_odds_difference(case.ill, each, sensitive_features=case.dark) for each in (before, after)
    ]
    assert gaps[0] > 0.4
    assert gaps[1] < 0.12
    assert (after == case.ill).mean() > 0.68


def test_multicalibration_mends_errors_that_cancel_between_clusters():
    generator, cluster = torch.Generator().manual_seed(0), torch.arange(8000) % 2
    said = 0.25 + torch.rand(8000, generator=generator) / 2
    truth = said + 0.4 * (cluster - 0.5)
    labels, probabilities = (
        torch.bernoulli(truth, generator=generator).long(),
        torch.stack([1 - said, said], 1),
    )
    tuning = Multicalibration.tuning | {"tolerance": 0.05}
    patches = fit_patches(probabilities[:6000], cluster[:6000], labels[:6000], torch.ones(6000), **tuning)
    assert (patched(probabilities, cluster, patches, tuning["bins"])[:, 1] - truth)[6000:].abs().mean() < 0.04


def test_multicalibration_leaves_a_calibrated_model_much_as_it_was(planted, benign):
    assert np.abs(planted.risk("multicalibration") - benign).mean() < 0.02


def test_boosting_is_scikit_learns_on_everyone_who_is_not_held_out(planted, small):
    risk = planted.risk("boosting", small.but(training={"class_weighting": 0.0}))
    pool = planted.strategy("boosting").job.pool.samples
    trees = HistGradientBoostingClassifier().fit(pool.x, pool.y, sample_weight=np.ones(len(pool.y)))
    assert len(pool.participants) == 40
    np.testing.assert_allclose(risk, trees.predict_proba(planted.held_out.x)[:, 1], atol=1e-6)
