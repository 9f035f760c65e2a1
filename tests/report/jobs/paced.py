"""Steps paced by sleeps, in a module whose name is markup: paced.py STEPS FORWARD_SECONDS [FILE_TO_WAIT_FOR]."""

import os
import sys
import time

import torch
from torch import nn

steps, forward_seconds = int(sys.argv[1]), float(sys.argv[2])


class Sleep(nn.Linear):
    def forward(self, x):
        time.sleep(forward_seconds)
        return super().forward(x)


Sleep.__name__ = Sleep.__qualname__ = "<img src=x onerror=alert(1)>"
device = "cuda" if os.environ.get("ON_GPU") else "cpu"
model = nn.Sequential(nn.Linear(8, 8))
model.add_module("<script>", Sleep(8, 8))
model.add_module("</script><script>alert(1)</script>", nn.Linear(8, 1))
model.to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(torch.zeros(4 * steps, 8), batch_size=4):
    model(batch.to(device)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
if device == "cuda":
    torch.empty(64 * 2**20, dtype=torch.uint8, device=device)
    print(torch.cuda.max_memory_allocated())
while sys.argv[3:] and not os.path.exists(sys.argv[3]):
    time.sleep(0.05)
