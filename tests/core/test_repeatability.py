import os
import signal
from contextlib import closing

import pytest
import torch

import wearfair
from wearfair.client.node import Node
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.folds import make_folds
from wearfair.simulation.grid import LocalGrid
from wearfair.simulation.shards import Shard
from wearfair.simulation.worker_grid import WorkerGrid
from wearfair.simulation.workers import as_a_command, started
from wearfair.strategies.flare import Flare
from wearfair.strategies.job import Job
from wearfair.sums.federation import Federation, Rules
from wearfair.sums.journal import Journal


@pytest.fixture(scope="module")
def cohort(make_table):
    return load_cohort(make_table(rows=[3, 40, 700, 25] * 5))


@pytest.fixture(scope="module")
def roles(cohort):
    return make_folds(cohort.samples, 1, 0)[0].roles


def fit(grid, cohort, settings, journal=None, listener=lambda event: None):
    job = Job(Federation(grid, Rules(seed=0), journal=journal), cohort.manifest, settings, listener)
    return Flare(job).start(grid).arrays["heads"].numpy()


def test_a_node_for_each_participant_gives_what_one_for_all_does(cohort, roles, quick):
    settings = quick.but(training={"rounds": 4}, flare={"adaptation_rounds": 2, "acceptance": "always"})
    together = fit(LocalGrid([Node(cohort.samples, roles, secret=bytes(4))]), cohort, settings)
    apart = fit(
        LocalGrid([Node(cohort.samples.select([name]), roles, secret=bytes(4)) for name in roles]),
        cohort,
        settings,
    )
    assert apart == pytest.approx(together, abs=5e-3)  # Adam enlarges the rounding of the smallest changes


def test_a_shared_fold_gives_one_model_wherever_its_nodes_are_answered(cohort, roles, quick):
    shards = [*Shard(cohort.samples, roles, 1, "cpu", None, 0).divided(2)]
    here = fit(LocalGrid([shard.node(shard.samples) for shard in shards]), cohort, quick)
    with as_a_command():
        [worker] = started(2)
        pid = worker.submit(os.getpid).result()
        for _ in range(2):  # a grid that closes frees its worker for the next
            with closing(WorkerGrid(shards)) as grid:
                assert grid.nodes_on_workers(patience=120)
                assert (fit(grid, cohort, quick) == here).all()
                assert grid.nodes_on_workers(), "the worker failed"

        def kill(event):
            if event.event == "round" and (event.stage, event.round) == ("pretraining", 3):
                os.kill(pid, signal.SIGKILL)

        with closing(WorkerGrid(shards)) as grid:
            assert grid.nodes_on_workers(patience=120)
            assert (fit(grid, cohort, quick, listener=kill) == here).all()
            assert not grid.nodes_on_workers()


def test_an_interrupted_exchange_leaves_no_reply_for_the_next(cohort, roles, quick, monkeypatch):
    shards = [*Shard(cohort.samples, roles, 1, "cpu", None, 0).divided(2)]
    here = fit(LocalGrid([shard.node(shard.samples) for shard in shards]), cohort, quick)

    def interrupt(*_):
        raise KeyboardInterrupt

    with as_a_command(), closing(WorkerGrid(shards)) as grid:
        assert grid.nodes_on_workers(patience=120)
        with monkeypatch.context() as patch:
            patch.setattr(LocalGrid, "deliver", interrupt)
            with pytest.raises(KeyboardInterrupt):
                fit(grid, cohort, quick)
        assert (fit(grid, cohort, quick) == here).all()


@pytest.mark.parametrize("cores", ["1", "2"])
def test_a_seed_repeats_a_run_exactly(make_table, quick, cores, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", cores)
    first, again, other = (wearfair.simulate(make_table(), config=quick, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first.model.heads, again.model.heads)
    assert first.predictions.equals(again.predictions)
    assert first.events == again.events
    assert not torch.equal(first.model.heads, other.model.heads)


@pytest.mark.parametrize("stage", ["pretraining", "adaptation"])
def test_a_stopped_run_resumes_to_the_same_model(stage, cohort, roles, quick, tmp_path):
    def stop(event):
        if event.event == "round" and (event.stage, event.round) == (stage, 3):
            raise KeyboardInterrupt

    def grid():
        return LocalGrid([Node(cohort.samples, roles, secret=bytes(4))])

    with pytest.raises(KeyboardInterrupt):
        fit(grid(), cohort, quick, Journal(tmp_path), stop)
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert (fit(grid(), cohort, quick, Journal(tmp_path)) == fit(grid(), cohort, quick)).all()
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
