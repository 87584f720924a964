"""The user's own module as the encoder."""

import copy
import json
import re
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from networks import Attention, Recurrent, gru
from torch import nn

import wearfair
from wearfair.cli import simulate as commands
from wearfair.cli.explain import explain
from wearfair.cli.export import export
from wearfair.cli.predict import predict
from wearfair.model.encoder_network import EncoderNetwork
from wearfair.model.encoders import ENCODERS, build, register_encoder
from wearfair.model.fisher import fisher
from wearfair.model.network import forward
from wearfair.simulation.fingerprint import fingerprint

ROOT, STEPS = Path(__file__).parents[2], 24


class Cnn(nn.Sequential):
    def __init__(self, channels):
        super().__init__(
            *(nn.Conv1d(channels, 8, 5), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1)),
            *(nn.Conv1d(8, 8, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool1d(1)),
        )


def instance_norm(channels):
    return nn.Sequential(nn.Conv1d(channels, 3, 3), nn.InstanceNorm1d(3, affine=True), nn.Tanh())


def lazy():
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(5), nn.Tanh())


@pytest.fixture(autouse=True)
def forget_encoders():
    yield
    ENCODERS.registered.clear()


def waves(participants=20, rows=24):
    """The label is a wave's frequency. Its phase is random, so no one step tells anything."""
    random = np.random.default_rng(0)
    owner = np.repeat(np.arange(participants), rows)
    quick = random.random(len(owner)) < 0.5
    turns = np.where(quick, 0.3, 0.08)[:, None] * np.arange(STEPS) + random.random((len(owner), 1))
    channels = {"x": 100 + 9 * np.sin(2 * np.pi * turns), "y": random.normal(size=turns.shape)}
    return pl.DataFrame(
        {
            "participant": [f"p{number:02}" for number in owner],
            "label": np.where(quick, "quick", "slow"),
            "time": np.tile(np.arange(rows), participants),
            **{
                f"{name}[{step}]": values[:, step]
                for name, values in channels.items()
                for step in range(STEPS)
            },
        }
    )


@pytest.mark.filterwarnings("ignore:There is a performance drop")  # as `vmap` is tried on an LSTM
@pytest.mark.parametrize("maker", [Cnn, Recurrent, gru, Attention, instance_norm, lazy])
def test_the_fisher_figure_and_its_gradient_equal_a_loop_over_rows(maker):
    network = EncoderNetwork.around(
        register_encoder(maker), torch.arange(2 * STEPS).view(2, -1), 2 * STEPS, 4, 3
    )
    generator = torch.Generator().manual_seed(0)
    weights = network.initial(2, generator).requires_grad_()
    inputs, labels = torch.randn(2, 3, 2 * STEPS, generator=generator), torch.tensor([[0, 1, 2], [2, 2, 0]])
    layers = network.layers(weights)
    ours = fisher(layers, forward(layers, inputs), labels)
    [slopes] = torch.autograd.grad(ours.sum(), weights)

    for member in range(2):
        encoder = build(maker, (2, STEPS), 0).eval()
        whole = nn.Sequential(
            encoder, nn.Flatten(), nn.Linear(network.widths[1], 4), nn.ReLU(), nn.Linear(4, 3)
        )
        trained = [each for each in encoder.parameters() if each.requires_grad]
        nn.utils.vector_to_parameters(weights[member, : network.encoder.size].detach(), trained)
        for theirs, layer in zip(whole[2::2], layers[1:], strict=True):
            theirs.weight.data, theirs.bias.data = (
                layer.weight[member].T.detach(),
                layer.bias[member, 0].detach(),
            )
        figures = []
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            for row, label in zip(inputs[member], labels[member], strict=True):
                loss = nn.functional.cross_entropy(whole(row.view(1, 2, STEPS)), label[None])
                parts = torch.autograd.grad(loss, [*trained, *whole[2:].parameters()], create_graph=True)
                figures.append(sum(part.square().sum() for part in parts))
        torch.testing.assert_close(ours[member], torch.stack(figures), rtol=1e-4, atol=1e-6)
        expected = torch.cat([each.flatten() for each in torch.autograd.grad(sum(figures), trained)])
        torch.testing.assert_close(slopes[member, : len(expected)], expected, rtol=1e-3, atol=1e-4)


def test_a_layer_norm_is_unchanged():
    module, rows = nn.Sequential(nn.LayerNorm((2, STEPS))), torch.randn(3, 2, STEPS)
    nn.init.normal_(module[0].weight), nn.init.normal_(module[0].bias)
    torch.testing.assert_close(build(module, (2, STEPS), 0)(rows), module(rows))


def exported(model, table, path):
    """One participant's probabilities from the ONNX file."""
    wearfair.export_onnx(model, path)
    session = onnxruntime.InferenceSession(path)
    state = np.zeros(session.get_inputs()[1].shape)
    for row in table.select(model.manifest.features).to_numpy():
        probabilities, _, _, state = session.run(None, {"features": row, "state": state})
        yield probabilities


def test_a_cnn_goes_through_every_stage_and_is_saved_and_exported(quick, tmp_path):
    table, settings = waves(), quick.but(flare={"most_clusters": 3, "acceptance": "always"})
    run = wearfair.simulate(table, encoder=Cnn, config=settings, out=tmp_path / "run")
    assert run.audit.f1.value > 0.95
    assert {event.stage for event in run.events if event.event == "round"} >= {
        "pretraining",
        "clustering",
        "adaptation",
    }
    assert run.model.trunk.router

    rows = table.head(6)
    expected = run.model.predict(rows).select("p_quick", "p_slow").to_numpy()
    ENCODERS.registered.clear()
    with pytest.raises(wearfair.UserError, match=r"--encoder FILE\.py:Cnn"):
        wearfair.load(tmp_path / "run").predict(rows)
    ENCODERS["Cnn"] = Recurrent
    with pytest.raises(wearfair.UserError, match="differs in its layers"):
        wearfair.load(tmp_path / "run").predict(rows)
    model = wearfair.load(tmp_path / "run", encoder=f"{__file__}:Cnn")
    assert model.predict(rows).select("p_quick", "p_slow").to_numpy() == pytest.approx(expected, abs=1e-6)
    assert np.array([*exported(model, rows, tmp_path / "cnn.onnx")]) == pytest.approx(expected, abs=1e-4)


def test_dropout_repeats_with_the_seed_and_masks_change_nothing(quick):
    table, settings = waves(rows=6), quick.but(training={"rounds": 3}, flare={"adaptation_rounds": 1})
    before = torch.get_rng_state()
    first, again = (wearfair.simulate(table, encoder=Cnn, config=settings).model for _ in range(2))
    assert first.digest == again.digest
    assert before.equal(torch.get_rng_state())
    plain, masked = (
        wearfair.simulate(table, encoder=lazy, config=settings, secure=secure).model
        for secure in (False, True)
    )
    torch.testing.assert_close(plain.heads, masked.heads, atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{"label_delay": 1}, {"epsilon": 8}, {"strategy": "fedprox"}], ids=str)
@pytest.mark.filterwarnings("ignore:At ε")
def test_a_module_that_is_ready_made_takes_an_ordinary_table(options, make_table, quick):
    module = nn.Sequential(nn.LazyLinear(8), nn.GELU())
    table = make_table(30).with_row_index("time")
    run = wearfair.simulate(table, encoder=module, config=quick, **options)
    assert run.model.trunk.network.encoder.name == "Sequential"
    assert "epsilon" in options or run.audit.f1.value > 0.85
    assert isinstance(module[0], nn.LazyLinear)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Conv1d(3, 4, 3), r"fails on a tensor \[rows, channels, steps\] of \[2, 2, 24\].*3 channels"),
        (nn.LSTM(STEPS, 4), "must return one tensor"),
        (nn.Flatten(), "no weights to train"),
        (dict, "not a torch.nn.Module|no signature"),
        ("absent.py:Cnn", "can't be loaded.*absent.py"),
        ("cnn.py", "as in cnn.py:Encoder"),
        ("Cnn", "not installed here"),
    ],
)
def test_an_unusable_encoder_is_named_with_its_fault(encoder, message, quick):
    with pytest.raises(wearfair.UserError, match=message):
        wearfair.simulate(waves(rows=2), encoder=encoder, config=quick)


def test_the_commands_take_a_path_and_motionsense_trains(shared, tmp_path, monkeypatch):
    """The export has two people, so each of their recordings stands for a participant."""
    monkeypatch.chdir(tmp_path)
    [source] = re.findall(r"```python\n(# cnn.py.*?)```", (ROOT / "docs/encoders.md").read_text(), re.S)
    Path("cnn.py").write_text(source)
    recipe = wearfair.Recipe(raw=True, rate=50, window="2.56s", pattern="{label}_*/sub_{participant}.csv")
    windows = wearfair.prepare(shared / "exports/motionsense/A_DeviceMotion_data", recipe).samples
    windows.with_columns(participant=pl.format("{}-{}", "participant", pl.int_range(pl.len()) % 4)).write_csv(
        "raw.csv"
    )
    Path("short.toml").write_text(
        "[network]\nmembers = 1\n[training]\nrounds = 15\n[flare]\nmost_clusters = 1"
    )
    with joblib.parallel_config("sequential"):
        commands.simulate(
            Path("raw.csv"), encoder="cnn.py:Cnn", folds=1, config=Path("short.toml"), out=Path("run")
        )
    assert json.loads(Path("run/report.json").read_text())["f1"]["value"] > 0.7

    pl.read_csv("raw.csv", infer_schema=False).gather_every(8).write_csv("few.csv")
    for command in (
        partial(export, onnx=Path("cnn.onnx")),
        partial(predict, samples=Path("raw.csv"), out=Path("out.csv")),
        partial(explain, data=Path("few.csv")),
    ):
        ENCODERS.registered.clear()
        command(Path("run"), encoder="cnn.py:Cnn")
    assert len(pl.read_csv("out.csv")) == len(windows)
    assert onnxruntime.InferenceSession("cnn.onnx").get_inputs()[0].shape == [12 * 128]


def test_the_docs_example_runs(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wearfair.Settings, "of", lambda config: quick.but(training={"rounds": 2}))
    waves(rows=2).write_csv("raw.csv")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/encoders.md").read_text(), re.S):
        exec(example, names)
    assert len(names["predictions"]) == 40


def test_an_edited_encoder_is_told_from_the_one_before():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    prints = [fingerprint(each) for each in (first, copy.deepcopy(first), second, Cnn, Recurrent, lazy())]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 5
