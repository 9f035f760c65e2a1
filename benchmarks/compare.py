"""Does `torchvitals compare` catch a 20% slowdown, and stay quiet on identical runs? Use a quiet machine.

python -m benchmarks.compare
"""

import argparse
import json
import tempfile
from pathlib import Path

from tests.support.launch import cli, launch

JOB = Path(__file__).with_name("compare_job.py")


def verdict(before, after):
    done = cli("compare", before, after, "--json", "--fail-on-regression", status=None)
    step = json.loads(done.stdout)["seconds"]["typical_step"]
    low, high = (bound / step["before"] for bound in step["interval"])
    word = {0: "quiet", 1: "REGRESSION"}[done.returncode]
    return done.returncode == 1, f"{step['difference'] / step['before']:+6.1%} ({low:+6.1%} to {high:+6.1%}) {word:<10}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=4, help="of training in each run")
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs in")
    arguments = parser.parse_args()
    alarms = caught = 0
    print(f"{'pair':<6}{'identical':<42}20% more layers")
    with tempfile.TemporaryDirectory() as scratch:
        for pair in range(1, arguments.pairs + 1):
            same, baseline, slower = (
                launch(JOB, Path(arguments.keep or scratch) / f"{pair}-{name}", layers, arguments.seconds).runs
                for name, layers in (("same", 10), ("baseline", 10), ("slower", 12))
            )
            (alarm, left), (catch, right) = verdict(baseline, same), verdict(baseline, slower)
            alarms, caught = alarms + alarm, caught + catch
            print(f"{pair:<6}{left:<42}{right}", flush=True)
    print(f"quiet on {arguments.pairs - alarms} of {arguments.pairs} identical pairs")
    print(f"caught {caught} of {arguments.pairs} slowdowns")
    return int(alarms > arguments.pairs / 10 or caught < arguments.pairs * 0.9)


if __name__ == "__main__":
    raise SystemExit(main())
