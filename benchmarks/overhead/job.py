"""One timed job, which writes result.json at exit. The argument is JSON: work, tool, warm_up, seconds and cores."""

import atexit
import contextlib
import functools
import gc
import itertools
import json
import os
import statistics
import sys
import time
from pathlib import Path

options = json.loads(sys.argv[1])
result = {}
RESULT = Path("result.json").resolve()
TURN_SECONDS = 0.2


@atexit.register  # before any tool's, so that it runs after them and counts the work that they put off
def write_result():
    if RESULT.exists():
        return
    result["process_seconds"] += time.process_time()
    result["exit_seconds"] += time.process_time()
    RESULT.write_text(json.dumps(result))


import torch  # noqa: E402
from loops import LOOPS  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402


class Classifier(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, ids):
        return self.body(input_ids=ids).logits


def build(work):
    """The model, its inputs and the batch size."""
    if work.startswith("mlp"):
        layers = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
        return nn.Sequential(*layers), torch.randn(32_000, 32), 32
    if work == "transformer":  # 112 module calls
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
        return nn.Sequential(encoder, nn.Flatten(), nn.Linear(16 * 8, 2)), torch.randn(2000, 8, 16), 2
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(
        vocab_size=2000, hidden_size=192, num_hidden_layers=4, num_attention_heads=4, intermediate_size=768
    )
    return Classifier(BertForSequenceClassification(config)), torch.randint(2000, (4000, 64)), 8


def attach(tool, model):
    """Make the edits that a peer asks for, and return its step marker."""
    if tool == "torchtel":
        from torchtel import PyTorchInstrumentor
        from torchtel.setup import setup_opentelemetry

        setup_opentelemetry()
        PyTorchInstrumentor().instrument(model=model)
    if tool == "traceml":
        import traceml_ai

        traceml_ai.init(mode="auto")
        return lambda: traceml_ai.trace_step(model)
    return contextlib.nullcontext


def wait_for_the_other_job():
    Path("ready").touch()
    deadline = time.monotonic() + 60
    while len(list(Path("..").glob("*/ready"))) < 2:
        assert time.monotonic() < deadline, "the other job never started"
        time.sleep(0.01)


def move_to(core):
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {core})


def against_products(step, seconds):
    """Each step is followed by a yardstick that no tool patches, and that drifts with the machine.

    One core can be half as slow again as the other for seconds, so the two jobs keep changing places.
    """
    steps, in_steps, in_yardstick, deadline = 0, 0.0, 0.0, time.monotonic() + seconds
    matrix, cores, core = torch.randn(32, 32), options["cores"], None
    while (now := time.monotonic()) < deadline:
        if core != (core := cores[int(now / TURN_SECONDS) % len(cores)]):
            move_to(core)
        steps, in_steps, began = steps + 1, in_steps + step(), time.thread_time()
        for _ in range(64 if options["work"] in LOOPS else 8):
            torch.mm(matrix, matrix).relu_().sum()
        in_yardstick += time.thread_time() - began
    return {"steps": steps, "step_seconds": in_steps, "yardstick_seconds": in_yardstick}


class TensorWork:
    """Times the step's large tensor operations, which no tool patches, and in which nearly all of its noise lies."""

    def __init__(self):
        self.seconds, self.inside = 0.0, False
        layers = "linear gelu layer_norm dropout embedding scaled_dot_product_attention multi_head_attention_forward"
        for name in layers.split():
            self.time(nn.functional, name)
        self.time(torch.autograd, "_engine_run_backward")
        self.time(sys.modules["torch.optim.adam"], "adam")

    def time(self, owner, name):
        function = getattr(owner, name)

        def timed(*args, **kwargs):
            if self.inside:
                return function(*args, **kwargs)
            self.inside, began = True, time.thread_time()
            result = function(*args, **kwargs)
            self.inside, self.seconds = False, self.seconds + time.thread_time() - began
            return result

        setattr(owner, name, timed)


def trimmed_mean(values):
    """Without the twentieth at each end: now and then a virtual machine charges a step milliseconds for nothing."""
    cut = len(values) // 20
    return statistics.mean(sorted(values)[cut : len(values) - cut]) if values else 0.0


def against_itself(tensor_work, step, seconds):
    """For costs too small for that: the yardstick is the same step, with our patches taken off."""
    from torchvitals import TorchInstrumentor
    from torchvitals.steps.tape import local, tape

    per_step = ("__call__", "backward", "step", "__next__")
    patches = [patch for hook in TorchInstrumentor()._hooks for patch in hook._undo if patch[1] in per_step]

    def timed(on):
        """The step's seconds, and those outside its large tensor operations."""
        for owner, name, original, ours in patches:
            setattr(owner, name, ours if on else original if callable(original) else ours.__wrapped__)
        tensor_work.seconds = 0.0
        whole = step()
        assert tensor_work.seconds > 0, "the large operations were not timed"
        return whole, whole - tensor_work.seconds

    def noting(record, on_due=tape.on_due):
        on_due(record)
        reads.append(local.thread.detail is not None)

    reads, tape.on_due = [], noting
    usual, paced, detailed, bare, unadjusted, deadline = [], [], [], [], [], time.monotonic() + seconds
    began = time.thread_time()
    while time.monotonic() < deadline:
        bare_whole, bare_rest = timed(False)
        reads.clear()
        whole, rest = timed(True)
        if any(reads):  # it has hooks inside backward
            detailed.append(whole - bare_whole)
        else:
            (paced if reads else usual).append(rest - bare_rest)
        bare.append(bare_whole)
        unadjusted.append(whole - bare_whole)
    tape.on_due = noting.__defaults__[0]
    # Probes and detail steps come at a rate in time, so all the steps share their cost.
    mean, steps = trimmed_mean(usual or paced), 2 * len(bare)
    timed_extra = len(paced) * (trimmed_mean(paced) - mean) + sum(extra - mean for extra in detailed)
    return {
        "steps": steps,
        "thread_seconds": time.thread_time() - began,
        "added": mean + timed_extra / steps,
        "whole_steps": statistics.median(unadjusted),
        "bare_step": statistics.mean(bare),
    }


def training_step(work):
    device = "cuda" if work == "mlp_gpu" else "cpu"
    model, inputs, batch_size = build(work)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-5)
    dataset = TensorDataset(inputs, torch.randint(2, (len(inputs),)))
    loader, scaler = DataLoader(dataset, batch_size), None
    if work == "mlp_scaled":  # no batch has the shape of the one before
        rows = [row[number % 2 :] for number, row in enumerate(loader.batch_sampler)]
        loader, scaler = DataLoader(dataset, batch_sampler=rows), torch.amp.GradScaler("cpu")
    marker = attach(options["tool"], model)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def step():
        x, y = next(batches)
        with marker():
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
            if scaler is None:
                loss.backward()
                optimizer.step()
            else:
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()

    return step


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    work = training_step("mlp" if options["work"] in LOOPS else options["work"])
    if options["work"] in LOOPS:
        work()  # a process that never trains is not recorded
        work = LOOPS[options["work"]]()

    def step():
        """This thread's CPU seconds in one step."""
        began = time.thread_time()
        work()
        return time.thread_time() - began

    if options["tool"] == "alternate":
        # With no bare job to subtract, stop after our exit handler, which the first step adds, and before torch's.
        atexit.register(write_result)
        from torchvitals.lines import monitor

        # The steps without patches pass for the user's own code, and would have the stack sampled four times as often.
        monitor.WORTH_EXPLAINING = (1 + monitor.WORTH_EXPLAINING) / 2
    train = functools.partial(against_itself, TensorWork()) if options["tool"] == "alternate" else against_products
    wait_for_the_other_job()
    # On a GPU, backward would run on the engine's own thread, and pass for a tool's background work.
    with torch.autograd.set_multithreading_enabled(False):
        step()
        gc.collect()  # the one that importing torch has made due, which would fall in some runs and not in others
        train(step, options["warm_up"])
        result["process_seconds"] = -time.process_time()
        result.update(train(step, options["seconds"]))
    result["exit_seconds"] = -time.process_time()


main()
