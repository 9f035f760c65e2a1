"""Time `report` and `top` on a run of 64 ranks with a million steps each, and `runs` on a thousand short ones.

    python -m benchmarks.report

The run is made up, and goes to disk through the job's own writer. That thins each of a rank's files past a size cap,
so every file here is filled to its cap: no longer run leaves more to read.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.report import made
from tests.support.launch import BIN, ROOT, launch
from torchvitals.runs import encode
from torchvitals.runs.writer import STREAMS
from torchvitals.top.source import Source
from torchvitals.top.view import view

STEPS = 1_000_000
SECONDS_BAR, BYTES_BAR = 20, 10**9
SLOW_RANK = 37
RUNS = 1000
BLOCKS = 96  # of three modules each


def make_run(root, ranks):
    step = {**made.STEP, "communication": 0.045}
    detail = made.layers(BLOCKS)
    sample = made.process(extra=made.gpu(0))
    line_bytes = {
        "metrics": len(encode.to_line(encode.metrics_request(sample.resource, sample.start, sample.last))),
        "traces": len(encode.to_line(made.step_request(1, made.START, step))),
        "logs": len(json.dumps(encode.key_values(made.detail(detail).attributes), separators=(",", ":"))),
    }
    shots, traces, details = (STREAMS[stream][0] // size for stream, size in line_bytes.items())
    seconds = STEPS * sum(step.values())
    events = [made.detail(detail, made.START + seconds * index / details) for index in range(details)]
    for rank in range(ranks):
        own = {**step, "data": 0.041, "communication": 0.005} if rank == SLOW_RANK % ranks else step
        options = {"rank": rank, "ranks": ranks, "extra": made.gpu(rank), "events": events, "noise": 0.02}
        numbers = range(1, STEPS, STEPS // traces)
        kept = "routine" if rank < 8 else "slow"
        spans = (made.step_request(n, made.START + seconds * n / STEPS, own, kept) for n in numbers)
        made.write(made.process(own, steps=STEPS, shots=shots, **options), root, spans)


def measure(*arguments):
    """Wall seconds, CPU seconds, peak resident bytes and the output of one command."""
    start = time.monotonic()
    process = subprocess.Popen([BIN / "torchvitals", *arguments], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"torchvitals {arguments[0]} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, peak, output


def refresh_seconds(root):
    source = Source(root)
    began = time.monotonic()
    view(source.read(), time.time(), 80)
    return time.monotonic() - began


def list_seconds(scratch):
    """Copies of a real run."""
    [run] = launch(ROOT / "examples/train.py", scratch / "job", "--steps", 50).runs.iterdir()
    for number in range(RUNS):
        shutil.copytree(run, scratch / f"runs/{number}", copy_function=os.link)
    wall, _, _, output = measure("runs", scratch / "runs", "--json")
    assert [row["steps"] for row in json.loads(output)["runs"]] == [50] * RUNS
    return wall


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--keep", type=Path, help="a folder to leave the run in, or to take it from")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, page = arguments.keep or Path(scratch), Path(scratch) / "report.html"
        if not (root / "made").exists():
            make_run(root, arguments.ranks)
        passed = True
        for label, flags in (("report", ()), ("report --html", ("--html", page))):
            wall, cpu, peak, output = measure("report", root, "--json", *flags)
            found = json.loads(output)
            assert found["steps"]["train"] == STEPS
            assert (found["findings"][0]["kind"], found["findings"][0]["rank"]) == (
                "straggler",
                SLOW_RANK % found["ranks"],
            )
            print(f"{label:<15}{wall:5.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB")
            passed &= wall < SECONDS_BAR and peak < BYTES_BAR
        print(f"{found['ranks']} ranks, {STEPS:,} steps each; the page is {page.stat().st_size / 1e3:.0f} kB")
        print(f"top --once     {measure('top', root, '--once')[0]:5.1f} s; a refresh {refresh_seconds(root):.2f} s")
        wall = list_seconds(Path(scratch))
        print(f"runs           {wall:5.1f} s for {RUNS:,}")
    return int(not passed or wall > 2)


if __name__ == "__main__":
    raise SystemExit(main())
