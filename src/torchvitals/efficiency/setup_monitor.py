"""Note what tells this run from its neighbours in a list."""

import math
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch

from torchvitals.efficiency.monitor import Counting
from torchvitals.efficiency.setup import Setup, to_event
from torchvitals.gpu.devices import Devices
from torchvitals.guard import ignoring
from torchvitals.hooks import compiler
from torchvitals.monitor import Job, Monitor
from torchvitals.steps.calls import StepProbe

SETTLED_STEPS = 10


class SetupMonitor(Monitor):
    name = "noting the set-up"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._counting, self._devices = job.shared(Counting), job.shared(Devices)
        self._commit = git_commit(Path(os.path.abspath(sys.argv[0] if sys.argv else "")))
        self._probe, self._stretch = _OptimizerProbe(job), 1
        self._said: object = None

    def probes(self) -> list[StepProbe]:
        return [self._probe]

    def tick(self, now: float) -> None:
        steps, counting = self.job.steps(), self._counting
        state = (self.job.stretch, counting.precision, counting.left_out)
        if self.job.rank or not steps or state == self._said:
            return
        if self._stretch != self.job.stretch and self.job.ending is None:
            self._stretch, self._probe.due = self.job.stretch, now
            self.job.wake()
            return
        if steps < SETTLED_STEPS and self.job.ending is None:
            return
        self._said = state
        setup = Setup(
            batch_size=self.job.batch_size(),
            precision=counting.precision,
            compiled=bool(compiler.compilations()),
            device=next((device.accelerator.name for device in self._devices.found), "cpu"),
            torch_version=str(torch.__version__),
            git_commit=self._commit,
            flops_left_out=counting.left_out,
            **self._probe.found,
        )
        self.job.emit(to_event(setup, self.job.wall_time(now)))


class _OptimizerProbe(StepProbe):
    """Looks as a step begins, since the optimizer may be gone by the next tick."""

    name = SetupMonitor.name
    due = 0.0

    def __init__(self, job: Job) -> None:
        self._job = job
        self.found: dict[str, Any] = {}

    def begin(self, number: int, now: float) -> bool:
        if self._job.steps():
            self.due = math.inf
            for optimizer in self._job.optimizers()[-1:]:
                self.found = _describe(optimizer)
        return False


def _describe(optimizer: Any) -> dict[str, Any]:
    group: dict[str, Any] = next(iter(getattr(optimizer, "param_groups", ())), {})
    rates = map(group.get, ("max_lr", "initial_lr", "lr"))
    rate = next((rate for rate in rates if type(rate) in (float, int)), None)
    fused = bool(group["fused"]) if "fused" in group else None
    return {"learning_rate": rate, "optimizer": type(optimizer).__name__, "fused": fused}


def git_commit(script: Path) -> str | None:
    """From the files of the checkout that holds it: running git would send the job a SIGCHLD."""
    with ignoring(OSError, ValueError, StopIteration):
        own = next(folder / ".git" for folder in script.parents if (folder / ".git").exists())
        if own.is_file():  # a worktree or a submodule
            own = own.parent / own.read_text().removeprefix("gitdir:").strip()
        common = own / (own / "commondir").read_text().strip() if (own / "commondir").exists() else own
        text = (own / "HEAD").read_text().strip()
        if (branch := text.removeprefix("ref: ")) != text:
            if (common / branch).exists():
                text = (common / branch).read_text()
            else:
                text = next(line for line in (common / "packed-refs").read_text().splitlines() if line.endswith(branch))
        return found[0] if (found := re.match(r"[0-9a-f]{40,64}", text)) else None
    return None
