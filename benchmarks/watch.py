"""What `torchvitals watch` costs, and whether its figures are right: python -m benchmarks.watch"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

MIB = 2**20

# A parent with a dataset, and forked workers with memory of their own. Busy ones fault in fresh pages five times a
# second, so that no reading can be skipped as unchanged.
TREE = """
import mmap, os, select, sys, time
workers, dataset_mib, worker_mib, burn_seconds, busy = map(int, sys.argv[1:])
dataset = bytearray(b"x") * (dataset_mib << 20)
for _ in range(workers):
    if os.fork() == 0:
        own = bytearray(b"y") * (worker_mib << 20)
        break
while time.process_time() < burn_seconds:
    pass
os.write(1, b".")
while not select.select([0], [], [], 0.2)[0]:
    if busy:
        with mmap.mmap(-1, 16384, flags=mmap.MAP_PRIVATE) as batch:
            batch.write(bytes(16384))
"""


def start_tree(processes, dataset_mib, worker_mib, burn_seconds=0, busy=False):
    arguments = map(str, (processes - 1, dataset_mib, worker_mib, burn_seconds, int(busy)))
    tree = subprocess.Popen(
        [sys.executable, "-S", "-c", TREE, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    tree.stdout.read(processes)
    return tree


def start_watch(pid, folder, *options):
    command = [sys.executable, "-m", "torchvitals", "watch", "--json", "--pid", str(pid), *options]
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    return subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE)


def cost(folder, seconds):
    with start_tree(50, 200, 5, busy=True) as tree:
        watcher = start_watch(tree.pid, folder, "--tsv", "cost")
        table = Path(folder, "cost.perproc_plot.tsv")
        while not (table.exists() and table.read_text().count("\n") > 50):
            time.sleep(0.05)
        process = psutil.Process(watcher.pid)
        start_up, started = sum(process.cpu_times()[:2]), time.monotonic()
        time.sleep(seconds)
        share = (sum(process.cpu_times()[:2]) - start_up) / (time.monotonic() - started)
        resident = process.memory_info().rss
        watcher.terminate()
        watcher.communicate()
    rows = table.read_text().count("\n") - 1
    print(f"50 busy processes, once a second for {seconds} s, to a run folder and TSV ({rows} rows):")
    print(f"  {share:.2%} of a core, after {start_up:.2f} s of CPU to start; {resident / MIB:.0f} MiB resident")
    return share


def accuracy(folder):
    with start_tree(4, 400, 30, burn_seconds=2) as tree:
        used = json.loads(start_watch(tree.pid, folder, "--duration", "1").communicate()[0])
        root = psutil.Process(tree.pid)
        memory = [process.memory_full_info() for process in (root, *root.children())]
    print("A parent with 400 MiB and 3 forked workers with 30 MiB each, idle for a second after 8 s of CPU:")
    print(f"  peak memory {used['peak_memory_bytes'] / MIB:.0f} MiB", end="; ")
    print(
        f"psutil's sums: PSS {sum(m.pss for m in memory) / MIB:.0f} MiB, RSS {sum(m.rss for m in memory) / MIB:.0f} MiB"
    )
    print(f"  mean CPU {used['mean_cpu_cores']:.2f} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        accuracy(folder)
        share = cost(folder, seconds)
    return 0 if share < 0.02 else 1


if __name__ == "__main__":
    sys.exit(main())
