"""The layout of a run folder. The docs describe it, and a change here needs a new format version."""

import contextlib
import itertools
import json
import os
import re
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from torchvitals.errors import NoRunError, TorchVitalsError
from torchvitals.runs import ending
from torchvitals.version import __version__

FORMAT = 1
RUN_MANIFEST = "run.json"
PROCESS_MANIFEST = "process.json"
STANDING = "standing.json"
SPOOL = "spool"
ATTEMPTS = "attempts"


def safe_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).lstrip(".-")[:100] or "run"


def claim(root: Path, name: str, run_id: str, rank: int, attempt: int, ranks: object) -> tuple[Path, int]:
    """Make this process's folder, and return it with the run's generation.

    A rank and attempt that is already taken, or another number of `ranks`, means that an earlier launch had the same
    name. Every rank of this launch sees that, so all move on to `name-2` without talking. A restart joins the latest.
    """

    def run_folder(generation: int) -> Path:
        return root / (name if generation == 1 else f"{name}-{generation}")

    first = 1
    while attempt and run_folder(first + 1).is_dir():
        first += 1
    for generation in itertools.count(first):
        run = run_folder(generation)
        if not attempt and ranks is not None and _ranks_of(run) not in (None, ranks):
            continue
        run.mkdir(parents=True, exist_ok=True)
        folder = run / f"rank-{rank}.attempt-{attempt}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    _describe_run(run, run_id, ranks, folder)
    return folder, generation


def resume(root: Path, name: str, run_id: str, rank: int, attempt: int, ranks: object, launch: str) -> tuple[Path, int]:
    """As `claim`, for a run that a later launch continues with the next attempt.

    The first rank of a launch to come takes a number by leaving `attempts/NUMBER-LAUNCH`, where the others find it.
    While an earlier launch is still running, this one is a run of its own.
    """
    mark = safe_name(f"{launch or f'ranks{ranks}'}.{attempt}")
    runs = (root / (name if generation == 1 else f"{name}-{generation}") for generation in itertools.count(1))
    for generation, run in enumerate(runs, 1):
        (run / ATTEMPTS).mkdir(parents=True, exist_ok=True)
        marks = [path.name.partition("-") for path in (run / ATTEMPTS).iterdir()]
        taken = {(int(number), owner) for number, _, owner in marks if number.isdecimal()}
        latest = max((number for number, _ in taken), default=-1)
        own = max((number for number, owner in taken if owner == mark and (launch or number == latest)), default=None)
        number = max(attempt, latest + 1) if own is None else own
        while (run / f"rank-{rank}.attempt-{number}").exists():
            number += 1
        if number != own and _is_running(run / f"rank-{rank}.attempt-{number - 1}"):
            continue
        (run / ATTEMPTS / f"{number}-{mark}").touch()
        with contextlib.suppress(FileExistsError):
            (folder := run / f"rank-{rank}.attempt-{number}").mkdir()
            _describe_run(run, run_id, ranks, folder)
            return folder, generation
    raise AssertionError


def _is_running(folder: Path) -> bool:
    try:
        return bool(is_alive(read_json(folder / PROCESS_MANIFEST))) and ending.read(folder)[0] is None
    except (OSError, ValueError):
        return folder.exists()  # it has only just been made


def _describe_run(run: Path, run_id: str, ranks: object, scratch: Path) -> None:
    if not (run / RUN_MANIFEST).exists():
        manifest = {"format": FORMAT, "run_id": run_id, "created": time.time(), "torchvitals": __version__}
        write_json(run / RUN_MANIFEST, manifest | ({} if ranks is None else {"world_size": ranks}), scratch)


def describe_process(folder: Path, resource: Mapping[str, object], start: float) -> None:
    process = {"pid": os.getpid(), "born": _birth(os.getpid()), "machine": _machine()}
    write_json(folder / PROCESS_MANIFEST, {"start": start, "resource": dict(resource), **process}, folder)


def write_standing(folder: Path, standing: Mapping[str, object] | None) -> None:
    if standing:
        write_json(folder / STANDING, standing, folder)
    else:
        (folder / STANDING).unlink(missing_ok=True)


def is_alive(manifest: Mapping[str, Any]) -> bool | None:
    """None if the process ran where its PID means something else."""
    if manifest.get("machine") != _machine() or not isinstance(manifest.get("pid"), int):
        return None
    born = _birth(manifest["pid"])
    return born is not None and born == manifest.get("born")


def find_run(path: Path) -> tuple[Path, dict[str, Any]]:
    """The run that `path` is or is a part of, else the newest run in it; with its manifest."""
    if (path / PROCESS_MANIFEST).is_file() or (path.name == RUN_MANIFEST and path.is_file()):
        path = path.resolve().parent
    if not path.is_dir():
        raise NoRunError(f"{path} is not a run folder" if path.exists() else f"{path} does not exist")
    if not (path / RUN_MANIFEST).exists():
        if not (runs := newest_runs(path)):
            raise NoRunError(f"no run in {path}: make one with opentelemetry-instrument python train.py")
        path = runs[0]
    try:
        manifest = read_json(path / RUN_MANIFEST)
    except (ValueError, RecursionError) as error:
        raise TorchVitalsError(f"{path / RUN_MANIFEST} is damaged: {error}") from None
    version = manifest.get("format")
    if not isinstance(version, int):
        raise TorchVitalsError(f"{path / RUN_MANIFEST} has no format version that is a whole number")
    if version > FORMAT:
        raise TorchVitalsError(
            f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade torchvitals"
        )
    return path, manifest


def newest_runs(root: Path) -> list[Path]:
    return sorted(runs_in(root), key=_created, reverse=True)


def runs_in(root: Path) -> list[Path]:
    return sorted(manifest.parent for manifest in root.glob(f"*/{RUN_MANIFEST}"))


def process_folders(run: Path) -> list[Path]:
    return sorted(manifest.parent for manifest in run.glob(f"*/{PROCESS_MANIFEST}"))


def read_json(path: Path) -> dict[str, Any]:
    value = json.loads(path.read_bytes())
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def _ranks_of(run: Path) -> object:
    try:
        return read_json(run / RUN_MANIFEST).get("world_size")
    except (OSError, ValueError):
        return None


def _created(run: Path) -> float:
    """When its latest attempt began. Copying a folder changes its times, but not what it says."""
    try:
        attempts = run.glob(f"rank-0.*/{PROCESS_MANIFEST}") if (run / ATTEMPTS).is_dir() else ()
        return max([float(read_json(run / RUN_MANIFEST)["created"]), *(float(read_json(a)["start"]) for a in attempts)])
    except (OSError, ValueError, KeyError, TypeError):
        return (run / RUN_MANIFEST).stat().st_mtime


def write_json(path: Path, value: Mapping[str, object], scratch: Path) -> None:
    draft = scratch / f".{path.name}"
    draft.write_text(json.dumps(value, indent=1, default=str) + "\n")
    draft.replace(path)


def _birth(pid: int) -> int | None:
    """When a live process started, in a form that setting the clock does not change."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        if psutil.LINUX:
            return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
        return int(process.create_time())
    except (psutil.Error, OSError, ValueError, OverflowError):
        return None


def _machine() -> str:
    try:
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()
