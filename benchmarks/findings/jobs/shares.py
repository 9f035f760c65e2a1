"""A short step, to which each function that the arguments name adds 2 ms. It prints their true shares."""

import json
import sys
import time
import zlib

import torch

seconds = dict.fromkeys(sys.argv[1:], 0.0)
data = bytes(range(256)) * 256


def in_python(until):
    while time.perf_counter() < until:
        total = 0
        for number in range(200):
            total += number * number


def asleep(until):
    time.sleep(until - time.perf_counter())


def native(until):
    while time.perf_counter() < until:
        zlib.compress(data)


def holding_the_gil(until):
    while time.perf_counter() < until:
        sorted(data[:8000])


model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256))
optimizer, batch = torch.optim.SGD(model.parameters(), 0.01), torch.randn(128 // len(seconds), 256)
model(batch)  # the shares are of the time after start-up
began = time.perf_counter()
while time.perf_counter() - began < 8:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    for name in seconds:
        start = time.perf_counter()
        globals()[name](start + 0.002)
        seconds[name] += time.perf_counter() - start
print(json.dumps({name: spent / (time.perf_counter() - began) for name, spent in seconds.items()}))
