"""The jobs of `make test-gpu`. Each leaves what it found for itself in found.json."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

EMULATED = "cudaemu" in os.environ.get("LD_PRELOAD", "")


class Transformer(nn.Module):
    """At its defaults, the size of GPT-2."""

    def __init__(self, layers=12, width=768, words=50_304):
        super().__init__()
        self.words = nn.Embedding(words, width)
        block = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, width // 64, 4 * width, **block) for _ in range(layers))
        )

    def forward(self, ids):
        logits = self.blocks(self.words(ids)) @ self.words.weight.T
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


def language_step(rows=8, length=512, wrap=lambda model: model, **size):
    with torch.device("cuda"):
        model = Transformer(**size)
        ids = torch.randint(model.words.num_embeddings, (rows, length))
    optimizer, run = torch.optim.AdamW(model.parameters(), 1e-4), wrap(model)

    def step():
        with torch.autocast(
            "cuda", torch.float16 if EMULATED or torch.cuda.get_device_capability() < (8,) else torch.bfloat16
        ):
            loss = run(ids)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step, model


def small_step(wrap=lambda model: model):
    model, x = wrap(nn.Linear(64, 64, device="cuda")), torch.ones(8, 64, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step():
        optimizer.zero_grad()
        (loss := model(x).sum()).backward()
        optimizer.step()
        return loss.detach()

    return step


def for_seconds(seconds, step):
    """The mean time of a step."""
    began, steps = time.perf_counter(), 0
    while time.perf_counter() < began + seconds:
        step()
        steps += 1
    return (time.perf_counter() - began) / steps


def steady(fields):
    step, _ = language_step()
    for_seconds(6, step)
    began = time.time()
    for_seconds(6, step)
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    command = ["nvidia-smi", f"--id={uuid}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    asking, asked_at = fields and subprocess.Popen(command, stdout=subprocess.PIPE, text=True), time.time()
    for_seconds(8, step)
    ended = time.time()
    for_seconds(2, step)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(10):
            step()
    profile.export_chrome_trace("trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    kernel_seconds = sum(event["dur"] for event in events if event.get("cat") == "kernel") / 1e7
    smi = asking and asking.communicate()[0].strip().split(", ")
    return {"smi": smi, "asked_at": asked_at, "steady": (began, ended), "kernel_seconds": kernel_seconds}


def oom():
    class Greedy(nn.Module):
        def forward(self, x):
            return x.new_empty(2**40)

    step = small_step(lambda model: nn.Sequential(model, Greedy()))
    with contextlib.suppress(torch.OutOfMemoryError):
        step()


def nan():
    """The batch of step 20 is NaN. Any wait for the device is an error."""
    model, x = nn.Linear(64, 64, device="cuda"), torch.ones(8, 64, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.cuda.set_sync_debug_mode("error")
    for step in range(1, 41):
        if EMULATED and step == 20:
            import cudaemu

            cudaemu.put("read_byte", 255)
        optimizer.zero_grad()
        model(x * (torch.nan if step == 20 else 1)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()


def ahead():
    """Steps that queue behind one long kernel end before it does, unless something waits for the device."""
    step = small_step()
    for _ in range(2):  # loading a kernel may synchronise
        step()
    if EMULATED:
        import cudaemu

        cudaemu.put("enqueue_ns", 60e9)
    else:
        torch.cuda._sleep(20_000_000_000)
    for _ in range(20):
        step()
        time.sleep(0.1)
    return {"steps": 22, "device_was_still_busy": not torch.cuda.current_stream().query()}


def repeatable(mode):
    from torch._dynamo.utils import counters

    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    wrap = (lambda model: model) if mode == "eager" else lambda model: torch.compile(model, mode=mode)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        step, model = language_step(4, 64, wrap, layers=1, width=128, words=512)
        losses = [step() for _ in range(40)]
    weights = hashlib.sha256(b"".join(p.detach().cpu().numpy().tobytes() for p in model.parameters())).hexdigest()
    graphs = counters["stats"]["unique_graphs"]
    return {"loss": losses[-1], "weights": weights[:12], "graphs": graphs, "steps": {"train": 40, "eval": 0}}


def graph():
    step, side, captured = small_step(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(captured):
        loss = step()
    for _ in range(800):
        captured.replay()
        loss.item()
    return {"steps": 803}


def nccl():
    if EMULATED:
        import emulated_nccl

        emulated_nccl.init_process_group("store", 0, 1)
    else:
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("nccl", f"file://{Path('store').resolve()}", rank=0, world_size=1)
    options = {"init_sync": False, "find_unused_parameters": True} if EMULATED else {}
    step = small_step(lambda model: nn.parallel.DistributedDataParallel(model, **options))
    for _ in range(20):
        dist.all_reduce(step())
        dist.barrier(device_ids=[0])
    return {"steps": 20}


def captured():
    step = small_step()
    for_seconds(3, lambda: step().item())
    command = [sys.executable, "-m", "torchvitals", "capture", str(os.getpid()), "--timeout", "60", "--json"]
    asking = subprocess.Popen(command, stdout=subprocess.PIPE)
    while asking.poll() is None:
        step().item()
        time.sleep(0.01)
    return json.loads(asking.stdout.read())


def product():
    """Nothing but two large matrix products a step, the forward one and the weights' gradient."""
    size, kind = 8192, torch.float16
    model = nn.Linear(size, size, bias=False, device="cuda", dtype=kind)
    x, optimizer = torch.randn(size, size, device="cuda", dtype=kind), torch.optim.SGD(model.parameters(), 1e-9)

    def step():
        optimizer.zero_grad()
        model(x).backward(x)
        optimizer.step()
        torch.cuda.synchronize()

    for_seconds(2, step)
    return {"flops": 4 * size**3, "step_seconds": for_seconds(1 if EMULATED else 10, step)}


def timed():
    step, _ = language_step()
    for_seconds(2 if EMULATED else 8, step)
    return {"step_seconds": for_seconds(3 if EMULATED else 10, step)}


if __name__ == "__main__":
    torch.backends.cudnn.enabled = not EMULATED
    Path("found.json").write_text(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
