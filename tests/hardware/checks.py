"""Each check yields (name, ok, detail). `ok` is None for what this machine cannot show."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import opentelemetry.instrumentation.auto_instrumentation  # noqa: F401

from torchvitals import names
from torchvitals.cli.stress import stress
from torchvitals.report.summary import summarize
from torchvitals.runs.reader import kept_steps, read_run

JOBS = Path(__file__).with_name("jobs.py")
LAUNCHER = [sys.executable, "-c", "from opentelemetry.instrumentation.auto_instrumentation import run; run()"]
MIB = 2**20
# What nvidia-smi calls it, our metric, the factor between them, and how far two readings under one load may differ.
GAUGES = {
    "memory.total": (names.GPU_MEMORY_LIMIT, MIB, 1),
    "memory.used": (names.GPU_MEMORY_USAGE, MIB, 64),
    "utilization.gpu": (names.GPU_UTILIZATION, 0.01, 15),
    "power.draw": (names.POWER, 1, 80),
    "enforced.power.limit": (names.GPU_POWER_LIMIT, 1, 1),
    "power.default_limit": (names.GPU_DEFAULT_POWER_LIMIT, 1, 1),
    "temperature.gpu": (names.TEMPERATURE, 1, 8),
}


class Machine(NamedTuple):
    folder: Path
    emulated: bool
    deadline: float

    def job(self, name, *arguments, instrument=True):
        """What the job found for itself, and its run."""
        folder = self.folder / f"{name}-{time.monotonic()}"
        folder.mkdir(parents=True)
        env = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
        command = [*LAUNCHER * instrument, sys.executable, JOBS, name, *arguments]
        options = {"cwd": folder, "env": env | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}, "text": True}
        done = subprocess.run(command, capture_output=True, timeout=self.deadline - time.monotonic(), **options)
        assert done.returncode == 0 and "the job is not affected" not in done.stderr, done.stderr[-1500:]
        return json.loads((folder / "found.json").read_text()), read_run(
            folder / "torchvitals-runs"
        ) if instrument else None


def planted_leak(machine):
    for name, ok, detail in stress():
        timed = machine.emulated and "device time" in name  # a busy host makes the emulator idle
        yield f"stress, {name.removeprefix('cuda:0 ')}", None if timed else ok, detail


def gauges_and_device_time(machine):
    if machine.emulated:
        yield "gauges against nvidia-smi", None, "the emulator has no nvidia-smi"
        yield "device time against the profiler", None, "the emulator's kernels are not in the profiler"
        return
    found, run = machine.job("steady", ",".join(GAUGES) if shutil.which("nvidia-smi") else "")
    process = run.processes[0]
    nearest = min(process.snapshots, key=lambda snapshot: abs(snapshot.time - found["asked_at"]))
    for (field, (metric, factor, slack)), text in zip(
        GAUGES.items(), found["smi"] or ["N/A"] * len(GAUGES), strict=True
    ):
        theirs, ours = None if "N/A" in text else float(text), nearest.value(metric)
        agree = None if theirs is None else ours is not None and abs(ours / factor - theirs) <= slack
        yield f"{field} against nvidia-smi", agree, f"{ours and round(ours / factor, 1)}; nvidia-smi says {text}"
    first, last = (min(process.snapshots, key=lambda s: abs(s.time - at)) for at in found["steady"])
    ours = (last.value(names.USEFUL_TIME) - first.value(names.USEFUL_TIME)) / (last.steps() - first.steps())
    detail = f"{ours * 1e3:.1f} ms a step; its kernels take {found['kernel_seconds'] * 1e3:.1f} ms"
    yield "device time against the profiler", abs(ours / found["kernel_seconds"] - 1) <= 0.15, detail


def utilisation(machine):
    found, run = machine.job("product")
    ours = summarize(run).efficiency
    yield "FLOPs of a matrix product", ours.flops_per_step == found["flops"], f"{ours.flops_per_step} a step"
    if machine.emulated or not ours.peak_flops:
        yield "MFU of a matrix product", None, "this device has no peak in the table"
        return
    # Such a product gets most of the dense peak, so a wrong row of the table shows here too.
    timed = found["flops"] / found["step_seconds"] / ours.peak_flops
    ok = abs(ours.mfu / timed - 1) <= 0.1 and 0.4 <= ours.mfu <= 1
    yield "MFU of a matrix product", ok, f"{ours.mfu:.0%}; by the job's own clock {timed:.0%}"


def oom_explanation(machine):
    _, run = machine.job("oom")
    first = summarize(run).findings[0]
    yield "OOM explanation", (first.kind, first.module) == ("oom", "1"), first.summary


def planted_nan(machine):
    first = summarize(machine.job("nan")[1]).findings[0]
    yield "a NaN, with no wait for the device", (first.kind, first.step) == ("nonfinite", 20), first.summary


def no_synchronisation(machine):
    found, run = machine.job("ahead")
    steps = run.processes[0].last.steps()
    ok = found["device_was_still_busy"] and steps == found["steps"]
    yield "no added synchronisation", ok, f"{steps} steps; the device was still busy: {found['device_was_still_busy']}"


def same_results(machine):
    for name, mode in (
        ("bit-identical results", "eager"),
        ("Inductor", "default"),
        ("Inductor's CUDA graphs", "reduce-overhead"),
    ):
        if machine.emulated:
            yield name, None, "the emulator computes nothing, and has no Triton"
            continue
        (bare, _), (ours, run) = (machine.job("repeatable", mode, instrument=on) for on in (False, True))
        steps = summarize(run).steps
        yield name, ours == bare and steps == ours["steps"], f"{ours}, and bare {bare}; counted {steps}"


def cuda_graph(machine):
    found, run = machine.job("graph")
    steps = run.processes[0].last.steps()
    yield "CUDA graph replay", steps == found["steps"], f"{steps} steps of {found['steps']}"


def one_rank_nccl(machine):
    found, run = machine.job("nccl")
    calls = {call.name for _, step in kept_steps(run) for call in step.children}
    ok = (
        run.processes[0].last.steps() == found["steps"]
        and {"communication all_reduce", "communication barrier"} <= calls
    )
    yield "one-rank NCCL", ok, ", ".join(sorted(call for call in calls if call.startswith("communication")))


def capture(machine):
    found, _ = machine.job("captured")
    data = Path(found["ranks"][0]["path"]).read_bytes()
    events = json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data)["traceEvents"]
    operators, kernels = (sum(event.get("cat") == kind for event in events) for kind in ("cpu_op", "kernel"))
    yield "capture", operators > 0 and (kernels > 0 or machine.emulated), f"{operators} operators, {kernels} kernels"


def overhead(machine):
    seconds = {False: [], True: []}
    for on in (False, True) if machine.emulated else (False, True, True, False):
        seconds[on].append(machine.job("timed", instrument=on)[0]["step_seconds"])
    bare, ours = fmean(seconds[False]), fmean(seconds[True])
    detail = f"{ours / bare - 1:+.2%} on a step of {bare * 1e3:.1f} ms, against a bar of 1%"
    yield "overhead on GPT-2", None if machine.emulated else ours <= 1.01 * bare, detail


CHECKS = (
    *(no_synchronisation, gauges_and_device_time, planted_leak, oom_explanation, cuda_graph, one_rank_nccl, capture),
    *(planted_nan, utilisation, overhead, same_results),
)
