"""A GPU trains the model that the processor does. These tests run only where PyTorch sees one."""

import numpy as np
import polars as pl
import pytest
import torch
from networks import Attention, gru
from torch import nn

import wearfair
from wearfair.simulation.synthetic import synthetic_cohort
from wearfair.strategies import STRATEGIES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

TABLE, PEOPLE = synthetic_cohort(30)
SHORT = {"folds": 1, "training": {"rounds": 10}, "flare": {"adaptation_rounds": 5}}
OTHERS = [name for name, kind in STRATEGIES.ours.items() if not kind.unsaveable and name != "flare"]


def gap(table, **options):
    """Between the two devices' probabilities, on average."""
    cpu, cuda = (
        wearfair.simulate(table, config=SHORT, device=device, **options)
        .predictions.select(pl.selectors.starts_with("p_"))
        .to_numpy()
        for device in ("cpu", "cuda")
    )
    return np.abs(cpu - cuda).mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label_delay": 1},
        {"label_delay": 1, "secure": True},
        {"specificity": 0.9, "positive": "low_mood"},
        {"label_delay": 1, "specificity": 0.9, "positive": "low_mood"},
        *({"strategy": name, "label_delay": 1} for name in OTHERS),
    ],
    ids=str,
)
def test_each_way_to_train(options):
    assert gap(TABLE, attributes=PEOPLE, **options) < 0.01


@pytest.mark.filterwarnings("ignore:At ε")
def test_a_private_run():
    run = wearfair.simulate(TABLE, config=SHORT, epsilon=8, label_delay=1, device="cuda")
    assert run.predictions["p_low_mood"].is_between(0, 1).all()


def convolution(channels):
    return nn.Sequential(nn.Conv1d(channels, 8, 5), nn.BatchNorm1d(8), nn.ReLU(), nn.AdaptiveAvgPool1d(1))


def attention(channels, steps):
    return Attention(channels, steps, dropout=0)  # which each device would draw in its own way


@pytest.mark.parametrize("encoder", [convolution, gru, attention])
def test_your_own_encoder(encoder):
    windows = np.random.default_rng(0).normal(size=(60, 24))
    table = pl.DataFrame(windows, [f"c{place // 12}[{place % 12}]" for place in range(24)]).with_columns(
        participant=pl.int_range(60) // 3, label=windows[:, :12].mean(1) > 0
    )
    assert gap(table, encoder=encoder) < 0.01
