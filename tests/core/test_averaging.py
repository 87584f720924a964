from dataclasses import replace

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg as FlowerFedAvg

from wearfair.client.node import Node
from wearfair.model.model import timelines
from wearfair.model.network import forward
from wearfair.strategies.optimiser import ServerOptimiser
from wearfair.strategies.training import Objective, Trainer, new_trunk

PLAIN = {"server": "average", "smoothing": 0, "class_weighting": 0, "local_steps": 3}


def one_round(job):
    """The trainer after a round from the weights as they are sent, and the task that it sent."""
    trainer, sent, ask = Trainer(job, "training", new_trunk(job), Objective()), [], job.federation.sum
    job.federation.sum = lambda task: (
        sent.append(replace(task, parameters=task.parameters.astype(np.float32))) or ask(task)
    )
    trainer.optimiser.weights = trainer.optimiser.weights.half().float()
    trainer.round(1)
    return trainer, sent[-1]


def local_model(task, samples, name):
    """The weights with which one participant ends the round."""
    unweighted = replace(task, row_weighting=0, usual_weight=np.ones(1))
    [answer] = unweighted.answer(Node(samples, {name: "training"}).group("training"))
    return task.parameters + answer[0, ..., :-1].numpy()


def test_plain_averaging_equals_flowers_fedavg(make_job, make_table):
    job, _ = make_job(make_table(rows=np.arange(20) * 7 + 3), training=PLAIN)
    trainer, task = one_round(job)
    node = job.federation.grid.nodes[1]
    replies = []
    for number, name in enumerate(node.group("training").participants):
        rows = MetricRecord({"num-examples": len(node.samples.select([name]).x)})
        content = RecordDict(
            {"arrays": ArrayRecord([local_model(task, node.samples, name)]), "metrics": rows}
        )
        replies.append(Message(content, reply_to=Message(RecordDict(), number, "train")))
    theirs, _ = FlowerFedAvg().aggregate_train(1, replies)
    assert np.abs(trainer.heads.numpy() - task.parameters).max() > 1e-3
    np.testing.assert_allclose(trainer.heads.numpy(), theirs.to_numpy_ndarrays()[0], atol=1e-6)


def test_local_training_equals_torchs_sgd(make_job, make_table):
    """With one row, every batch is that row, so the steps can be repeated outside the stack."""
    job, _ = make_job(make_table(rows=1), training={**PLAIN, "local_rate": 0.02}, network={"members": 1})
    trainer, task = one_round(job)
    node = job.federation.grid.nodes[1]
    name = node.group("training").participants[0]
    samples = node.samples.select([name])
    [(_, inputs)] = trainer.trunk.inputs.encode(timelines(samples))
    weights = torch.tensor(task.parameters[0], requires_grad=True)
    optimiser = torch.optim.SGD([weights], lr=0.02)
    for _ in range(3):
        optimiser.zero_grad()
        logits = forward(trainer.trunk.network.layers(weights), inputs.half().float()[None]).logits[0]
        torch.nn.functional.cross_entropy(logits, torch.tensor(samples.y)).backward()
        torch.nn.utils.clip_grad_norm_([weights], 5.0)
        optimiser.step()
    np.testing.assert_allclose(local_model(task, node.samples, name)[0], weights.detach(), atol=1e-6)


def test_server_adam_equals_torchs_adamw(quick):
    settings = quick.but(training={"rounds": 100}).training
    start, *changes = torch.randn(6, 1, 2, 7, generator=torch.Generator().manual_seed(0))
    ours, weights = ServerOptimiser(settings, start), start.clone().requires_grad_()
    theirs = torch.optim.AdamW([weights], settings.server_rate, (0.9, 0.99), 1e-5, settings.weight_decay)
    for change in changes:
        ours.step(change)
        weights.grad = -change
        theirs.step()
    torch.testing.assert_close(ours.weights, weights.detach())
