"""A trained model: prediction, saving and loading."""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl
import safetensors.numpy
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from wearfair.data.delay import Delay, KnownLabels
from wearfair.data.samples import Columns, Samples, read_samples, read_with_history
from wearfair.data.tables import Source
from wearfair.errors import UserError
from wearfair.files import read_document, write_atomically
from wearfair.model.inputs import Timelines
from wearfair.model.personal import fresh_state
from wearfair.model.threads import MOST_THREADS, one_thread
from wearfair.model.trunk import Trunk

MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"


class Manifest(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    features: tuple[str, ...]
    classes: tuple[str, ...]
    columns: Columns = Columns()
    """What the training table called the columns that are not features."""
    synthetic: bool = False
    """Whether the model was trained on generated rows."""
    label_delay: Delay | None = None
    """How long after its row a label is known, where predictions may use the wearer's labels."""


class Classified(NamedTuple):
    """For each row of some samples, in their order."""

    probabilities: NDArray[np.float32]  # [rows, classes]
    cluster: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Model:
    manifest: Manifest
    trunk: Trunk
    heads: Tensor  # [clusters, members, trunk.head.size]

    @property
    def pretrained(self) -> "Model":
        """The one model from which the clusters' models were adapted."""
        if self.trunk.pretrained is None:
            return self
        plain = replace(self.trunk, pretrained=None, frozen=0, router=None)
        return Model(self.manifest, plain, self.trunk.pretrained[None])

    @property
    def clusters(self) -> int:
        return self.trunk.clusters

    @property
    def adapted(self) -> bool:
        """Whether it predicts anything other than `pretrained` does."""
        return not (self.heads == self.pretrained.heads[..., -self.heads.shape[-1] :]).all()

    @property
    def uses_history(self) -> bool:
        return self.trunk.inputs.personal

    @property
    def feature_ranges(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each feature's middle, and the width of its range, among the training participants."""
        knots = self.trunk.inputs.knots.numpy()
        return np.median(knots, 1), knots[:, -1] - knots[:, 0]

    def first_state(self) -> Tensor:
        """Of a wearer of whom nothing is known."""
        return fresh_state(1, len(self.manifest.features), torch.device("cpu"))[0]

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One row's probabilities [classes] and cluster [1], and its wearer's next state."""
        inputs, state = self.trunk.inputs.advance(features[None, None], state[None])
        probabilities, cluster = self.forward(inputs[0])
        return probabilities[0], cluster, state[0]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities [rows, classes] and clusters [rows], for `inputs` [rows, width]."""
        output = self.trunk.output(inputs)
        cluster = self.trunk.route(output.descriptors)
        return self.trunk.probabilities(self.heads, output.hidden, cluster), cluster

    def classify(self, samples: Samples) -> Classified:
        probabilities = np.empty((len(samples.x), len(self.manifest.classes)), np.float32)
        cluster = np.empty(len(samples.x), np.int64)
        everyone = timelines(samples)

        @torch.inference_mode()
        def fill(first: int, last: int) -> None:
            for places, inputs in self.trunk.inputs.encode(
                everyone._replace(starts=everyone.starts[first : last + 1])
            ):
                rows = samples.order[places]
                probabilities[rows], cluster[rows] = (result.numpy() for result in self.forward(inputs))

        threads = min(torch.get_num_threads(), MOST_THREADS, 1 + len(samples.x) // 20_000)
        cuts = np.searchsorted(everyone.starts, np.linspace(0, len(samples.x), threads + 1))
        with one_thread(), ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, cuts, cuts[1:]))
        return Classified(probabilities, cluster)

    def predict(
        self,
        samples: Source,
        *,
        history: Source | None = None,
        columns: Columns | None = None,
        notes: list[str] | None = None,
    ) -> Any:
        """A row for each row of `samples`, in their order: a pandas frame for a pandas frame, else polars.

        A prediction depends on its row and on that participant's earlier rows, here or in `history`.
        What the reader set aside or merged is added to `notes`.
        """
        features, columns = self.manifest.features, columns or self.manifest.columns
        read = (
            read_samples(samples, columns=columns, features=features)
            if history is None
            else read_with_history(samples, history, columns=columns, features=features)
        )
        if notes is not None:
            notes += read.notes
        table = tabulate(read, self.manifest, self.classify(read)).filter(read.row >= 0)
        if isinstance(samples, str | Path | pl.DataFrame):
            return table
        given: Any = samples
        return type(given)(
            {column.name: column.to_numpy() for column in table}, given.index[read.row[read.row >= 0]]
        )

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {**self.trunk.arrays, "heads": self.heads.contiguous().numpy()}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(safetensors.numpy.save(self.arrays)).hexdigest()

    @classmethod
    def from_arrays(cls, manifest: Manifest, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(manifest, Trunk.from_arrays(arrays), torch.from_numpy(arrays["heads"]))

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / WEIGHTS, safetensors.numpy.save(self.arrays))
        write_atomically(folder / MANIFEST, self.manifest.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a model's folder, or that of the run, study or kit that holds it."""
        folder = Path(folder)
        if (folder / "model" / MANIFEST).is_file():
            folder = (folder / "model").resolve()
        if not (folder / MANIFEST).is_file():
            raise UserError(
                f"{folder} holds no model. Name a finished run, or a study or kit that has had one released."
            )
        manifest = read_document(folder / MANIFEST, Manifest)
        try:
            model = cls.from_arrays(manifest, safetensors.numpy.load((folder / WEIGHTS).read_bytes()))
        except (SafetensorError, KeyError) as error:
            raise UserError(f"{folder / WEIGHTS} is damaged ({error}). Copy the model again.") from None
        shape = len(model.trunk.inputs.knots), model.trunk.network.widths[-1]
        if shape != (len(manifest.features), len(manifest.classes)):
            raise UserError(f"The two files in {folder} belong to different models. Copy the model again.")
        return model


load = Model.load


def timelines(samples: Samples) -> Timelines:
    return Timelines(samples.x, samples.order, samples.starts)


def tabulate(samples: Samples, manifest: Manifest, predictions: Classified) -> pl.DataFrame:
    """The table that `predict` writes."""
    classes, delay = manifest.classes, manifest.label_delay
    return pl.DataFrame(
        [
            pl.Series("participant", samples.participants, pl.String).gather(samples.owner),
            *(copied for copied in (samples.time, samples.label) if copied is not None),
            pl.Series("prediction", classes).gather(predictions.probabilities.argmax(1)),
            pl.Series("cluster", predictions.cluster),
            pl.Series("history_rows", samples.places),
            *([pl.Series("known_labels", KnownLabels(samples, delay).count)] if delay else []),
            *(
                pl.Series(f"p_{name}", column).cast(pl.Float64).round(6)
                for name, column in zip(classes, predictions.probabilities.T, strict=True)
            ),
        ]
    )
