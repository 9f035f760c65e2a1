"""Do planted seconds land in their own phase? Each job runs with its sleeps and without, and the two are subtracted."""

from benchmarks.findings.cases import JOBS
from tests.support.launch import launch
from torchvitals import names

TOLERANCE = 0.10


def main(root):
    errors = []
    print(f"{'phase':<15}{'planted':>9}{'reported':>10}{'error':>8}")
    for ranks in (None, 2):
        control, result = (launch(JOBS / "planted.py", root / f"{ranks}-{x}", x, ranks=ranks) for x in (0, 1))
        process = result.run().processes[0]
        before, after = (p.last.by(names.PHASE_TIME, names.PHASE) for p in (control.run().processes[0], process))
        rows = [
            (phase, seconds - control.printed[phase], after[phase] - before[phase])
            for phase, seconds in result.printed.items()
        ]
        for name, expected, reported in (*rows, ("all, to wall", process.wall_seconds, sum(after.values()))):
            errors.append(reported / expected - 1)
            print(f"{name:<15}{expected:>8.2f}s{reported:>9.2f}s{errors[-1]:>+8.1%}", flush=True)
    worst = max(map(abs, errors))
    print(f"\nLargest error: {worst:.1%} (the bar is {TOLERANCE:.0%})")
    return int(worst > TOLERANCE)
