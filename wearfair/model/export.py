"""The whole predictor as one ONNX file, traced from the code that `predict` runs."""

import json
import logging
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wearfair.errors import UserError
from wearfair.files import write_atomically
from wearfair.model.learner import flattened
from wearfair.model.model import Model
from wearfair.model.threshold import decide

OPSET = 18
INPUTS = {
    "features": "One row, in the order of the metadata's features, as measured. NaN where missing.",
    "state": "Zeros for a participant's first row. After that, the last call's next_state.",
}
OUTPUTS = {
    "probabilities": "In the order of the metadata's classes.",
    "prediction": "The place of the predicted class: the likeliest, unless the model has a threshold.",
    "cluster": "The cluster whose model made the prediction.",
    "next_state": "The personal baseline with this row in it. Keep it for the next call.",
}
LEARNING_INPUTS = {
    "learned": "Zeros for a participant's first row. After that, the last call's next_learned.",
    "label": "The place of the class of an earlier row whose label has become known, or -1.",
    "memo": "The row_memo of that earlier row, or zeros.",
    "time": "Of this row, as the table has it. A date is seconds since 1970.",
}
LEARNING_OUTPUTS = {
    "next_learned": "With that label in it. Keep it for the next call.",
    "row_memo": "Keep it until this row's label is known.",
}


class _OneRow(torch.nn.Module):
    """Its state is the personal baseline's less that of a stranger, so that an app can start from zeros."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.first, self.features = model, model.first_state(), len(model.manifest.features)

    def forward(self, features: Tensor, state: Tensor, *learning: Tensor) -> tuple[Tensor, ...]:
        learned, moment = None, features[:1]
        if learner := self.model.learner:
            known, label, earlier, moment = learning
            learned = learner.learn(
                learner.learned_from(known, self.features), learner.memo_from(earlier, self.features), label
            )
        probabilities, cluster, state, memo = self.model.step(
            features, state + self.first, learned, moment[None]
        )
        outputs = (
            probabilities,
            decide(probabilities[None], self.model.threshold),
            cluster,
            state - self.first,
        )
        return (*outputs, flattened(learned), flattened(memo)) if learned and memo else outputs

    def example(self) -> tuple[Tensor, ...]:
        features, moment = (
            torch.zeros(self.features, dtype=torch.float64),
            torch.zeros(1, dtype=torch.float64),
        )
        memo = self.model.step(
            features, self.first, stranger := self.model.first_learned(), moment[None]
        ).memo
        learning = (
            (flattened(stranger), torch.tensor([-1]), flattened(memo), moment) if stranger and memo else ()
        )
        return features, torch.zeros_like(self.first), *learning


def export_onnx(model: Model, path: str | Path) -> None:
    """Write a file that takes one row and the participant's state, and gives what `predict` gives."""
    predictor, manifest, delay = _OneRow(model).eval(), model.manifest, model.label_delay
    inputs, outputs = (INPUTS | LEARNING_INPUTS, OUTPUTS | LEARNING_OUTPUTS) if delay else (INPUTS, OUTPUTS)
    translations, example = _translations(), predictor.example()
    predictor(*example)  # what the model keeps between rows must not first be made while it is traced
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            predictor,
            example,
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            custom_translation_table=translations,
            verbose=False,
        )
    assert program
    exported, graph = program.model, program.model.graph
    # The exporter's notes hold stack traces, with the paths of the machine that it ran on.
    for part in (
        graph,
        *graph,
        *graph.inputs,
        *graph.initializers.values(),
        *(v for node in graph for v in node.outputs),
    ):
        part.metadata_props.clear()
    for value in (*graph.inputs, *graph.outputs):
        value.doc_string = (inputs | outputs)[str(value.name)]
    exported.producer_name, exported.producer_version = "wearfair", version("wearfair")
    about = {
        "format_version": 2 if delay else 1,
        **({"label_delay": delay} if delay else {}),
        **manifest.model_dump(include={"features", "classes", "synthetic"}),
    }
    exported.metadata_props.update(
        {name: json.dumps(value, ensure_ascii=False) for name, value in about.items()}
    )
    write_atomically(Path(path), program.model_proto.SerializeToString())


def _translations() -> dict[Any, Any]:
    try:
        from onnxscript import ir, opset18
    except ImportError:
        raise UserError('Exporting needs the onnx extra. In a clone, run: pip install ".[onnx]"') from None
    op: Any = opset18  # its annotations describe finished graphs, not one being traced

    def searchsorted(sorted_sequence: Any, self: Any, **options: Any) -> Any:
        """ONNX has no such operator. A value's place is the number of entries below it."""
        assert not any(options.values())
        below = op.Less(op.Unsqueeze(sorted_sequence, [-2]), op.Unsqueeze(self, [-1]))
        return op.ReduceSum(op.Cast(below, to=ir.DataType.INT64), [-1], keepdims=0)

    def clamp(self: Any, min: float | None = None, max: float | None = None) -> Any:
        """ONNX's Clip doesn't say what becomes of NaN, and NaN is how a missing value gets through."""
        clamped = self
        for limit, beyond in [(min, op.Less), (max, op.Greater)]:
            if limit is not None:
                edge = op.Constant(value=ir.tensor(limit, self.dtype))
                clamped = op.Where(beyond(self, edge), edge, clamped)
        return clamped

    return {torch.ops.aten.searchsorted.Tensor: searchsorted, torch.ops.aten.clamp.default: clamp}
