"""Read only the end of a run's latest attempt, at a cost that does not grow with its length."""

import contextlib
import json
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from torchvitals.records import Event, Process, Run, Snapshot
from torchvitals.runs import decode, ending, folder
from torchvitals.runs.reader import DAMAGE
from torchvitals.runs.segments import read_segment, segment_paths

T = TypeVar("T")

SNAPSHOTS = 120  # of the first rank, and of each if they are few
LEAST_SNAPSHOTS = 6
EVENT_BYTES = 128 << 10
_LINE_BYTES = 24 << 10  # more than a snapshot takes


def read_recent(location: Path, run_id: str) -> Run:
    """It has no process while none has written metrics."""
    places = [(_numbers(place), place) for place in folder.process_folders(location)]
    attempt = max((numbers[1] for numbers, _ in places), default=0)
    latest = sorted(pair for pair in places if pair[0][1] == attempt)
    run, share = Run(run_id, [], location), max(LEAST_SNAPSHOTS, min(SNAPSHOTS, 4 * SNAPSHOTS // max(len(latest), 1)))
    for _, place in latest:
        with contextlib.suppress(OSError, *DAMAGE):
            if process := _process(place, share if run.processes else SNAPSHOTS):
                run.processes.append(process)
    return run


def _numbers(place: Path) -> list[int]:
    """Its rank and attempt."""
    words = (word.partition("-")[2] for word in place.name.split("."))
    return [*(int(word) if word.isdecimal() else 0 for word in words), 0][:2]


def _process(place: Path, count: int) -> Process | None:
    manifest = folder.read_json(place / folder.PROCESS_MANIFEST)
    alive = folder.is_alive(manifest)  # first: a process that ends meanwhile must not look killed
    snapshots = _parsed(_snapshot, _tail(place, "metrics", count * _LINE_BYTES)[-count:])
    if not snapshots:
        return None
    events = [event for found in _parsed(_events, _tail(place, "logs", EVENT_BYTES)) for event in found]
    process = Process(dict(manifest["resource"]), float(manifest["start"]), snapshots, events, alive, folder=place)
    process.ending, process.last_stack = ending.read(place)
    with contextlib.suppress(FileNotFoundError, *DAMAGE):
        process.standing = folder.read_json(place / folder.STANDING)
    return process


def _tail(place: Path, stream: str, size: int) -> list[bytes]:
    """The lines of about the last `size` bytes. The first may be a part of one."""
    data = b""
    for path in segment_paths(place, stream)[:-3:-1]:
        if len(data) >= size:
            break
        if path.suffix == ".gz":
            data = _closed_tail(path, path.stat().st_mtime_ns, size) + data
        else:
            with path.open("rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - size))
                data = file.read() + data
    return data[-size:].splitlines()


@lru_cache(maxsize=512)
def _closed_tail(path: Path, modified: int, size: int) -> bytes:
    return b"\n".join([*read_segment(path), b""])[-size:]


def _parsed(read: Callable[[bytes], T | None], lines: list[bytes]) -> list[T]:
    found = []
    for line in lines:
        with contextlib.suppress(*DAMAGE):
            found.append(read(line))
    return [each for each in found if each]


@lru_cache(maxsize=2048)
def _snapshot(line: bytes) -> Snapshot | None:
    return decode.snapshot_of(json.loads(line))


@lru_cache(maxsize=8192)
def _events(line: bytes) -> list[Event]:
    return list(decode.events_of(json.loads(line)))
