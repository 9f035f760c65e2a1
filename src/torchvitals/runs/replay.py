"""Send a run's spool, each request once."""

import contextlib
import json
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from torchvitals.errors import TorchVitalsError
from torchvitals.runs import folder
from torchvitals.runs.encode import Json
from torchvitals.runs.segments import read_segment, segment_paths

SIGNALS = ("metrics", "traces", "logs")


class Progress:
    def __init__(self) -> None:
        self.sent: Counter[str] = Counter()
        self.damaged = 0
        self.left = 0
        self.problems: dict[str, str] = {}  # by signal


def replay(run: Path, send: Callable[[str, Json], str | None]) -> Progress:
    """`send` returns why a request was not taken, or None. The first refusal stops that signal."""
    progress = Progress()
    with _only_replay(run):
        for process in folder.process_folders(run):
            for signal in SIGNALS:
                for segment in segment_paths(process / folder.SPOOL, signal):
                    _replay_segment(segment, signal, send, progress)
    return progress


def _replay_segment(segment: Path, signal: str, send: Callable[[str, Json], str | None], progress: Progress) -> None:
    # One byte for each line that is done. Appending cannot tear, and the count survives the segment's gzipping.
    receipt = segment.with_name(f"{segment.name.partition('.')[0]}.sent")
    try:
        lines = read_segment(segment)
    except zlib.error:
        progress.damaged += 1
        return
    with open(receipt, "ab", buffering=0) as done:
        for line in lines[done.tell() :]:
            if signal not in progress.problems:
                try:
                    problem = send(signal, json.loads(line))
                except ValueError:
                    progress.damaged += 1
                    done.write(b"x")
                    continue
                if problem is None:
                    progress.sent[signal] += 1
                    done.write(b".")
                    continue
                progress.problems[signal] = problem
            progress.left += 1


@contextlib.contextmanager
def _only_replay(run: Path) -> Iterator[None]:
    with open(run / folder.RUN_MANIFEST, "r+b") as manifest:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TorchVitalsError(f"another replay of {run} is under way") from None
            except OSError:
                pass  # some cluster file systems have no locks
        yield
