"""Disk taken by a week of one rank, at the real rates and caps: python -m benchmarks.week

The worst case: a copy of everything is kept, and the collector is down all week, so the spool fills too.
"""

import tempfile
import time
from pathlib import Path

from tests.support import week
from torchvitals import names
from torchvitals.runs.reader import read_run, slowest_steps


def megabytes(paths):
    return sum(path.stat().st_size for path in paths) / 1e6


def main():
    with tempfile.TemporaryDirectory() as root:
        truth = week.simulate(Path(root), tick_seconds=4, spool=True)
        began = time.process_time()
        run = read_run(root)
        read_seconds = time.process_time() - began
        (process,) = run.processes
        ooms = sum(event.name == names.OOM_EVENT for event in process.events)
        slowest = slowest_steps(run, 1)[0][1].attributes[names.STEP_NUMBER]
        print(f"peak on disk      {truth.peak_disk_bytes / 1e6:.1f} MB")
        print(f"at the end        {megabytes(process.folder.glob('*.json*')):.1f} MB")
        print(f"  and the spool   {megabytes(process.folder.glob('spool/*')):.1f} MB")
        print(f"length            {process.wall_seconds / 86_400:.3f} days in {len(process.snapshots)} snapshots")
        print(f"steps             {process.last.steps()} of {truth.steps}")
        print(f"OOMs              {ooms} of {truth.ooms}")
        print(f"slowest step      {slowest}, which should be {truth.slowest_step}")
        print(f"CPU to read it    {read_seconds:.2f} s")


if __name__ == "__main__":
    main()
