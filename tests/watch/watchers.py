"""Start the real `torchvitals watch`, and read what it writes."""

import contextlib
import csv
import os
import signal
import subprocess
from pathlib import Path

from tests.support.launch import BIN, environment

WATCH = [str(BIN / "torchvitals"), "watch"]


@contextlib.contextmanager
def watching(folder, *arguments, env=None, prefix=(), **options):
    """The watcher, in a session of its own."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*prefix, *WATCH, *map(str, arguments)]
    with subprocess.Popen(
        command, cwd=folder, env=environment(**(env or {})), text=True, start_new_session=True, **(pipes | options)
    ) as watcher:
        try:
            yield watcher
        finally:
            if watcher.poll() is None:
                os.killpg(watcher.pid, signal.SIGKILL)


def rows(path):
    """The complete rows of a TSV file, as numbers."""
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(lines, delimiter="\t")]
