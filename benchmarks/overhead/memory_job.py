"""Print this process's anonymous resident MB at given counts of steps, or of forwards that lead to no step."""

import json
import sys

import psutil
import torch

kind, marks = sys.argv[1], [int(mark) for mark in sys.argv[2:]]
model = torch.nn.Linear(4, 1, bias=False)
optimizer, x, readings = torch.optim.SGD(model.parameters(), lr=0.0), torch.ones(1, 4), {}
for count in range(1, marks[-1] + 1):
    output = model(x)
    if kind == "steps":
        output.backward()
        optimizer.step()
    if count in marks:
        memory = psutil.Process().memory_info()
        readings[count] = (memory.rss - memory.shared) / 1e6  # the kernel drops mapped files when it likes
print(json.dumps(readings))
