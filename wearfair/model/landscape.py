"""The loss around a model's weights, and how sharply it curves there."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from wearfair.data.samples import Samples
from wearfair.model.fisher import fisher
from wearfair.model.model import Model, timelines
from wearfair.model.network import Network, cross_entropy, forward

STEPS = np.linspace(-1, 1, 17)
NUDGE = 0.5
NUDGES = 16


class Landscape(BaseModel):
    loss: float
    """Mean cross-entropy."""
    top_eigenvalue: float
    """Of the loss's Hessian."""
    trace: float
    fisher: float
    """The mean Fisher penalty, ‖g‖²."""
    rise: float
    """The mean growth in loss when each unit's weights move at random by half their size."""
    trace_by_cluster: list[float | None]
    surface: list[list[float]]
    """The loss at `STEPS` along each of two random directions."""


@dataclass(frozen=True)
class Surface:
    """The loss of an ensemble's first network. All clusters move together, and rows stay in theirs."""

    network: Network
    weights: Tensor  # [clusters, network.size]
    inputs: Tensor  # [rows, width]
    labels: Tensor
    cluster: Tensor

    @classmethod
    def of(cls, model: Model, samples: Samples, rows: NDArray[np.int64]) -> "Surface":
        """Over some `rows`. Each one's inputs depend on earlier rows, so all are encoded."""
        trunk, weights = model.trunk, model.heads[:, 0]
        if trunk.pretrained is not None:
            frozen = trunk.pretrained[0, : trunk.network.size - trunk.head.size]
            weights = torch.cat([frozen.expand(len(weights), -1), weights], 1)
        position = np.full(len(samples.x), -1)
        position[rows] = np.arange(len(rows))
        inputs = torch.empty(len(rows), trunk.inputs.width)
        for places, piece in trunk.inputs.encode(timelines(samples)):
            wanted = torch.from_numpy(position[samples.order[places]])
            inputs[wanted[wanted >= 0]] = piece[wanted >= 0]
        return cls(
            trunk.network, weights, inputs, torch.from_numpy(samples.y[rows]), model.forward(inputs)[1]
        )

    def loss(self, moves: Tensor) -> Tensor:
        """[stack], after `moves` [stack, clusters or 1, network.size]."""
        total = torch.zeros(len(moves))
        for cluster, weights in enumerate((self.weights + moves).unbind(1)):
            rows = self.cluster == cluster
            logits = forward(self.network.layers(weights), self.inputs[rows][None]).logits
            total = total + cross_entropy(logits, self.labels[rows].expand(len(moves), -1)).sum(1)
        return total / len(self.labels)

    def direction(self, generator: torch.Generator) -> Tensor:
        """A random move, as large for each unit as its weights (Li et al. 2018), so that scale cancels."""
        move = torch.randn(1, self.network.size, generator=generator).repeat(len(self.weights), 1)
        for moved, layer in zip(self.network.layers(move), self.network.layers(self.weights), strict=True):
            moved.weight.mul_(layer.weight.norm(dim=1, keepdim=True) / moved.weight.norm(dim=1, keepdim=True))
            moved.bias.zero_()
        return move

    def top_eigenvalue(self) -> float:
        move = torch.zeros(1, 1, self.network.size, requires_grad=True)
        [slope] = torch.autograd.grad(self.loss(move)[0], move, create_graph=True)

        def times_hessian(vector: NDArray[np.float64]) -> NDArray[np.float64]:
            along = torch.tensor(vector, dtype=slope.dtype).view_as(slope)
            return torch.autograd.grad(slope, move, along, retain_graph=True)[0].flatten().double().numpy()

        size = self.network.size
        hessian = LinearOperator((size, size), times_hessian, dtype=np.float64)
        return float(eigsh(hessian, 1, which="LA", tol=1e-4, v0=np.ones(size))[0][0])

    def by_row(self) -> tuple[Tensor, Tensor]:
        """Each row's Hessian trace and Fisher penalty.

        A ReLU network is linear in any one weight, so the trace is exactly the penalty's mean over the
        labels that the network itself expects.
        """
        traces, penalties = torch.zeros(2, len(self.labels))
        for cluster, weights in enumerate(self.weights):
            rows, layers = self.cluster == cluster, self.network.layers(weights[None])
            trace, labels = forward(layers, self.inputs[rows][None]), self.labels[rows][None]
            for label, chance in enumerate(trace.logits[0].softmax(-1).T):
                traces[rows] += chance * fisher(layers, trace, torch.full_like(labels, label))[0]
            penalties[rows] = fisher(layers, trace, labels)[0]
        return traces, penalties


def measure(surface: Surface, cluster: NDArray[np.int64], clusters: int) -> Landscape:
    """`cluster` is each row's in the final model, so that all models are compared on the same rows."""
    generator = torch.Generator().manual_seed(0)
    moves = torch.stack([surface.direction(generator) for _ in range(NUDGES)])
    across = torch.tensor(STEPS, dtype=torch.float32)[:, None, None] * moves[0]
    heights = torch.stack([surface.loss(across + float(step) * moves[1]) for step in STEPS])
    loss = float(heights[len(STEPS) // 2, len(STEPS) // 2])
    traces, penalties = surface.by_row()
    parts = [traces[torch.from_numpy(cluster == number)] for number in range(clusters)]
    return Landscape(
        loss=loss,
        top_eigenvalue=surface.top_eigenvalue(),
        trace=float(traces.mean()),
        fisher=float(penalties.mean()),
        rise=float(surface.loss(NUDGE * torch.cat([moves, -moves])).mean()) - loss,
        trace_by_cluster=[float(part.mean()) if len(part) else None for part in parts],
        surface=heights.tolist(),
    )
