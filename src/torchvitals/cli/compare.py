"""`torchvitals compare`: show what changed between two runs, or between two profiler traces."""

import argparse
import math
import sys
from pathlib import Path

from torchvitals.cli.output import show, show_json
from torchvitals.errors import NoRunError, TorchVitalsError
from torchvitals.profiler.files import holds_traces
from torchvitals.records import Run
from torchvitals.report import comparison_text
from torchvitals.report.comparison import compare_runs
from torchvitals.runs.folder import newest_runs
from torchvitals.runs.reader import read_run
from torchvitals.text import printable

THRESHOLD_PERCENT = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a run, a folder of runs (its newest), a profiler trace or a folder of traces"
    parser.add_argument("paths", type=Path, nargs="+", metavar="A B", help=f"the baseline, and what to judge: {kinds}")
    parser.add_argument(
        "--against", type=Path, nargs="+", metavar="B", help="the runs to judge; those before it are all the baseline"
    )
    parser.add_argument("--runs", type=_count, default=1, metavar="N", help="take the newest N of each folder of runs")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--fail-on-regression", action="store_true", help="exit with status 1 if B is worse than A")
    parser.add_argument(
        "--threshold",
        type=_percent,
        default=THRESHOLD_PERCENT,
        metavar="PERCENT",
        help="how much slower or larger B must be to count as worse (default: %(default)g)",
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="for traces: also write one offline page")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.against and len(arguments.paths) != 2:
        raise TorchVitalsError("give A and B, or several runs for each as in: compare A1 A2 A3 --against B1 B2 B3")
    sides = (arguments.paths, arguments.against) if arguments.against else (arguments.paths[:1], arguments.paths[1:])
    before, after = ([found for path in paths for found in _read(path, arguments.runs)] for paths in sides)
    if None not in before + after:
        regression = _compare_runs(_distinct(before), _distinct(after), arguments)
    elif any(before + after):
        raise TorchVitalsError(f"{'A' if all(before) else 'B'} is a run and the other is a trace: give two of one kind")
    elif len(before + after) > 2:
        raise TorchVitalsError("traces are compared one file or folder against another")
    else:
        regression = _compare_traces(sides[0][0], sides[1][0], arguments)
    return int(regression and arguments.fail_on_regression)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def _percent(text: str) -> float:
    try:
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, 0 or more")


def _read(path: Path, count: int) -> list[Run | None]:
    """None for traces."""
    try:
        places = newest_runs(path)[:count] if count > 1 else [path]
        runs: list[Run | None] = [read_run(place) for place in places or [path]]
    except NoRunError:
        if holds_traces(path):
            return [None]
        raise
    if len(runs) < count:
        raise TorchVitalsError(f"{path} holds {len(runs)} of the {count} runs that --runs asks for")
    return runs


def _distinct(runs: list[Run | None]) -> list[Run]:
    """A run that is named twice would pass for two with no noise between them."""
    return list({run.folder and run.folder.resolve(): run for run in runs if run}.values())


def _compare_runs(before: list[Run], after: list[Run], arguments: argparse.Namespace) -> bool:
    if arguments.html:
        raise TorchVitalsError("--html is for profiler traces; `torchvitals report --html` makes a page of a run")
    comparison = compare_runs(before, after, arguments.threshold / 100)
    if len(_distinct([*before, *after])) < len(before + after):
        comparison.notes.insert(0, "A and B are the same run. A folder of runs stands for its newest.")
    if arguments.json:
        show_json(comparison.as_json())
    else:
        show(comparison_text.render(comparison))
    training = comparison.before.summary.training or comparison.after.summary.training
    if arguments.fail_on_regression and training and not (comparison.judged or comparison.is_worse):
        # A gate that passes because it saw nothing is worse than none.
        raise TorchVitalsError("cannot judge speed: each run needs a few seconds of steps after its warm-up")
    return comparison.is_worse


def _compare_traces(before: Path, after: Path, arguments: argparse.Namespace) -> bool:
    from torchvitals.report import page
    from torchvitals.report.profile import compare_traces

    difference = compare_traces(before, after, arguments.threshold / 100)
    for warning in difference.warnings:
        print(f"torchvitals: {printable(warning)}", file=sys.stderr)
    if arguments.json:
        show_json(difference.json)
    else:
        show(difference.text)
    if arguments.html:
        page.save(arguments.html, difference.html())
        print(f"torchvitals: wrote {printable(arguments.html)}", file=sys.stderr)
    return difference.regression
