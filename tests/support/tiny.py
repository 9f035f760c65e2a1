"""A small real training job, for tests that are about something else."""

import time
from pathlib import Path

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
steps = 0


def train(count=5, pause_seconds=0.0):
    global steps
    for _ in range(count):
        optimizer.zero_grad()
        model(torch.ones(2, 4)).square().mean().backward()
        optimizer.step()
        steps += 1
        time.sleep(pause_seconds)


def train_until(name):
    """Until the test makes a file of that name."""
    while not Path(name).exists():
        train(1, 0.05)
