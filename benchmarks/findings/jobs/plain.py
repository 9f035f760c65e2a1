"""A plain training loop with at most one fault. The argument is a JSON object of the OPTIONS below.

A fault's `size` is the time that it adds, as a multiple of the healthy step's, so it is the same on any machine.
"""

import contextlib
import gc
import io
import json
import os
import signal
import statistics
import sys
import time
from types import SimpleNamespace

import torch
from torch import nn

OPTIONS = {
    "fault": None,
    "size": 0,
    "steps": 200,
    "device": "cpu",
    "workers": 0,
    "compile": False,
    "sample_ms": 0,
    "traceml": False,
}
job = SimpleNamespace(**(OPTIONS | json.loads(sys.argv[1])), step=0, healthy_seconds=0.0, owed_seconds=0.0)
RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
WIDTH, BATCH, MIB = 256, 512, 2**20
CALIBRATION = range(3, 11)  # the steps that are timed before any fault begins
kept = []


def lose(steps=1):
    time.sleep(job.size * steps * job.healthy_seconds)


class Batches(torch.utils.data.Dataset):
    def __init__(self):
        self.rows = torch.randn(2 * BATCH, WIDTH)

    def __len__(self):
        return job.steps

    def __getitem__(self, index):
        turn = {"slow_loader": RANK, "slow_rank_loader": 1, "rotating_straggler": index % WORLD}
        if turn.get(job.fault) == RANK:
            lose()
        if job.fault == "loader_hang" and index == job.steps // 2:
            time.sleep(job.size)
        if job.sample_ms:
            time.sleep(job.sample_ms / 1000)
        if job.fault == "new_shapes":
            return self.rows[: BATCH + index * job.size // job.steps]
        return self.rows[:BATCH]


class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        lose()
        return gradient


class Suspect(nn.Linear):
    """The layer that the faults of a layer are planted in."""

    def forward(self, x):
        if job.fault == "slow_rank_backward" and RANK == 1:
            x = SlowBackward.apply(x)
        if job.fault == "layer_slows" and job.step > job.steps // 2:
            lose()
        if job.fault == "layer_hang" and job.step == job.steps // 2:
            time.sleep(job.size)
        if job.fault == "huge_allocation" and job.step == job.steps // 2:
            kept.append(torch.empty(job.size * MIB, dtype=torch.uint8, device=x.device))
        return super().forward(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList((Suspect if i == 2 else nn.Linear)(WIDTH, WIDTH) for i in range(4))

    def forward(self, x):
        for block in self.blocks:
            x = block(x).relu()
        return x


class SlowDisk(io.BytesIO):
    def write(self, data):
        if not self.tell():
            lose(steps=20)
        return super().write(data)


def after_update(model):
    if job.fault == "slow_checkpoints" and job.step % 20 == 0:
        torch.save(model.state_dict(), SlowDisk())
    if job.fault == "collections":
        job.owed_seconds += job.size * job.healthy_seconds
        if job.owed_seconds > 0:
            start = time.perf_counter()
            gc.collect()
            job.owed_seconds -= time.perf_counter() - start
    if job.fault == "leak":
        kept.append(torch.ones(job.size * MIB // job.steps, dtype=torch.uint8, device=job.device))
    if job.fault == "sigkill" and job.step == job.size:
        os.kill(os.getpid(), signal.SIGKILL)


def main():
    if WORLD > 1:
        torch.distributed.init_process_group("gloo")
    model = Net().to(job.device)
    if WORLD > 1:
        model = nn.parallel.DistributedDataParallel(model)
    if job.compile:
        model = torch.compile(model, backend="aot_eager", dynamic=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    marked_step = contextlib.nullcontext
    if job.traceml:  # the two edits that TraceML asks of a plain loop
        import traceml_ai

        traceml_ai.init(mode="auto")
        marked_step = traceml_ai.trace_step

    durations = []
    for batch in torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=job.workers):
        job.step += 1
        start = time.perf_counter()
        with marked_step(model):
            optimizer.zero_grad()
            batch = batch.to(job.device)
            if job.fault == "growing_inputs":
                batch = batch.repeat(1 + job.size * job.step // job.steps, 1)
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            if job.device == "cuda" and (job.fault or job.step % 50 == 0):
                loss.item()
            after_update(model)
        if job.step in CALIBRATION:
            durations.append(time.perf_counter() - start)
        if job.step == CALIBRATION.stop:
            job.healthy_seconds = statistics.median(durations)
    if WORLD > 1:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
