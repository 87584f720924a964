"""Runs as a script in a process of its own, since Ray reads its network settings once, on import."""

import json
import os
import signal
import subprocess
import sys

from wearfair.garbage import collect_seldom


def on_two_nodes():
    from wearfair.model.losses import LOSSES
    from wearfair.settings import Settings
    from wearfair.simulation import engine
    from wearfair.simulation.cohort import load_cohort
    from wearfair.simulation.engine import Engine, fold_job, train_fold
    from wearfair.simulation.folds import make_folds
    from wearfair.simulation.ray_grid import private_environment
    from wearfair.strategies.flare import Flare

    # The workers know this loss only if what is registered here reaches them, after a restart too.
    ours = LOSSES["pretraining"]
    LOSSES["pretraining"] = lambda batch: ours(batch) + batch.cross_entropy.square()

    cohort = load_cohort(participants=20)
    fold = make_folds(cohort.samples, 1, 0)[0]
    settings = Settings.of({"training": {"rounds": 6}, "flare": {"adaptation_rounds": 3, "most_clusters": 1}})
    with private_environment():
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=True)
        for _ in range(2):
            cluster.add_node(
                num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=10**8
            )
        os.environ["RAY_ADDRESS"] = cluster.address

        def look(worker):
            held = len(worker.grid.nodes[min(worker.grid.nodes)].samples.participants)
            return os.getpid(), ray.get_runtime_context().get_node_id(), held

        def workers():
            return ray.get([worker.__ray_call__.remote(look) for worker in grid.workers])

        def kill_in_round_three(event):
            if event.event == "round" and (event.stage, event.round) == ("pretraining", 3):
                os.kill(before[0][0], signal.SIGKILL)

        with Engine("ray").grid(cohort, fold, settings) as grid:
            before = workers()
            remote = Flare(fold_job(grid, cohort, fold, settings, kill_in_round_three)).fit()
            after = workers()
        ray.shutdown()
    engine.SHARD_PARTICIPANTS = 1
    local = train_fold(cohort, fold, settings, Engine(cores=2), lambda event: None).model
    print(
        json.dumps({"before": before, "after": after, "gap": float((remote.heads - local.heads).abs().max())})
    )


def test_two_nodes_and_a_killed_worker_give_the_local_result():
    done = subprocess.run(
        [sys.executable, __file__], capture_output=True, text=True, timeout=400, check=False
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    pids, nodes, held = zip(*result["before"], strict=True)
    assert len(set(nodes)) == 2
    assert held == (8, 8)
    assert [worker[0] in pids for worker in result["after"]] == [False, True]
    assert result["gap"] == 0  # two cores share the participants as Ray's two workers do


if __name__ == "__main__":
    collect_seldom()
    on_two_nodes()
