"""What Flare clusters: rows by how the model treats them, and wearers by how it errs on them."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from wearfair.data.delay import KnownLabels
from wearfair.model.inputs import Inputs
from wearfair.sums.packing import Array
from wearfair.tasks.base import SentModel
from wearfair.tasks.group import Group
from wearfair.tasks.trunk_task import SentTrunk, trunk_output, usable_rows
from wearfair.tasks.wearer_task import shared_outputs

PRIOR_LABELS = 3
"""A wearer's mean residual is shrunk as if this many more labels had left none."""


class Described(NamedTuple):
    """A group's rows."""

    descriptors: Tensor  # [rows, width]
    usable: Tensor  # [rows]


@dataclass(frozen=True, eq=False)
class RowDescriptors:
    """The latent code, the loss and the Fisher figure of each correctly classified row."""

    trunk: SentTrunk
    half: int | None
    kind: Literal["rows"] = "rows"

    @property
    def inputs(self) -> Inputs:
        return self.trunk.inputs

    @property
    def key(self) -> object:
        """All that they depend on, besides the rows."""
        return self.trunk.digests["output"], self.half

    @property
    def emphasis(self) -> Tensor:
        """[width]: the deviation that each figure has once it is standardised."""
        return torch.ones(self.trunk.network.widths[self.trunk.encoder_depth] + 2, dtype=torch.float64)

    def of(self, group: Group) -> Described:
        def compute() -> Described:
            output = trunk_output(self.trunk, group)
            predicted = output.logits.float().permute(1, 2, 0).softmax(1).mean(0).T.argmax(1)
            return Described(output.descriptors, usable_rows(group, self.half) & (predicted == group.labels))

        return group.remember("described", self.key, compute)


@dataclass(frozen=True, eq=False)
class WearerDescriptors:
    """Over the labels known at each row: the mean residual in each class, loss and Fisher figure."""

    model: SentModel
    class_weights: Array
    fisher: float
    """The emphasis on the Fisher figure."""
    kind: Literal["wearers"] = "wearers"

    @property
    def inputs(self) -> Inputs:
        return self.model.trunk.inputs

    @property
    def key(self) -> object:
        return self.model.digest, self.class_weights.tobytes()

    @property
    def emphasis(self) -> Tensor:
        return torch.tensor(
            [1.0] * len(self.class_weights) + [0.3, max(self.fisher, 1e-6)], dtype=torch.float64
        )

    def of(self, group: Group) -> Described:
        def compute() -> Described:
            own, shared = group.own, shared_outputs(self.model, group).shared.double().numpy()
            known, labelled = KnownLabels(own, self.model.manifest.label_delay), (own.y >= 0)[:, None]
            truth, calibrated = own.y[:, None] == np.arange(shared.shape[1]), shared / self.class_weights
            residuals = (truth - calibrated / calibrated.sum(1, keepdims=True)) * labelled
            strain = np.column_stack([-(np.log(shared) * truth).sum(1), np.log1p(self.model.fisher(own))])
            count = known.count[:, None]
            figures = (
                known.total(residuals) / (count + PRIOR_LABELS),
                known.total(strain * labelled) / count.clip(1),
            )
            usable = (labelled & (count > 0))[:, 0]
            return Described(group.tensor(np.hstack(figures)[own.order]), group.tensor(usable[own.order]))

        return group.remember("described", self.key, compute)


Descriptors = Annotated[RowDescriptors | WearerDescriptors, Field(discriminator="kind")]
