"""`torchvitals doctor`: say what is hooked, what is measurable and whether the endpoint answers."""

import argparse
import textwrap

from torchvitals.cli import checks
from torchvitals.cli.output import show, show_json
from torchvitals.cli.stress import gpu_checks, stress
from torchvitals.text import printable

_MARKS = {True: "ok", False: "FAIL", None: "-"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--stress", action="store_true", help="also load each GPU briefly, and see the gauges respond")
    parser.epilog = "The exit status is 1 if a check fails. A dash marks what does not apply here."


def run(arguments: argparse.Namespace) -> int:
    results = [*checks.set_up(), *checks.hooks(), *checks.host(), *gpu_checks(), *checks.destinations()]
    if arguments.stress:
        results += stress()
    healthy = not any(check.ok is False for check in results)
    if arguments.json:
        show_json({"ok": healthy, "checks": [check._asdict() for check in results]})
    else:
        for check in results:
            line = printable(f"{_MARKS[check.ok]:5}{check.name}: {check.detail}")
            show(textwrap.fill(line, 80, subsequent_indent=" " * 7, break_long_words=False, break_on_hyphens=False))
    return 0 if healthy else 1
