"""Fairness by round: that it is right, steers nothing, holds nothing up, and asks each count once."""

from contextlib import closing

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score

from wearfair.client.node import Node
from wearfair.events import Fairness
from wearfair.server.app import train
from wearfair.server.checkpoint_survey import CheckpointSurvey
from wearfair.server.checkpoints import Checkpoints
from wearfair.settings import Settings
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.grid import LocalGrid
from wearfair.simulation.run import simulate
from wearfair.strategies.job import Job
from wearfair.study.snapshot import scored_checkpoints
from wearfair.sums.clock import VirtualClock
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.journal import Journal
from wearfair.sums.ledger import Ledger
from wearfair.sums.roster import Roster
from wearfair.tasks import TASKS
from wearfair.tasks.group import Group

SHORT = Settings().but(
    network={"encoder": (8, 4), "members": 1},
    training={"rounds": 8, "check_every": 1},
    flare={"most_clusters": 1, "adaptation_rounds": 0},
    edges={"age": (32,)},
)
ASKED = ["members", "checkpoint_tallies", "checkpoint_deviations"]


def points(run):
    return [event for event in run.events if isinstance(event, Fairness)]


def figures(point):
    names = ("worst_f1", "baseline_worst_f1", "benefit", "harm_avoidance", "equity")
    return [value for name in names for _, value in getattr(point, name)]


class Phones(LocalGrid):
    """Five nodes, online in turn for an hour each. A round waits for two of them."""

    def __init__(self, deployment, journal=None):
        self.cohort = cohort = load_cohort(deployment.rows, deployment.attributes)
        shares = (cohort.samples.select(cohort.samples.participants[first::5]) for first in range(5))
        super().__init__([Node(own, deployment.roles, cohort.attributes, secret=b"") for own in shares])
        self.clock, self.journal, self.in_turn = VirtualClock(3600), journal, True
        self.ended, self.told = [], []

    def get_node_ids(self):
        return [1 + int(self.clock.now() // 3600) % 5] if self.in_turn and self.clock.now() else [*self.nodes]

    def train(self, *, observed=True, settings=SHORT):
        def note(question):
            if question.state == "sum":
                self.ended.append(question.task)

        roster, ledger = Roster(self, self.clock, window=86_400), Ledger(budget=settings.privacy.budget)
        roster.look()
        self.clock.pass_time(1)
        self.federation = Federation(self, Rules(seed=0), Journal(self.journal), ledger, roster, note)
        attributes = self.cohort.declared(settings) if observed else ()
        with closing(CheckpointSurvey(lambda: self.federation, attributes, self.told.extend)) as survey:
            trained = train(Job(self.federation, self.cohort.manifest, settings, observer=survey))
            ended = self.clock.now()
            for _ in range(72):  # as while the release gate waits
                self.clock.sleep(3600)
        return trained.model.digest, ended

    @property
    def asked_by_subgroup(self):
        return [task.name for task in self.ended if hasattr(task, "cells")]


def test_a_simulations_figures_are_those_of_its_validation_participants(deployment, monkeypatch):
    shown, take = {}, Checkpoints.take

    def note(self, checkpoint):
        shown[checkpoint.strategy, checkpoint.round] = checkpoint.model
        take(self, checkpoint)

    monkeypatch.setattr(Checkpoints, "take", note)
    run = simulate(deployment.rows, attributes=deployment.attributes, roles=deployment.roles, config=SHORT)
    assert [(point.stage, point.round) for point in points(run)[:-1]] == [
        ("pretraining", n) for n in (2, 4, 6, 8)
    ]
    decisions = [event for event in run.events if event.event == "decision" and event.strategy == "flare"]
    assert points(run)[-1].kept
    assert points(run)[-1].round == max(decision.round for decision in decisions if decision.accepted)

    theirs = [name for name, role in deployment.roles.items() if role == "validation"]
    rows = deployment.rows.filter(pl.col("participant").is_in(theirs))
    known = rows.join(deployment.attributes, "participant", maintain_order="left")
    subgroups = {
        **{f"Device: {kind}": known["Device"] == kind for kind in ("band", "watch")},
        **{"age: ≤ 32": known["age"] <= 32, "age: > 32": known["age"] > 32},
    }

    def scores(model):
        both = model.predict(rows).select("label", "prediction")
        return np.array([f1_score(*both.filter(inside), average="macro") for inside in subgroups.values()])

    for point in points(run):
        ours, baseline = scores(shown["flare", point.round]), scores(run.baseline)
        assert (point.participants, point.worst_group) == (30, list(subgroups)[ours.argmin()])
        gains = ours - baseline
        expected = [ours.min(), baseline.min(), gains.mean(), gains.min(), baseline.std() - ours.std()]
        assert figures(point)[::3] == pytest.approx(expected)


def test_a_simulation_scores_the_first_fold_and_the_kept_model_and_trains_the_same_without(deployment):
    settings = SHORT.but(folds=4, flare={"adaptation_rounds": 2})
    watched = simulate(deployment.rows, attributes=deployment.attributes, config=settings)
    alone = simulate(deployment.rows, config=Settings.of(settings.model_dump(exclude={"edges"})))
    assert {(point.fold, point.stage) for point in points(watched)} == {
        (fold, stage) for fold in (0, None) for stage in ("pretraining", "adaptation")
    }
    assert {point.fold for point in scored_checkpoints(watched.events)} == {None}
    assert not points(alone)
    assert watched.model.digest == alone.model.digest


def test_without_secret_weights_a_studys_figures_would_be_a_simulations(deployment, monkeypatch):
    monkeypatch.setattr(Group, "secret_weights", lambda group, _, count: np.ones((len(group), count)))
    run = simulate(deployment.rows, attributes=deployment.attributes, roles=deployment.roles, config=SHORT)
    phones = Phones(deployment)
    phones.in_turn = False
    phones.train()
    for summed, exact in zip(scored_checkpoints(phones.told), scored_checkpoints(run.events), strict=True):
        assert summed.worst_group == exact.worst_group
        assert figures(summed) == pytest.approx(figures(exact), abs=1e-4)


@pytest.fixture
def unobserved(deployment):
    return Phones(deployment).train(observed=False)


def test_a_study_asks_once_beside_training_which_neither_changes_nor_waits(deployment, unobserved, tmp_path):
    phones = Phones(deployment, tmp_path / "journal")
    assert phones.train() == unobserved
    assert unobserved[1] > 86_400
    assert phones.asked_by_subgroup == ASKED
    assert {task.role for task in phones.ended if task.name in ASKED} == {"validation"}
    assert {point.round for point in phones.told} >= {2, 4, 6, 8}

    [tallies] = [task for task in phones.ended if task.name == "checkpoint_tallies"]
    # Hits and misses add up to the rows of each class: one noisy reading, however many checkpoints there are.
    labelled = np.array(
        [sums["outcomes"][:, :, :2].sum(2) for sums in tallies.sums(phones.federation.sum(tallies).values)]
    )
    assert np.allclose(labelled, labelled[0, :, :1], atol=1e-4)
    assert np.abs(labelled - labelled.round()).max() > 0.1

    restarted = Phones(deployment, tmp_path / "journal")
    assert restarted.train()[0] == unobserved[0]
    assert (restarted.ended, restarted.told) == ([], phones.told)


def test_a_question_that_is_open_at_a_crash_is_taken_up_again(deployment, tmp_path, monkeypatch):
    answer, answers = TASKS["checkpoint_tallies"].answer, []

    def crash_at_the_third(task, group):
        answers.append(task.name)
        if len(answers) == 3:
            raise KeyboardInterrupt
        return answer(task, group)

    monkeypatch.setattr(TASKS["checkpoint_tallies"], "answer", crash_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        Phones(deployment, tmp_path / "journal").train()
    (restarted := Phones(deployment, tmp_path / "journal")).train()
    assert restarted.asked_by_subgroup == ASKED[1:]
    assert answers.count("checkpoint_tallies") == 5 + 1
    assert len(restarted.told) >= 4


@pytest.mark.parametrize("in_turn", [True, False])
def test_phones_that_do_not_know_the_task_cost_the_run_nothing(deployment, monkeypatch, caplog, in_turn):
    monkeypatch.delitem(TASKS, "checkpoint_tallies")
    phones, alone = Phones(deployment), Phones(deployment)
    phones.in_turn = alone.in_turn = in_turn
    assert phones.train() == alone.train(observed=False)
    assert not phones.told
    assert "This run has no fairness by round. Too few validation participants" in caplog.text


def test_under_a_budget_nothing_is_scored(deployment):
    private = SHORT.but(privacy={"epsilon": 1000})
    phones = Phones(deployment)
    phones.in_turn = False
    phones.train(settings=private)
    assert phones.asked_by_subgroup == phones.told == []
    run = simulate(deployment.rows, attributes=deployment.attributes, roles=deployment.roles, config=private)
    assert not points(run)
