"""FedAvg rounds in pfl 0.6, with no evaluation. `round.py` runs this in pfl's own environment."""

import sys
import time

import round_work as work
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

rounds, round_ends = int(sys.argv[1]), []


class Clock(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        round_ends.append(time.perf_counter())
        return False, Metrics()


torch.set_num_threads(1)  # faster than two on layers this small
network, rows_of = (work.cnn(), work.windows_of) if "cnn" in sys.argv else (work.network(), work.rows_of)
network.loss = lambda x, y, eval=False: torch.nn.functional.cross_entropy(network(x), y)
network.metrics = lambda x, y, eval=True: {}
people = [Dataset([torch.from_numpy(part) for part in rows_of(n)]) for n in range(work.PARTICIPANTS)]
data = FederatedDataset(people.__getitem__, get_user_sampler("minimize_reuse", list(range(len(people)))))
FederatedAveraging().run(
    algorithm_params=NNAlgorithmParams(
        central_num_iterations=rounds,
        evaluation_frequency=10**6,
        train_cohort_size=len(people),
        val_cohort_size=0,
    ),
    backend=SimulatedBackend(training_data=data, val_data=None),
    model=PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), 1.0)),
    model_train_params=NNTrainHyperParams(
        local_learning_rate=work.RATE, local_num_epochs=1, local_batch_size=work.BATCH
    ),
    model_eval_params=NNEvalHyperParams(local_batch_size=None),
    callbacks=[Clock()],
    send_metrics_to_platform=False,
)
work.report(round_ends, network, rows_of)
