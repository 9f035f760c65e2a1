import dataclasses
import gc
import json
import time
import weakref
from unittest import mock

import torch
import torch.utils.checkpoint
from harness import Nap, Stack, job, train
from torch import nn

from torchvitals.modules.costs import module_costs
from torchvitals.steps import schedule


def costs(run):
    return {cost.path: dataclasses.asdict(cost) for cost in module_costs(run.events)}


def numbers(run):
    return [event.attributes["torch.step.number"] for event in run.events]


def count(spans):
    return sum(1 + count(span.children) for span in spans)


def mlp(width=32):
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


def identical():
    """Batch norm, dropout, writes in place, both kinds of checkpoint, autocast, accumulation and attention."""

    def weights(detail):
        torch.manual_seed(0)
        noisy = [
            nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout()) for _ in range(3)
        ]
        model = Stack([*noisy, nn.TransformerEncoderLayer(8, 2, 16)])
        model.checkpointed = {"blocks.1": False, "blocks.2": True}
        with job(detail=detail) as run:
            train(model, torch.randn(6, 4, 8), steps=7, accumulate=2)
            with torch.autocast("cpu", cache_enabled=False):
                train(model, torch.randn(6, 4, 8), steps=5)
        state = [*model.state_dict().values(), torch.get_rng_state()]
        return [tensor.numpy().tobytes() for tensor in state], numbers(run)

    (plain, none), (detailed, some) = weights(False), weights(True)
    return {"same": plain == detailed, "off": none, "on": some}


def saved_bytes():
    model, data = Stack([mlp(), mlp(), nn.BatchNorm1d(32)]), torch.randn(5000, 32)
    model.checkpointed = {"blocks.1": False}
    with job() as run:
        train(model, data[:10], accumulate=3)
    return {path: cost["saved_bytes"] for path, cost in costs(run).items()}


def many_modules():
    blocks = [nn.Sequential(*(nn.Tanh() for _ in range(99))) for _ in range(100)]
    blocks[57][31] = Nap(0.2)
    model = Stack([nn.Linear(4, 4), *blocks])
    with job() as young:
        train(model, torch.randn(2, 4), steps=3)
    with job() as run, mock.patch.object(schedule, "ALLOWED_SHARE", 100):  # as if it had run for some minutes
        train(model, torch.randn(2, 4), steps=3)
    (event,) = run.events
    return {
        "slowed_while_young": [step.number for step in young.steps if step.perturbed],
        "modules": len(list(model.modules())),
        "rows": len(event.attributes["torch.module.paths"]),
        "folded": event.attributes["torch.module.folded"],
        "bytes": len(json.dumps(event.attributes, separators=(",", ":"))),
        "spans": sum(count(step.spans) for step in run.steps),
        "saved": sum(event.attributes["torch.module.saved_bytes"]),
        "nap": costs(run)["blocks.58.31"]["backward_self_seconds"],
    }


def compiled():
    def graphs(detail):
        seen = []

        def backend(graph, inputs):
            seen.append(graph.code)
            return graph

        torch._dynamo.reset()
        broken = mlp()
        broken[1].register_forward_hook(lambda *_: torch._dynamo.graph_break())
        model = Stack([torch.compile(mlp(), backend=backend), broken, nn.Tanh()])
        broken.compile(backend=backend)
        with job(detail=detail) as parts:
            train(model, torch.randn(2, 32))
        whole = mlp()
        with job(detail=detail):
            torch.compile(train, backend=backend)(whole, torch.randn(2, 32))
        return seen, parts

    (plain, _), (detailed, run) = graphs(False), graphs(True)
    return {"same": plain == detailed, "graphs": len(plain), "costs": costs(run)}


def two_models():
    teacher, student = mlp(), Stack([nn.Linear(32, 32)])
    with job(step_offset=1000) as run:
        batch = torch.randn(2, 32)
        train(student, batch, loss=lambda output: (output - teacher(batch).detach()).square().sum())
    return {"paths": list(costs(run)), "numbers": numbers(run)}


def evaluation_in_the_way():
    model = mlp()
    with job() as run:
        train(model, torch.randn(2, 32), steps=2)
        start = time.perf_counter()
        with torch.no_grad():
            for batch in torch.utils.data.DataLoader(torch.randn(40, 32)):
                model(batch)
        time.sleep(0.1 + 2 * (time.perf_counter() - start))  # the longer the evaluation, the longer the back-off
        train(model, torch.randn(2, 32), steps=2)
    return {"numbers": numbers(run), "slowed": sum(step.perturbed for step in run.steps if step.mode == "eval")}


def errors():
    """The job's own errors arrive unchanged on a detail step, and nothing of the job is kept alive."""
    model, messages = Stack([nn.Linear(4, 4), nn.Sigmoid()]), []
    with job() as run:
        train(model, torch.ones(4), steps=2)
        for loss in (lambda y: y.add_(1).sum(), lambda y: model(y[:3])):
            try:
                train(model, torch.ones(4), steps=1, loss=loss)
            except RuntimeError as error:
                messages.append(str(error))
        time.sleep(0.1)
        train(model, torch.ones(4), steps=2)
        reference = weakref.ref(model.blocks[0].weight)
        model = None
        gc.collect()
        return {"messages": messages, "numbers": numbers(run), "freed": reference() is None}


def pauses():
    class Littering(nn.Linear):
        def forward(self, x):
            start = time.perf_counter()
            gc.collect()
            self.pause = time.perf_counter() - start
            return super().forward(x)

    model = Stack([Littering(4, 4)])
    with job() as run:
        train(model, torch.ones(4), steps=3)
    return {"pause": model.blocks[0].pause, "forward": costs(run)["blocks.0"]["forward_self_seconds"]}


def recomputation():
    class SlowForward(nn.Linear):
        def forward(self, x):
            time.sleep(0.1)
            return super().forward(x)

    model = Stack(nn.Sequential(SlowForward(4, 4), nn.Linear(4, 4)) for _ in range(2))
    model.checkpointed = {"blocks.0": False, "blocks.1": True}
    with job() as run:
        train(model, torch.ones(4), steps=3)
    return {path: cost["backward_self_seconds"] for path, cost in costs(run).items()}


scenarios = (identical, saved_bytes, many_modules, compiled, two_models)
scenarios += (evaluation_in_the_way, errors, pauses, recomputation)
print(json.dumps({scenario.__name__: scenario() for scenario in scenarios}))
