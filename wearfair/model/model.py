"""A trained model: prediction, saving and loading."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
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
from torch.nn.functional import pad

from wearfair.data.delay import Delay
from wearfair.data.missing_codes import Codes
from wearfair.data.samples import Columns, Samples, read_samples, read_with_history
from wearfair.data.tables import Source
from wearfair.errors import UserError
from wearfair.files import read_document, write_atomically
from wearfair.glance import Glance, Glanced
from wearfair.model.classified import Classified, tabulate
from wearfair.model.encoders import Maker, register_encoder
from wearfair.model.fisher import fisher
from wearfair.model.glance import model_glance
from wearfair.model.inputs import Timelines
from wearfair.model.learner import Learned, Learner, Memo
from wearfair.model.network import CACHED_ROWS, Layer, forward
from wearfair.model.personal import fresh_state, history
from wearfair.model.replay import SharedOutputs, forecasts
from wearfair.model.threads import MOST_THREADS, one_thread
from wearfair.model.threshold import Threshold, decide
from wearfair.model.trunk import Trunk, probabilities_of
from wearfair.model.wearer import Wearer

MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"
HALF_SHARE_ROWS = 1
"""With this many earlier rows, a wearer's personal baseline has half of its say."""


class Manifest(BaseModel, frozen=True):
    format_version: Literal[1, 2] = 2
    """Version 1 has neither a baseline inside it nor a learner."""
    features: tuple[str, ...]
    classes: tuple[str, ...]
    columns: Columns = Columns()
    """What the training table called the columns that are not features."""
    synthetic: bool = False
    """Whether the model was trained on generated rows."""
    label_delay: Delay | None = None
    """How long after its row a label is known, where predictions may use the wearer's labels."""
    missing: Codes = {}
    """The numbers, such as 999, that stood for no value in the training table."""


class Step(NamedTuple):
    probabilities: Tensor  # [classes]
    cluster: Tensor  # [1]
    state: Tensor  # with this row in it
    memo: Memo | None  # for the learner, once the row's label is known


@dataclass(frozen=True, eq=False, repr=False)
class Model(Glanced):
    manifest: Manifest
    trunk: Trunk
    heads: Tensor  # [clusters, members, trunk.head.size]
    baseline: "Model | None" = None
    """Benign FedAvg, with whose probabilities the heads' are mixed."""
    share: float = 1.0
    """The heads' part in that mixture. With a personal baseline, it grows to this as history comes in."""
    learner: Learner | None = None
    """It needs a baseline, and the manifest's label delay."""
    class_weights: NDArray[np.float32] | None = None
    """With which a single network was trained, and which its probabilities carry."""
    threshold: Threshold | None = None

    def _glance(self) -> Glance:
        return model_glance(self)

    @property
    def pretrained(self) -> "Model":
        """The one model for everyone, before any clusters or learning of wearers."""
        threshold = self.threshold and self.threshold._replace(at=self.threshold.pretrained_at)
        if self.trunk.pretrained is None:
            return replace(self, learner=None, threshold=threshold) if self.learner else self
        plain = replace(self.trunk, pretrained=None, frozen=0, router=None)
        return Model(
            self.manifest, plain, self.trunk.pretrained[None], self.baseline, self.share, threshold=threshold
        )

    @property
    def stages(self) -> list["Model"]:
        """Itself, and those within it that a report compares it with."""
        return [self, self.pretrained, *filter(None, [self.baseline])]

    @property
    def clusters(self) -> int:
        return (self.learner or self.trunk).clusters

    @property
    def adapted(self) -> bool:
        """Whether it predicts anything other than `pretrained` does."""
        same = self.heads == self.pretrained.heads[..., -self.heads.shape[-1] :]
        return bool(self.learner or not same.all())

    @property
    def label_delay(self) -> str | None:
        """None if no prediction depends on any label."""
        return self.manifest.label_delay if self.learner else None

    @property
    def uses_history(self) -> bool:
        return bool(self.trunk.inputs.personal)

    @property
    def feature_ranges(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each feature's middle, and the width of its range, among the training participants."""
        knots = self.trunk.inputs.knots.numpy()
        return np.median(knots, 1), knots[:, -1] - knots[:, 0]

    def wearer(self, saved: str | Path | None = None) -> Wearer:
        """For one person's rows, one at a time: a stranger, or one who goes on from a `saved` state."""
        wearer = Wearer(self)
        if saved:
            wearer.restore(saved)
        return wearer

    def first_state(self) -> Tensor:
        """The personal baseline of a wearer who has no rows yet."""
        return fresh_state(1, len(self.manifest.features), torch.device("cpu"))[0]

    def first_learned(self) -> Learned | None:
        """What a learner knows of a wearer who has given no labels."""
        return self.learner.stranger(len(self.manifest.features)) if self.learner else None

    def step(self, features: Tensor, state: Tensor, learned: Learned | None, moment: Tensor) -> Step:
        """Predict one row. Only a learner reads its time, the `moment` [1, 1], which may be NaN."""
        if len(self._missing_codes):
            features = features.masked_fill((features == self._missing_codes).any(0), torch.nan)
        row, before = features.view(1, 1, -1), state[None]
        inputs, after = self.trunk.inputs.advance(row, before)
        shared, cluster = self.forward(inputs := inputs[0])
        if not self.baseline:
            return Step(shared[0], cluster, after[0], None)
        plain, _ = self.baseline.forward(self.baseline.trunk.inputs.advance(row, before)[0][0])
        outputs = self._mixed(inputs[:, : len(features)], shared, plain, history(state))
        if not (self.learner and learned):
            return Step(outputs.shared[0], cluster, after[0], None)
        scores, mixture, fedavg = (part.T.double() for part in outputs)
        own, membership, memo = self.learner.predict(
            learned, scores, mixture, fedavg, self.learner.hours(moment)
        )
        return Step(own.view(-1).float(), membership.argmax(0), after[0], memo)

    @cached_property
    def _missing_codes(self) -> Tensor:
        """[codes, features], padded with NaN."""
        codes = (self.manifest.missing.get(name, ()) for name in self.manifest.features)
        return torch.tensor([*zip_longest(*codes, fillvalue=np.nan)], dtype=torch.float64)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The heads' probabilities [rows, classes] and clusters [rows], for `inputs` [rows, width]."""
        output = self.trunk.output(inputs)
        cluster = self.trunk.route(output.descriptors)
        return probabilities_of(self._layers, output.hidden, cluster), cluster

    @cached_property
    def _layers(self) -> list[list[Layer]]:
        return self.trunk.layers(self.heads)

    def classify(self, samples: Samples) -> Classified:
        """Each row as `step` would predict it, after its wearer's earlier rows and known labels."""
        if not self.learner:
            probabilities, cluster = self._by_row(samples, lambda _, inputs: self.forward(inputs))
            if self.baseline:
                plain = torch.from_numpy(self.baseline.classify(samples).probabilities)
                probabilities = self._mixed(
                    probabilities[:, :0], probabilities, plain, _histories(samples)
                ).shared
            return self._classified(probabilities, cluster)
        outputs = self.shared_outputs(samples)
        with one_thread():
            return self._classified(*forecasts(self.learner, outputs, samples, str(self.label_delay)))

    def _classified(self, probabilities: Tensor, cluster: Tensor) -> Classified:
        return Classified(
            probabilities.numpy(), cluster.numpy(), decide(probabilities, self.threshold).numpy()
        )

    def shared_outputs(self, samples: Samples) -> SharedOutputs:
        assert self.baseline
        features = len(self.manifest.features)
        scores, own = self._by_row(samples, lambda _, inputs: (inputs[:, :features], self.forward(inputs)[0]))
        return self._mixed(
            scores, own, torch.from_numpy(self.baseline.classify(samples).probabilities), _histories(samples)
        )

    def fisher(self, samples: Samples) -> NDArray[np.float32]:
        """[rows]: the mean Fisher figure of the first cluster's networks, for each row's label."""
        layers, labels = self._layers[0], torch.from_numpy(samples.y.clip(min=0))

        def figures(rows: Tensor, inputs: Tensor) -> tuple[Tensor]:
            trace = forward(layers, self.trunk.output(inputs).hidden.transpose(0, 1))
            return (fisher(layers, trace, labels[rows].expand(len(self.heads[0]), -1)).mean(0),)

        return self._by_row(samples, figures)[0].numpy()

    def _mixed(self, scores: Tensor, own: Tensor, baseline: Tensor, history: Tensor) -> SharedOutputs:
        share = (
            self.share * (history / (history + HALF_SHARE_ROWS))[:, None].float()
            if self.uses_history
            else self.share
        )
        own, baseline = own + 1e-9, baseline + 1e-9  # so that every label has a finite loss
        return SharedOutputs(pad(scores, (1, 0), value=1), baseline.lerp(own, share), baseline)

    def _by_row(
        self, samples: Samples, compute: Callable[[Tensor, Tensor], Sequence[Tensor]]
    ) -> list[Tensor]:
        """What `compute` makes of pieces of the rows and their inputs, in the order of `samples`."""
        everyone, none = timelines(samples), torch.zeros(0, dtype=torch.int64)
        results = [
            part.new_empty(len(samples.x), *part.shape[1:])
            for part in compute(none, torch.zeros(0, self.trunk.inputs.width))
        ]

        @torch.no_grad()
        def fill(first: int, last: int) -> None:
            for places, inputs in self.trunk.inputs.encode(
                everyone._replace(starts=everyone.starts[first : last + 1])
            ):
                rows = torch.from_numpy(samples.order[places])
                for some, piece in zip(
                    torch.split(rows, CACHED_ROWS), torch.split(inputs, CACHED_ROWS), strict=True
                ):
                    for result, part in zip(results, compute(some, piece), strict=True):
                        result.index_copy_(0, some, part)

        threads = min(torch.get_num_threads(), MOST_THREADS, 1 + len(samples.x) // 20_000)
        cuts = np.searchsorted(everyone.starts, np.linspace(0, len(samples.x), threads + 1))
        with one_thread(), ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(fill, cuts, cuts[1:]))
        return results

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
        With a label delay, it also depends on those of their labels that are known by then.
        What the reader set aside or merged is added to `notes`.
        """
        features, columns = self.manifest.features, columns or self.manifest.columns
        classes = self.manifest.classes if self.label_delay else None
        read = (
            read_samples(samples, columns=columns, features=features, classes=classes)
            if history is None
            else read_with_history(samples, history, columns=columns, features=features, classes=classes)
        ).without(self.manifest.missing)
        if notes is not None:
            notes += read.notes
        table = tabulate(read, self.manifest.classes, self.classify(read), self.label_delay).filter(
            read.row >= 0
        )
        if isinstance(samples, str | Path | pl.DataFrame):
            return table
        given: Any = samples
        return type(given)(
            {column.name: column.to_numpy() for column in table}, given.index[read.row[read.row >= 0]]
        )

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {**self.trunk.arrays, "heads": self.heads.contiguous().numpy()}
        for prefix, part in [("baseline.", self.baseline), ("learner.", self.learner)]:
            arrays |= {prefix + name: array for name, array in part.arrays.items()} if part else {}
        arrays |= {} if self.class_weights is None else {"class_weights": self.class_weights}
        arrays |= {"threshold": np.array(self.threshold)} if self.threshold else {}
        return arrays | ({"share": np.array([self.share])} if self.baseline else {})

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(safetensors.numpy.save(self.arrays)).hexdigest()

    @classmethod
    def from_arrays(cls, manifest: Manifest, arrays: Mapping[str, NDArray[Any]]) -> Self:
        baseline, learner = (
            {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
            for prefix in ("baseline.", "learner.")
        )
        return cls(
            manifest,
            Trunk.from_arrays(arrays),
            torch.from_numpy(arrays["heads"]),
            cls.from_arrays(manifest, baseline) if baseline else None,
            float(arrays["share"][0]) if baseline else 1.0,
            Learner.from_arrays(learner) if learner else None,
            arrays.get("class_weights"),
            Threshold(int(cut[0]), *cut[1:].tolist())
            if (cut := arrays.get("threshold")) is not None
            else None,
        )

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / WEIGHTS, safetensors.numpy.save(self.arrays))
        write_atomically(folder / MANIFEST, self.manifest.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: str | Path, *, encoder: str | Maker | None = None) -> Self:
        """Open a model's folder, or that of the run, study or kit that holds it.

        A model holds no code. If it was trained with an `encoder` that is not installed, give that again.
        """
        register_encoder(encoder)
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
        if shape != (len(manifest.features), len(manifest.classes)) or (
            model.learner and not model.label_delay
        ):
            raise UserError(f"The two files in {folder} belong to different models. Copy the model again.")
        return model


load = Model.load


def _histories(samples: Samples) -> Tensor:
    """[rows]: the `history` of each one's wearer, before it."""
    running = np.r_[0, (~np.isnan(samples.x)).mean(1)[samples.order].cumsum()]
    return torch.from_numpy(samples.from_order(running[:-1]) - running[samples.starts[samples.owner]])


def timelines(samples: Samples) -> Timelines:
    return Timelines(samples.x, samples.order, samples.starts)
