"""Graph of Gradients (Luo et al., "Fairness without demographics through learning graph of gradients", 2025):
an adversary weights rows by one graph convolution, over the rows whose last-layer gradients are nearest."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from wearfair.model.model import Model
from wearfair.model.network import forward
from wearfair.model.step import Batch
from wearfair.strategies.baselines.pooled import BLOCK, pooled_rows, train_pooled
from wearfair.strategies.baselines.shared import Baseline
from wearfair.strategies.training import new_trunk
from wearfair.strategies.tuning import Count


class GraphOfGradients(Baseline):
    name = "gog"
    needs = "rows"
    tuning: ClassVar[dict[str, Any]] = {"neighbours": 3, "hidden": 16}
    limits: ClassVar[dict[str, Any]] = {"neighbours": Annotated[int, Field(ge=0, lt=BLOCK)], "hidden": Count}

    def fit(self) -> Model:
        trunk = new_trunk(self.job)
        rows = pooled_rows(self.job, trunk.inputs, "training")
        return train_pooled(self.job, trunk, rows, self.loss, (trunk.inputs.width, self.tuning["hidden"], 1))

    def loss(self, batch: Batch, _: Tensor) -> Tensor:
        logits, losses = batch.trace.logits.detach(), batch.cross_entropy
        error = logits.softmax(-1) - torch.nn.functional.one_hot(batch.labels, logits.shape[-1])
        gradients = torch.unflatten(error @ batch.layers[-1].weight.detach().mT, 1, (-1, BLOCK))
        scores = forward(batch.auxiliary, batch.trace.activations[0]).logits.view(len(logits), -1, BLOCK, 1)
        weights = torch.nn.functional.leaky_relu(graph(gradients, self.tuning["neighbours"]) @ scores) + 1
        weights = weights.flatten(1).clamp(min=0.01)
        weights = weights / weights.mean(1, keepdim=True)
        # The model lowers the weighted loss, and the adversary raises it.
        return weights.detach() * losses - (weights - weights.detach()) * losses.detach()


def graph(points: Tensor, neighbours: int) -> Tensor:
    """[..., rows, rows]: the normalised adjacency that joins each of `points` to itself and its nearest."""
    nearest = torch.cdist(points, points).topk(neighbours + 1, largest=False).indices
    edges = points.new_zeros(*points.shape[:-1], points.shape[-2]).scatter_(-1, nearest, 1)
    edges = torch.maximum(edges, edges.mT)
    scale = edges.sum(-1, keepdim=True).rsqrt()
    return scale * edges * scale.mT
