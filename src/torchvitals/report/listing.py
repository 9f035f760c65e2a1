"""A row for each run of a folder. That of a run which has ended is kept in it, so that a thousand list quickly."""

import contextlib
import os
from pathlib import Path
from typing import Any

from torchvitals.errors import TorchVitalsError
from torchvitals.health import curve
from torchvitals.records import Run
from torchvitals.report import words
from torchvitals.report.summary import Summary, finite, latest_attempt, summarize
from torchvitals.runs import folder
from torchvitals.runs.reader import read_run
from torchvitals.version import __version__

FILE = "row.json"
SNAPSHOTS = 400  # of all ranks together
SETUP = ("batch_size", "learning_rate", "precision", "compiled", "ranks", "device", "torch_version", "git_commit")
FIGURES = (
    *("name", "start", "state", "wall_seconds", "steps", "step_seconds", "samples_per_second", "tokens_per_second"),
    *("mfu", "loss", "peak_host_memory_bytes", "peak_device_memory_bytes", "finding"),
)

Row = dict[str, Any]


def rows_in(path: Path) -> list[Row]:
    """Oldest first. A run that cannot be read has its `problem` in place of figures."""
    places = folder.runs_in(path) or [folder.find_run(path)[0]]
    return sorted(map(_row, places), key=lambda row: row["start"] or 0.0)


def differing(rows: list[Row]) -> list[str]:
    return [key for key in ("name", *SETUP) if len({str(row[key]) for row in rows if row[key] is not None}) > 1]


def keep(run: Run, summary: Summary) -> Row:
    row = _figures(run, summary)
    if run.folder and all(process.state != "running" for process in run.processes):
        with contextlib.suppress(OSError):  # it may be someone else's
            folder.write_json(run.folder / FILE, {"of": [__version__, _bytes(run.folder)[0]], "row": row}, run.folder)
    return row


def _row(place: Path) -> Row:
    row: Row = {
        "run_id": place.name,
        "folder": str(place),
        **dict.fromkeys((*FIGURES, *SETUP, "size_bytes", "problem")),
    }
    try:
        recorded, row["size_bytes"] = _bytes(place)
        row["run_id"] = str(folder.find_run(place)[1].get("run_id", place.name))
        if not (figures := _kept(place, recorded)):
            run = read_run(place, SNAPSHOTS)
            figures = keep(run, summarize(run))
    except (TorchVitalsError, OSError) as error:
        return row | {"state": "unreadable", "problem": str(error)}
    return row | figures


def _kept(place: Path, recorded_bytes: int) -> Row | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        kept = folder.read_json(place / FILE)
        if kept["of"] == [__version__, recorded_bytes]:
            return {key: kept["row"][key] for key in (*FIGURES, *SETUP)}
    return None


def _bytes(place: Path) -> tuple[int, int]:
    """Of what the processes recorded, and of everything."""
    recorded = everything = 0
    for parent, _, files in os.walk(place):
        for name in files:
            with contextlib.suppress(FileNotFoundError):  # the job has closed the segment
                size = os.lstat(os.path.join(parent, name)).st_size
                recorded, everything = recorded + size * (".jsonl" in name), everything + size
    return recorded, everything


def _figures(run: Run, summary: Summary) -> Row:
    mode = "train" if summary.steps["train"] else "eval"
    losses = [loss for _, loss in curve.read(latest_attempt(run)[0].folder).get("loss", ())]
    first = next(iter(words.problems(summary)), None)
    row = {key: getattr(summary.setup, key, None) for key in SETUP} | {
        **{key: getattr(summary, key) for key in FIGURES[:4] + FIGURES[6:8]},
        "steps": summary.steps[mode],
        "step_seconds": summary.median_step_seconds.get(mode, summary.step_seconds.get(mode)),
        "mfu": summary.efficiency.mfu,
        "loss": curve.mean(losses[-1 - len(losses) // 20 :]) if losses and losses[-1] is not None else None,
        "peak_host_memory_bytes": summary.resources.peak_host_memory_bytes,
        "peak_device_memory_bytes": summary.resources.peak_device_memory_bytes,
        "finding": first and {"kind": first.kind, "severity": first.severity, "summary": first.summary},
        "ranks": summary.world_size,
    }
    result: Row = finite(row)
    return result
