"""`torchvitals top`: show what a running job is doing now."""

import argparse
import shutil
import sys
import time
from pathlib import Path

from torchvitals import settings
from torchvitals.cli.output import show
from torchvitals.top.source import Source
from torchvitals.top.view import view


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a run, a folder of runs, or the run id or PID of a job on this machine"
    parser.add_argument("path", nargs="?", type=Path, metavar="RUN", help=f"{kinds} (default: {settings.RUN_DIR_HELP})")
    parser.add_argument("--once", action="store_true", help="print one screen and exit, as into a pipe")


def run(arguments: argparse.Namespace) -> int:
    source = Source(arguments.path)
    if arguments.once or not (sys.stdout.isatty() and sys.stdin.isatty()):
        shown = view(source.read(), time.time(), shutil.get_terminal_size().columns)
        show("\n".join(text.rstrip() for text, _ in shown.head + shown.ranks))
        return 0
    from torchvitals.top.app import Top

    app = Top(source)
    app.run(mouse=False)
    return app.return_code or 0
