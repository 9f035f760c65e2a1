"""What a detail step costs, and how true its figures are: `python -m benchmarks.detail`."""

import tempfile
import time
from statistics import median

import torch
from torch import nn

from tests.modules.jobs.harness import Stack, job
from tests.support.emulator import emulated
from tests.support.launch import ROOT, launch
from torchvitals.steps import schedule

JOBS = ROOT / "tests" / "modules" / "jobs"


def step_cpu_seconds(model, batch, detail):
    """The third step of a job, which is a detail step unless they are off."""
    optimizer, marks = torch.optim.SGD(model.parameters(), lr=0.0), []
    with job(detail=detail) as run:
        for _ in torch.utils.data.DataLoader(range(4)):
            marks.append(time.thread_time())
            model(batch).sum().backward()
            optimizer.step()
    assert len(run.events) == detail
    return marks[3] - marks[2]


def costs():
    torch.set_num_threads(1)
    layers = (nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(12))
    chains = (nn.Sequential(*(nn.Tanh() for _ in range(99))) for _ in range(100))
    models = {
        "small MLP": (Stack([nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)]), torch.ones(32, 64), 51),
        "12-layer transformer": (Stack(layers), torch.ones(2, 32, 128), 15),
        "10,000 modules": (Stack([nn.Linear(4, 4), *chains]), torch.ones(4), 5),
    }
    schedule.ALLOWED_SECONDS = 60  # or the largest would have to wait for its detail step
    for name, (model, batch, rounds) in models.items():
        pairs = [[step_cpu_seconds(model, batch, detail) * 1e3 for detail in (False, True)] for _ in range(rounds)]
        plain, added = median(plain for plain, _ in pairs), median(detailed - plain for plain, detailed in pairs)
        print(f"{name}: a step takes {plain:.1f} ms of CPU, and a detail step {added:.1f} ms more")


def accuracy(folder):
    slow = launch(JOBS / "slow_backward.py", folder)
    worst = max(slow.report()["modules"], key=lambda module: module["backward_self_seconds"])
    found, planted = worst["backward_self_seconds"] * 1e3, median(slow.printed) * 1e3
    print(f"slow in backward: {worst['path']}, {found:.1f} ms for {planted:.1f} ms planted")
    device = launch(JOBS / "device.py", folder, instrument=False, env=emulated()).printed
    for model in ("transformer", "mlp", "convolutional"):
        for remedy in ("checkpoint", "autocast"):
            said, saved = (device[model][remedy][key] / 2**20 for key in ("said", "saved"))
            print(f"{model}, {remedy}: said {said:.0f} MiB, saved {saved:.0f} MiB on the emulated GPU")


if __name__ == "__main__":
    costs()
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(scratch)
