"""Encoders as users write them."""

import torch
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, channels, kind=nn.LSTM):
        super().__init__()
        self.cells = kind(channels, 6, batch_first=True)

    def forward(self, windows):
        return self.cells(windows.mT)[0][:, -1]


class Attention(nn.Module):
    def __init__(self, channels, steps, dropout=0.1):
        super().__init__()
        self.register_buffer("places", torch.randn(steps, 8))
        self.embed = nn.Linear(channels, 8).requires_grad_(False)
        self.attend = nn.TransformerEncoderLayer(8, 2, 8, dropout, batch_first=True)

    def forward(self, windows):
        return self.attend(self.embed(windows.mT) + self.places).mean(1)


def gru(channels):
    return Recurrent(channels, nn.GRU)
