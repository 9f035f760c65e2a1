"""Does `torchvitals compare` catch a 20% slowdown, and stay quiet on identical runs? Use a quiet machine.

python -m benchmarks.compare
"""

import argparse
import json
import tempfile
from pathlib import Path

from tests.support.launch import cli, launch

JOB = Path(__file__).with_name("compare_job.py")
LAYERS = {"baseline": 10, "same": 10, "slower": 12}


def verdict(folder, side, runs):
    sides = (folder / name / "torchvitals-runs" for name in ("baseline", side))
    done = cli("compare", *sides, "--runs", runs, "--json", "--fail-on-regression", status=None)
    step = json.loads(done.stdout)["seconds"]["typical_step"]
    low, high = (bound / step["before"] for bound in step["interval"])
    word = {0: "quiet", 1: "REGRESSION"}[done.returncode]
    return done.returncode == 1, f"{step['difference'] / step['before']:+6.1%} ({low:+6.1%} to {high:+6.1%}) {word:<10}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=20, help="identical ones; every second has a slower side too")
    parser.add_argument("--runs", type=int, default=3, help="on each side")
    parser.add_argument("--seconds", type=float, default=3, help="of training in each run")
    parser.add_argument("--keep", type=Path, help="a folder to leave the runs in")
    arguments = parser.parse_args()
    found = {"same": [], "slower": []}
    print(f"{'pair':<6}{'identical':<42}20% more layers")
    with tempfile.TemporaryDirectory() as scratch:
        for pair in range(1, arguments.pairs + 1):
            folder, sides = Path(arguments.keep or scratch) / str(pair), list(LAYERS)[: 2 + pair % 2]
            for side in sides * arguments.runs:  # in turns
                launch(JOB, folder / side, LAYERS[side], arguments.seconds)
            for side in sides[1:]:
                found[side].append(verdict(folder, side, arguments.runs))
            print(f"{pair:<6}" + "".join(f"{found[side][-1][1]:<42}" for side in sides[1:]), flush=True)
    alarms, caught = (sum(worse for worse, _ in verdicts) for verdicts in found.values())
    print(f"quiet on {arguments.pairs - alarms} of {arguments.pairs} identical pairs")
    print(f"caught {caught} of {len(found['slower'])} slowdowns")
    return int(alarms > 0 or caught < len(found["slower"]) * 0.9)


if __name__ == "__main__":
    raise SystemExit(main())
