"""The job that `benchmarks.compare` times: equal layers, so that two more than ten is 20% more work."""

import sys
import time

import torch
from torch import nn

layers, seconds = int(sys.argv[1]), float(sys.argv[2])
model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256)) for _ in range(layers)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
batch = torch.randn(128, 256)
end = time.monotonic() + seconds
while time.monotonic() < end:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
