"""The work that every simulator is given in the round benchmark. It needs only NumPy and PyTorch."""

import itertools
import json
import statistics

import numpy as np
import torch

PARTICIPANTS, ROWS, FEATURES = 85, 224, 40
WIDTHS = (FEATURES, 64, 16, 32, 2)
BATCH, RATE = 32, 0.05
STEPS = ROWS // BATCH
WINDOW = 9, 128
"""Channels and steps, for the CNN."""


def rows_of(participant, rows=ROWS, features=FEATURES):
    x = np.random.default_rng(participant).standard_normal((rows, features), np.float32)
    return x, (x[:, 0] + x[:, 1] > 0).astype(np.int64)


def windows_of(participant, rows=ROWS):
    """The label is whether the first channel is raised."""
    x, y = rows_of(participant, rows, WINDOW[0] * WINDOW[1])
    x[:, : WINDOW[1]] += y[:, None]
    return x.reshape(rows, *WINDOW), y


def encoder():
    first, second = torch.nn.Conv1d(WINDOW[0], 16, 5, stride=2), torch.nn.Conv1d(16, 32, 5, stride=2)
    return torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), torch.nn.AdaptiveAvgPool1d(1))


def cnn():
    return torch.nn.Sequential(encoder(), torch.nn.Flatten(), torch.nn.Linear(32, 2))


def network():
    layers = [
        part for pair in itertools.pairwise(WIDTHS) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
    return torch.nn.Sequential(*layers[:-1])


def report(round_ends, model, rows_of=rows_of):
    """The median round after the first two, and the accuracy reached, to show that the work was done."""
    x, y = rows_of(PARTICIPANTS, 2000)
    accuracy = float((model(torch.from_numpy(x)).argmax(1).numpy() == y).mean())
    print(
        json.dumps({"seconds": statistics.median(np.diff(round_ends[1:])), "accuracy": accuracy}), flush=True
    )
