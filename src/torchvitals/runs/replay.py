"""Send a run's spool, each request once."""

import contextlib
import json
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from torchvitals.errors import TorchVitalsError
from torchvitals.runs import folder
from torchvitals.runs.encode import Json
from torchvitals.runs.segments import read_segment, segment_paths

SIGNALS = ("metrics", "traces", "logs")
_SENT, _DAMAGED = b".", b"x"


class Problem(NamedTuple):
    reason: str
    this_request_only: bool = False  # else the rest of the signal is not tried


Send = Callable[[str, Json], Problem | None]
"""Given a signal and a request, returns why it was not taken. Raises ValueError if the request is malformed."""


class Progress:
    def __init__(self) -> None:
        self.sent: Counter[str] = Counter()
        self.damaged = 0
        self.left = 0
        self.problems: dict[str, Problem] = {}  # the latest of each signal


def replay(run: Path, send: Send) -> Progress:
    progress = Progress()
    with _only_replay(run):
        for process in folder.process_folders(run):
            for signal in SIGNALS:
                for segment in segment_paths(process / folder.SPOOL, signal):
                    _replay_segment(segment, signal, send, progress)
    return progress


def _replay_segment(segment: Path, signal: str, send: Send, progress: Progress) -> None:
    # A byte for each line, set when the line is done. Such a write cannot tear, and gzipping moves no line.
    receipt = segment.with_name(f"{segment.name.partition('.')[0]}.sent")
    try:
        lines = read_segment(segment)
    except zlib.error:
        progress.damaged += 1
        return
    receipt.touch()
    with open(receipt, "r+b", buffering=0) as file:
        marks = file.readall()
        file.write(b"-" * (len(lines) - len(marks)))  # now, so that a full disk stops us before anything is sent
        for index, line in enumerate(lines):
            if marks[index : index + 1] not in (_SENT, _DAMAGED) and (mark := _offer(line, signal, send, progress)):
                file.seek(index)
                file.write(mark)


def _offer(line: bytes, signal: str, send: Send, progress: Progress) -> bytes | None:
    problem = progress.problems.get(signal)
    if problem is None or problem.this_request_only:
        try:
            problem = send(signal, json.loads(line))
        except (ValueError, RecursionError):
            progress.damaged += 1
            return _DAMAGED
    if problem is None:
        progress.sent[signal] += 1
        return _SENT
    progress.problems[signal] = problem
    progress.left += 1
    return None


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
