"""The model and data that the loops share. Both draw from every global random generator."""

import random

import numpy
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Net(nn.Module):
    def __init__(self, inputs=8, outputs=1):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, outputs))

    def forward(self, x):
        return self.layers(x)


class Noisy(Dataset):
    def __init__(self, size):
        self.x = torch.randn(size, 8)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index] + random.random() + float(numpy.random.rand()), self.x[index, :1]


def loader(batches=6, batch_size=4, **options):
    return DataLoader(Noisy(batches * batch_size), batch_size, shuffle=True, **options)


def loss_of(model, batch):
    return nn.MSELoss()(model(batch[0]), batch[1])


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def evaluate(model, batches):
    model.eval()
    with torch.no_grad():
        for batch in batches:
            loss_of(model, batch)
    model.train()
