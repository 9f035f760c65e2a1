"""`torch.compile` in its many forms. Each scenario returns the graphs, breaks, recompiles and weights that it got."""

import re
import time

import torch
import torch._dynamo
import torch._functorch.aot_autograd  # loaded once for all the forks
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader

from tests.support.scenarios import fingerprint, run_all

GRAPH_SECONDS = 0.05
graphs = []


def recording(graph, inputs):
    graphs.append(graph.code)
    return graph.forward


def slow(graph, inputs):
    def run(*arguments):
        time.sleep(GRAPH_SECONDS)
        return graph.forward(*arguments)

    return run


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.linear, self.norm, self.breaks = nn.Linear(4, 4), nn.LayerNorm(4), breaks

    def forward(self, x):
        x = self.linear(x).relu()
        if self.breaks:
            torch._dynamo.graph_break()
        return self.norm(x)


class Net(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.first, self.second = Block(), Block(breaks)

    def forward(self, x):
        return self.second(self.first(x))


def train(model, call=None, step=None, whole=None, rows=20):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    step = step(optimizer) if step else optimizer.step
    for x in DataLoader(torch.randn(rows, 4), 4):
        optimizer.zero_grad()
        if whole:
            whole(x, optimizer)
        else:
            (model if call is None else call)(x).square().sum().backward()
            step()
        scheduler.step()
    # Addresses differ from run to run, and so do the frames of a stack.
    breaks = {re.sub(r"0x\w+|\d{6,}", "", reason): count for reason, count in counters["graph_break"].items()}
    return fingerprint(model) | {"graphs": graphs, "breaks": breaks, "frames": dict(counters["frames"])}


def fullgraph():
    model = Net()
    return train(model, torch.compile(model, backend=recording, fullgraph=True))


def builtin_module():
    model = nn.Sequential(nn.Linear(4, 4), Block())
    return train(model, torch.compile(model, backend=recording, fullgraph=True))


def in_place():
    model = Net()
    model.compile(backend=recording)
    return train(model)


def blocks():
    model = Net()
    model.first.compile(backend=recording, fullgraph=True)
    model.second = torch.compile(model.second, backend=recording)
    return train(model)


def graph_break():
    model = Net(breaks=True)
    return train(model, torch.compile(model, backend=recording))


def with_hooks():
    model = Net()
    model.first.register_forward_hook(lambda module, inputs, output: output * 2)
    return train(model, torch.compile(model, backend=recording, fullgraph=True))


def disabled_block():
    model = Net()
    model.first = torch.compiler.disable(model.first)
    return train(model, torch.compile(model, backend=recording))


def recompile():
    torch._dynamo.reset()  # which removes every registered callback
    model = Net()
    return train(model, torch.compile(model, backend=recording, dynamic=False), rows=18)


def aot():
    model = Net()
    return train(model, torch.compile(model, backend="aot_eager"))


def optimizer():
    return train(Net(), step=lambda optimizer: torch.compile(lambda: optimizer.step(), backend=recording))


def optimizer_method():
    return train(Net(), step=lambda optimizer: torch.compile(optimizer.step, backend=recording))


def function():
    model = Net()
    return train(model, torch.compile(lambda x: model(x) + 1, backend=slow, fullgraph=True))


def whole_step():
    model = Net(breaks=True)

    def step(x, optimizer):
        model(x).square().sum().backward()
        optimizer.step()

    return train(model, whole=torch.compile(step, backend=recording))


SCENARIOS = (
    *(fullgraph, builtin_module, in_place, blocks, graph_break, with_hooks, disabled_block, recompile, aot),
    *(optimizer, optimizer_method, function, whole_step),
)

if __name__ == "__main__":
    run_all({scenario.__name__: scenario for scenario in SCENARIOS})
