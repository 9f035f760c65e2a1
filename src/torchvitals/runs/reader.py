"""Read a run folder, finished or not, in bounded time and memory."""

import contextlib
import heapq
import json
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from torchvitals import names
from torchvitals.errors import TorchVitalsError
from torchvitals.records import Process, Run, Span
from torchvitals.runs import decode, ending, folder, thinning
from torchvitals.runs.encode import Json
from torchvitals.runs.segments import read_stream, segment_paths
from torchvitals.steps.spans import phase_seconds

T = TypeVar("T")

MAX_SNAPSHOTS = 400  # of one process
MAX_SNAPSHOTS_IN_ALL = 6400
MIN_SNAPSHOTS = 16
MANY_PROCESSES = 1024
MAX_STEPS = 200
MAX_LARGE_EVENTS = 24  # of a name

DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError)


def read_run(
    path: str | os.PathLike[str], max_snapshots: int = MAX_SNAPSHOTS_IN_ALL, deadline: float = math.inf
) -> Run:
    """Read the run at `path`, or the newest one in it. Long runs are sampled evenly; totals stay exact.

    Raises TimeoutError as soon as it is plain that the `deadline`, on the monotonic clock, will be missed.
    """
    location, manifest = folder.find_run(Path(path))
    run = Run(str(manifest.get("run_id", location.name)), [], location)
    folders = folder.process_folders(location)
    least = MIN_SNAPSHOTS if len(folders) <= MANY_PROCESSES else MIN_SNAPSHOTS // 2
    share = max(least, min(MAX_SNAPSHOTS, max_snapshots // max(1, len(folders))))
    began = time.monotonic()
    for done, process_folder in enumerate(folders):
        if done and began + (time.monotonic() - began) * len(folders) / done > deadline:
            raise TimeoutError
        try:
            process = _read_process(process_folder, share, len(folders) > 1, run)
        except (OSError, *DAMAGE) as error:
            run.warnings.append(f"cannot read {process_folder.name}: {error}")
            continue
        if process is not None:
            run.processes.append(process)
    if not run.processes:
        raise TorchVitalsError(
            f"{location} holds no metrics: {run.warnings[0] if run.warnings else _why_empty(location)}"
        )
    run.processes.sort(key=lambda process: (process.attempt, process.rank))
    return run


def kept_steps(run: Run) -> Iterator[tuple[int, Span]]:
    """Every step that has spans, with its rank."""
    for process in run.processes:
        for root in _steps(_lines(process.folder, "traces", run), run):
            yield process.rank, root


def failed_steps(run: Run) -> Iterator[tuple[int, Span]]:
    """The latest few of each process, with its rank."""
    for process in run.processes:
        lines = deque(filter(thinning.FAILED.search, _lines(process.folder, "traces", run)), maxlen=8)
        yield from ((process.rank, root) for root in _steps(lines, run) if root.error)


def slowest_steps(run: Run, count: int) -> list[tuple[int, Span]]:
    """Slowest first, with their ranks. Steps that we slowed down ourselves are left out."""
    candidates = (
        (thinning.step_nanoseconds(line), process.rank, line)
        for process in run.processes
        for line in _lines(process.folder, "traces", run)
        if b'"detail"' not in line
    )
    steps = [(rank, root) for _, rank, line in heapq.nlargest(count, candidates) for root in _steps([line], run)]
    return sorted(steps, key=lambda step: -step[1].seconds)[:count]


def _why_empty(location: Path) -> str:
    if (location / "captures").exists() or (location / "snapshots").exists():
        return "they went to an exporter; set OTEL_PYTHON_TORCH_RUN_DIR to keep a copy"
    return "the job has not written any yet"


def _read_process(location: Path, snapshots: int, with_steps: bool, run: Run) -> Process | None:
    manifest = folder.read_json(location / folder.PROCESS_MANIFEST)
    alive = folder.is_alive(manifest)  # first: a process that ends meanwhile must not look killed
    lines = thinning.spread(list(_lines(location, "metrics", run)), snapshots)
    by_time = {snapshot.time: snapshot for snapshot in _parsed(lines, decode.snapshot_of, run) if snapshot}
    if not by_time:
        return None
    # In the order written: the system clock may have been set back, but the last line still has the totals.
    process = Process(dict(manifest["resource"]), float(manifest["start"]), list(by_time.values()), folder=location)
    process.alive, (process.ending, process.last_stack) = alive, ending.read(location)
    with contextlib.suppress(FileNotFoundError, *DAMAGE):
        process.standing = folder.read_json(location / folder.STANDING)
    if not segment_paths(location, "metrics"):  # its end may have been delivered, so it is not known to be killed
        process.alive = alive or None
        _warn(run, "this run went to an exporter, and the folder holds only what could not be delivered")
    elif process.ending and not process.last_stack and not alive and process.last.state in ("starting", "running"):
        _warn(run, "the records stop before the job did: it could not write the rest, as on a full disk")
    lines = list(_lines(location, "logs", run))
    skipped: set[bytes] = set()
    for name in (names.DETAIL_EVENT, names.LINES_EVENT):
        large = [line for line in lines if f'"{name}"'.encode() in line]
        skipped |= set(large) - set(large[:: -(-len(large) // MAX_LARGE_EVENTS) or 1]) - set(large[-1:])
    for events in _parsed((line for line in lines if line not in skipped), decode.events_of, run):
        process.events += events
    if with_steps:
        lines = [
            line for line in _lines(location, "traces", run) if b'"train_step"' in line and b'"detail"' not in line
        ]
        for root in _steps(lines[-min(snapshots, MAX_STEPS) :], run):
            kept = str(root.attributes.get(names.STEP_KEPT))
            process.step_phases[int(str(root.attributes[names.STEP_NUMBER]))] = (kept, phase_seconds(root))
    return process


def _lines(location: Path | None, stream: str, run: Run) -> Iterator[bytes]:
    """A job that exports has no files of its own but the spool, which is then the best there is."""
    if location is not None:
        source = location if segment_paths(location, stream) else location / folder.SPOOL
        seen = set()  # a crash while thinning leaves lines twice
        for line in read_stream(source, stream, run.warnings.append):
            if (key := hash(line)) not in seen:
                seen.add(key)
                yield line


def _steps(lines: Iterable[bytes], run: Run) -> Iterator[Span]:
    for roots in _parsed(lines, decode.span_trees_of, run):
        yield from (root for root in roots if names.STEP_NUMBER in root.attributes and names.MODE in root.attributes)


def _parsed(lines: Iterable[bytes], read: Callable[[Json], T], run: Run) -> Iterator[T]:
    for line in lines:
        try:
            yield read(json.loads(line))
        except DAMAGE:
            _warn(run, "some lines are damaged and were left out")


def _warn(run: Run, warning: str) -> None:
    if warning not in run.warnings:
        run.warnings.append(warning)
