"""Time `torchvitals profile` beside torch-tb-profiler and HolisticTraceAnalysis, and on a trace ten times as large.

    TORCHVITALS_CORPUS=... python -m benchmarks.profile_speed [--peers PYTHON]

Each figure is a whole process, imports included. The tools take turns, and the median of each is reported. Without
--peers, the other two are installed in a temporary environment. The exit status is 1 if a bar is missed.
"""

import argparse
import gzip
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TRACE = "traces/hta_v100_nccl_memory/rank1.pt.trace.json.gz"
PEERS = ("torch-tb-profiler==0.4.3", "HolisticTraceAnalysis==0.5.0", "pandas<3")
# What the plugin does for a file before it serves any view.
PLUGIN = """
import sys, tempfile
from torch_tb_profiler.profiler.data import RunProfileData
from torch_tb_profiler.profiler.run_generator import RunGenerator
with tempfile.TemporaryDirectory() as cache:
    RunGenerator("worker", None, RunProfileData.parse("worker", None, sys.argv[1], cache)).generate_run_profile()
"""
HTA = """
import os, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=os.path.dirname(sys.argv[1]))
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_comm_comp_overlap(visualize=False)
"""
# A child inherits its parent's peak memory, so the tools start from a small process and not from this one.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
with open(sys.argv[1], "w") as output:
    subprocess.run(sys.argv[2:], stdout=output, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
"""
FRAMES = """async () => {
  const keys = "wwwwwwwwddddaaaassssssss";
  for (const key of keys) {
    document.querySelector("#tracks canvas").dispatchEvent(new KeyboardEvent("keydown", { key }));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  }
  return keys.length;
}"""
VIEWS = ("Operators", "Kernels", "Memory", "Modules", "Distributed", "Timeline")
COPIES = 10


def repeat(source, target):
    """Write the trace's events `COPIES` times over, each copy later and with ids and step numbers of its own."""
    text = gzip.decompress(source.read_bytes())
    first, last = text.index(b"[", text.index(b'"traceEvents"')) + 1, text.rindex(b"]")
    parts = re.split(
        rb'("ts": |"External id": |"correlation": |"id": |"Ev Idx": |ProfilerStep#)(\d+)', text[first:last]
    )
    keys, numbers = parts[1::3], [int(number) for number in parts[2::3]]
    times = [number for key, number in zip(keys, numbers, strict=True) if key == b'"ts": ']
    strides = {b'"ts": ': max(times) - min(times) + 1000, b"ProfilerStep#": text.count(b"ProfilerStep#")}
    stride = [strides.get(key, 1_000_000) for key in keys]
    with gzip.open(target, "wb", compresslevel=1) as file:
        file.write(text[:first])
        for copy in range(COPIES):
            parts[2::3] = [b"%d" % (number + copy * by) for number, by in zip(numbers, stride, strict=True)]
            file.write(b"," * (copy > 0) + b"".join(parts))
        file.write(text[last:])
        return file.tell()


def measure(command, output):
    """CPU seconds, wall seconds and peak MB."""
    # Every tool gets cached bytecode, as after pip install, whatever this environment says.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(output.parent / "bytecode")}
    done = subprocess.run([sys.executable, "-c", MEASURE, output, *command], env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return [float(figure) for figure in done.stdout.split()]


def check_large(small, large):
    (small,), (large,) = (json.loads(path.read_text())["workers"] for path in (small, large))
    assert len(large["steps"]) == COPIES * len(small["steps"]) and not large["warnings"]
    for table, figure in (("operators", "self_device_us"), ("operators", "self_host_us"), ("kernels", "total_us")):
        assert [row[figure] for row in large[table]] == [COPIES * row[figure] for row in small[table]]


def time_page(path):
    """CPU seconds in the page's process: to open, for the slowest view, and for a frame of zooming and panning."""
    from tests.support.browser import open_page

    with open_page(path) as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")

        def spent():
            return next(
                m["value"] for m in session.send("Performance.getMetrics")["metrics"] if m["name"] == "ProcessTime"
            )

        page.wait_for_selector("[data-view=Overview]")
        marks = [spent()]
        for view in VIEWS:
            page.get_by_role("tab", name=view).click()
            page.wait_for_selector(f"[data-view={view}]")
            marks.append(spent())
        frames = page.evaluate(FRAMES)
        return marks[0], max(b - a for a, b in itertools.pairwise(marks)), (spent() - marks[-1]) / frames


def benchmark(folder, source, peers, rounds):
    small, large = folder / "small" / source.name, folder / "large.json.gz"
    small.parent.mkdir()
    shutil.copy(source, small)
    print(f"The large trace unpacks to {repeat(small, large) / 1e6:.0f} MB.")
    ours = [sys.executable, "-m", "torchvitals", "profile", "--json"]
    commands = {
        "torch-tb-profiler": [peers, "-c", PLUGIN, small],
        "HolisticTraceAnalysis": [peers, "-c", HTA, small],
        "json": [*ours, small],
        "json and html": [*ours, small, "--html", folder / "small.html"],
        "large, json": [*ours, large],
        "large, json and html": [*ours, large, "--html", folder / "large.html"],
    }
    samples = {name: [] for name in commands}
    for turn in range(rounds + 1):
        for name, command in commands.items():
            if turn:
                samples[name].append(measure(command, folder / name))
            elif not name.startswith("large"):
                measure(command, folder / name)  # fills the bytecode cache
    check_large(folder / "json", folder / "large, json")
    print(f"{'':24}{'CPU s':>8}{'wall s':>8}{'peak MB':>9}")
    cpu, peak = {}, {}
    for name, rows in samples.items():
        cpu[name], wall, peak[name] = map(statistics.median, zip(*rows, strict=True))
        print(f"{name:24}{cpu[name]:8.2f}{wall:8.2f}{peak[name]:9.0f}")
    fastest_peer = min(cpu["torch-tb-profiler"], cpu["HolisticTraceAnalysis"])
    opened, slowest_view, frame = time_page(folder / "large.html")
    print(f"The large trace's page is {(folder / 'large.html').stat().st_size / 1e6:.1f} MB.")
    for name in ("json", "json and html"):
        yield f"{name}: times faster than the faster peer", fastest_peer / cpu[name], ">=", 5
        yield f"{name}: large over small", cpu[f"large, {name}"] / cpu[name], "<=", 12
        yield f"{name}: large, peak MB", peak[f"large, {name}"], "<=", 1500
    yield "large page: CPU seconds to open", opened, "<=", 2
    yield "large page: CPU seconds for the slowest view", slowest_view, "<=", 1
    yield "large page: CPU ms for a frame of zooming", frame * 1000, "<=", 50


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON", help=f"an interpreter that has {', '.join(PEERS)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    source = Path(os.environ.get("TORCHVITALS_CORPUS", ""), TRACE)
    if not source.is_file():
        parser.error(f"set TORCHVITALS_CORPUS to a folder that holds {TRACE}")
    missed = False
    with tempfile.TemporaryDirectory() as name:
        folder, peers = Path(name), arguments.peers
        if not peers:
            peers = folder / "peers/bin/python"
            subprocess.run([sys.executable, "-m", "venv", folder / "peers"], check=True)
            subprocess.run([peers, "-m", "pip", "install", "--quiet", "--no-compile", *PEERS], check=True)
        for label, value, relation, bar in benchmark(folder, source, peers, arguments.rounds):
            met = value >= bar if relation == ">=" else value <= bar
            print(f"{label:52}{value:8.1f}  {relation} {bar:<5} {'ok' if met else 'MISSED'}")
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
