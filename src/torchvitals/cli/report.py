"""`torchvitals report`: say where a run's time and memory went."""

import argparse
import io
import json
import os
import sys
from pathlib import Path

from torchvitals import settings
from torchvitals.report.summary import summarize
from torchvitals.report.terminal import render_summary
from torchvitals.runs.reader import read_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        metavar="PATH",
        help=f"a run, or a folder of runs, of which the newest is taken (default: ${settings.VARIABLES['run_dir']}, "
        f"else ./{settings.DEFAULT_RUN_DIR})",
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(arguments: argparse.Namespace) -> int:
    path = arguments.path or Path(os.environ.get(settings.VARIABLES["run_dir"]) or settings.DEFAULT_RUN_DIR)
    summary = summarize(read_run(path))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale's encoding
    print(json.dumps(summary.as_json(), indent=2, allow_nan=False) if arguments.json else render_summary(summary))
    return 0
