"""Rounds of federated training: the path that every strategy shares."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wearfair.errors import UserError
from wearfair.events import Round
from wearfair.model.encoder_network import EncoderNetwork
from wearfair.model.encoders import window_columns
from wearfair.model.inputs import Inputs
from wearfair.model.model import Model
from wearfair.model.network import Network
from wearfair.model.trunk import Trunk
from wearfair.strategies.acceptance import Offer, accepted
from wearfair.strategies.job import Checkpoint, Job
from wearfair.strategies.noise_limits import round_share
from wearfair.strategies.optimiser import ServerOptimiser
from wearfair.strategies.private_scaling import fit_private_inputs
from wearfair.strategies.scaling import fit_inputs
from wearfair.sums.federation import Total
from wearfair.tasks.counting import Classes, ClusterWeights, Weights
from wearfair.tasks.training import Objective, Train

__all__ = ["Objective", "Trainer", "best_model", "class_balance", "new_trunk", "train_network"]

DIVERGED = 25.0
"""A mean loss this high is far worse than guessing."""


def new_trunk(job: Job) -> Trunk:
    encoder, features = job.settings.network.encoder, job.manifest.features
    windows = window_columns(features) if isinstance(encoder, str) else None
    # Together, so that both take one wait.
    inputs, _ = job.federation.together(lambda: _fit_inputs(job, windows), lambda: class_balance(job))
    above = *job.settings.network.classifier, len(job.manifest.classes)
    if not isinstance(encoder, str):
        return Trunk(inputs, Network((inputs.width, *encoder, *above)), len(encoder))
    columns = torch.arange(inputs.width) if windows is None else torch.from_numpy(windows)
    return Trunk(inputs, EncoderNetwork.around(encoder, columns, inputs.width, *above), 1)


def _fit_inputs(job: Job, windows: NDArray[np.int64] | None) -> Inputs:
    """All the steps of a channel are standardised as its middle one is, which keeps a signal's shape."""
    fit = fit_private_inputs if job.private else fit_inputs
    if windows is None:
        return fit(job)
    middle, channel = windows[:, windows.shape[1] // 2], np.empty(len(job.manifest.features), np.int64)
    channel[windows] = np.arange(len(windows))[:, None]
    names = tuple(job.manifest.features[place].removesuffix("[0]") for place in windows[:, 0])
    settings = job.settings.but(inputs={"scaling": "standard", "personal_baseline": False})
    own = fit(
        replace(job, manifest=job.manifest.model_copy(update={"features": names}), settings=settings), middle
    )
    return Inputs(own.knots[channel], own.levels[channel], own.gaps[:0], ())


def train_network(job: Job, stage: str, trunk: Trunk, objective: Objective) -> Model:
    """Train one ensemble from random weights."""
    return best_model(Trainer(job, stage, trunk, objective))


def best_model(trainer: "Trainer") -> Model:
    """Run all the rounds, and keep the checkpoint that validates best.

    Under differential privacy it keeps the last, since noisy counts would choose worse than no choice does.
    """
    job, trunk, start = trainer.job, trainer.trunk, trainer.heads
    every = job.settings.training.check_every
    offers = [Offer(number, "checkpoint", trainer.heads) for number in trainer.rounds() if trainer.due(every)]
    best = (
        (offers[-1].heads if offers else start)
        if job.private
        else accepted(job, trainer.stage, trunk, start, offers, "cluster", trained=trainer.trained)
    )
    return Model(
        job.manifest,
        Trunk(trunk.inputs, trunk.network, trunk.encoder_depth),
        best,
        class_weights=trainer.class_weights,
    )


class Trainer:
    """FedAvg for every cluster of `trunk` at once, from `heads` [clusters, members, size] or from scratch."""

    def __init__(
        self, job: Job, stage: str, trunk: Trunk, objective: Objective, heads: Tensor | None = None
    ) -> None:
        self.job, self.stage, self.trunk, self.objective = job, stage, trunk, objective
        self.trained = heads is not None
        _, self.class_weights, self.usual_weight = class_balance(job)
        if trunk.router or objective.half is not None:
            row_weighting = job.settings.training.row_weighting
            total = job.federation.sum(
                ClusterWeights(
                    trunk=trunk, half=objective.half, row_weighting=row_weighting, most_rows=job.most_rows
                )
            )
            usual = total.values.clip(min=max(total.noise, 1)) / total.participants
            self.usual_weight = np.where(total.cells, usual, self.usual_weight / trunk.clusters)
        generator, members = torch.Generator().manual_seed(job.seed("weights")), job.settings.network.members
        start = trunk.head.initial(members, generator)[None] if heads is None else heads
        start = torch.cat(
            [start, objective.auxiliary.initial(members, generator).expand(len(start), -1, -1)], 2
        )
        self.optimiser = ServerOptimiser(job.settings.training, start, 0.0 if heads is None else start)

    @property
    def heads(self) -> Tensor:
        return self.optimiser.smoothed[..., : self.trunk.head.size].clone()

    def due(self, every: int) -> bool:
        return self.optimiser.steps % every == 0 or self.optimiser.steps == self.job.settings.training.rounds

    def rounds(self) -> Iterator[int]:
        """Run a round for each number that is taken. Ends early, and says why, if training diverges."""
        settings = self.job.settings.training
        for number in range(1, settings.rounds + 1):
            if not self.round(number):
                self.job.note(
                    f"{self.stage.capitalize()} diverged in round {number}, so the last good model is kept. "
                    f"The learning rate is too high: lower local_rate ({settings.local_rate:g}) or the "
                    f"server's rate ({settings.server_rate:g})."
                )
                return
            if self.due(settings.check_every):
                model = Model(self.job.manifest, self.trunk, self.heads, class_weights=self.class_weights)
                self.job.observer(
                    Checkpoint(self.job.settings.strategy, self.stage, number, settings.rounds, model)
                )
            yield number

    def round(self, number: int) -> bool:
        """Whether the round was sound. If not, the weights stay as they were."""
        settings, weights = self.job.settings.training, self.optimiser.weights
        task = Train(
            trunk=self.trunk,
            half=self.objective.half,
            parameters=weights.half().numpy(),
            objective=self.objective,
            class_weights=self.class_weights,
            usual_weight=self.usual_weight,
            row_weighting=settings.row_weighting,
            most_rows=self.job.most_rows,
            local_steps=settings.local_steps,
            batch=settings.batch,
            local_rate=settings.local_rate,
            stage=self.stage,
            round=number,
            rounds=settings.rounds,
            seed=self.job.seed(self.stage, number),
            clip=self.job.settings.privacy.clip,
            spends=round_share(self.job, self.stage),
            reports_loss=not self.job.private,
        )
        total = self.ask(task)
        mean = torch.from_numpy(total.values / total.participants).float()
        loss = 0.0 if total.noise else float(mean[..., -1].mean())
        self.job.tell(
            Round(
                stage=self.stage,
                round=number,
                rounds=settings.rounds,
                participants=total.participants,
                loss=None if total.noise else loss,
            )
        )
        if loss < DIVERGED:
            self.optimiser.step(mean[..., :-1])
        return loss < DIVERGED

    def ask(self, task: Train) -> Total:
        """The round's sum. A method that is more than a loss overrides this."""
        return self.job.federation.sum(task)


class Balance(NamedTuple):
    shares: NDArray[np.float64]  # [classes]
    weights: NDArray[np.float32]  # [classes]
    usual_weight: NDArray[np.float64]  # [1], of a participant


def class_balance(job: Job) -> Balance:
    settings = job.settings.training

    def ask(kind: type[Classes]) -> Total:
        task = kind(
            classes=len(job.manifest.classes), row_weighting=settings.row_weighting, most_rows=job.most_rows
        )
        return job.federation.sum(task)

    # Under differential privacy `Classes` carries no secret weights, and so serves for both.
    total, whole = job.federation.together(
        lambda: ask(Classes), lambda: ask(Classes if job.private else Weights)
    )
    if not (total.cells.any() or total.noise):
        raise UserError(
            f"Fewer than {job.federation.rules.minimum} training participants have labelled rows."
        )
    weight = total.values.clip(min=total.noise)
    shares = np.maximum(weight / max(weight.sum(), 1e-9), 1e-4)
    weights = shares**-settings.class_weighting
    return Balance(
        shares,
        (weights / (weights @ shares)).astype(np.float32),
        whole.values.clip(min=whole.noise).sum(keepdims=True).clip(min=1) / whole.participants,
    )
