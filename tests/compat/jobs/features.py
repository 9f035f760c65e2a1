"""Parts of torch that notice when modules are called in another way. Each scenario returns what it observed."""

import asyncio
import copy
import gc
import inspect
import io
import json
import pickle
import traceback
import warnings
import weakref
from collections import Counter
from pathlib import Path

import torch
import torch._dynamo
import torch.export
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tests.support.scenarios import fingerprint, run_all


class Net(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.reentrant = reentrant

    def forward(self, x):
        if self.reentrant is None:
            return self.block(self.first(x))
        return checkpoint(self.block, self.first(x), use_reentrant=self.reentrant)


def train(model, steps=5):
    optimizer = torch.optim.AdamW(model.parameters())
    for x in DataLoader(torch.randn(4 * steps, 4), 4):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
    return fingerprint(model)


def plain():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Sequential(nn.Linear(4, 2)))


def export(strict=False):
    program = torch.export.export(Net().eval(), (torch.ones(3, 4),), strict=strict)
    stacks = [list(node.meta.get("nn_module_stack", {}).values()) for node in program.graph.nodes]
    return [program.graph_module.code, str(stacks), program.module()(torch.ones(3, 4)).tolist()]


def strict_export():
    return export(strict=True)


def script():
    model = torch.jit.script(plain())
    return [model.code, train(model)]


def trace():
    model = torch.jit.trace(plain(), torch.ones(3, 4))
    return [model.code, [node.kind() for node in model.inlined_graph.nodes()], train(model)]


def fx():
    call = nn.Module.__call__
    model = torch.fx.symbolic_trace(plain())
    return [model.code, nn.Module.__call__ is call, train(model)]


def func():
    model = plain()

    def loss(parameters, x):
        return torch.func.functional_call(model, parameters, (x,)).sum()

    gradients = torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), torch.randn(3, 4))
    return [gradients["0.weight"].tolist(), torch.func.jacrev(model)(torch.ones(4)).tolist()]


def reentrant_checkpoint():
    return train(Net(reentrant=True))


def non_reentrant_checkpoint():
    return train(Net(reentrant=False))


def function_mode():
    with torch.device("cpu"):
        return train(Net())


def profiled(work, **options):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options) as profile:
        work()
    return profile


def encoder_fast_path():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    with torch.no_grad():
        events = profiled(lambda: encoder(torch.randn(2, 3, 8))).events()
    return sum(event.name == "aten::_transformer_encoder_layer_fwd" for event in events)


def profiler():
    model = Net()
    profiled(lambda: train(model), with_stack=True).export_chrome_trace("trace.out")
    recorded = json.loads(Path("trace.out").read_text(errors="replace"), strict=False)
    events = [event["name"] for event in recorded["traceEvents"]]
    return dict(Counter(name for name in events if name.startswith(("aten::", "nn.Module", "Optimizer", "enumerate"))))


def copies():
    model, x = Net().eval(), torch.ones(3, 4)
    before = model(x)
    twin = copy.deepcopy(model)
    nn.init.zeros_(twin.first.weight)
    saved = io.BytesIO()
    torch.save(model, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    batches = iter(DataLoader(range(10), 4))
    optimizer = pickle.loads(pickle.dumps(torch.optim.Adam(model.parameters())))
    return {
        "the copy runs its own weights": not torch.equal(twin(x), before),
        "the saved model loads": torch.equal(loaded(x), before),
        "the pickle is ours alone": b"torchvitals" not in saved.getvalue(),
        "the iterator has a length": len(batches) == 3,
        "the iterator is torch's": type(batches).__name__ == "_SingleProcessDataLoaderIter",
        "step keeps its signature": list(inspect.signature(optimizer.step).parameters) == ["closure"],
    }


class Noisy(nn.Linear):
    def forward(self, x):
        warnings.warn("from a layer", stacklevel=4)
        return super().forward(x)


def warnings_and_tracebacks():
    model = nn.Sequential(Noisy(4, 4))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model(torch.ones(5))
        except RuntimeError as error:
            depth, text, context = len(traceback.extract_tb(error.__traceback__)), str(error), error.__context__
    return [[(warning.filename, warning.lineno) for warning in caught], depth, text, context]


def nothing_is_kept_alive():
    gc.disable()
    model, x = Net(), torch.ones(3, 5)
    train(model)
    try:
        model(x)
    except RuntimeError:
        references = [weakref.ref(model), weakref.ref(x)]
    del model, x
    gone_at_once = references[1]() is None
    gc.collect()
    return [gone_at_once, references[0]() is None]


def task_made_in_a_forward():
    async def later(model):
        return train(model)

    class Spawner(nn.Linear):
        def forward(self, x):
            return asyncio.ensure_future(later(Net()))

    async def main():
        return await Spawner(1, 1)(None)

    return asyncio.run(main())


SCENARIOS = (
    *(export, strict_export, script, trace, fx, func, reentrant_checkpoint, non_reentrant_checkpoint, function_mode),
    *(encoder_fast_path, profiler, copies, warnings_and_tracebacks, nothing_is_kept_alive, task_made_in_a_forward),
)

if __name__ == "__main__":
    run_all({scenario.__name__: scenario for scenario in SCENARIOS})
