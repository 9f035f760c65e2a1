"""Most of each step goes to a function of the script's own, until a file named `stop` appears."""

import os
import time

import torch


def compute_metrics():
    time.sleep(0.4)


model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(torch.ones(10**4, 8)):
    model(batch).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    compute_metrics()
    if os.path.exists("stop"):
        break
