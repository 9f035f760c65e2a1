"""The summary that rank 0 prints at exit."""

import os
import time
from pathlib import Path

from torchvitals import names
from torchvitals.distro import children, identity
from torchvitals.errors import TorchVitalsError
from torchvitals.guard import ignoring, write
from torchvitals.records import Process, Run
from torchvitals.report import listing
from torchvitals.report.summary import summarize
from torchvitals.report.terminal import PAGE_HINT, render, render_summary
from torchvitals.runs.folder import safe_name
from torchvitals.runs.reader import read_run
from torchvitals.settings import DEFAULT_RUN_DIR, Settings

MAX_RANKS = 16  # reading more would delay the exit
WAIT_FOR_RANKS_SECONDS = 1.0
RENDER_SECONDS = 0.3


def text(run_id: str, own: Process, folder: Path | None, deadline: float) -> str:
    run = _final_run(run_id, own, folder, deadline)
    figures = summarize(run)
    if len(run.processes) >= figures.world_size and all(process.folder for process in run.processes):
        listing.keep(run, figures)
    return render_summary(figures, [PAGE_HINT] if folder else [])


def write_for_workers(options: Settings) -> None:
    """In a process that shared its model with workers and recorded nothing itself."""
    root = Path(children.birth().folder, os.path.expanduser(options.run_dir or DEFAULT_RUN_DIR))
    with ignoring(TorchVitalsError, OSError):
        run = read_run(root / safe_name(identity.resolve(options.run_id).folder_name), deadline=time.monotonic() + 2)
        if options.summary and run.shared_weights:
            write(f"\n{render(run)}\n")


def _final_run(run_id: str, own: Process, folder: Path | None, deadline: float) -> Run:
    """The run as `torchvitals report` will read it or, failing that, as this process remembers it."""
    world_size = int(str(own.resource.get(names.WORLD_SIZE, 1)))
    patience = min(deadline, time.monotonic() + WAIT_FOR_RANKS_SECONDS)
    while folder is not None and world_size <= MAX_RANKS:
        began = time.monotonic()
        try:
            run = read_run(folder, deadline=deadline - RENDER_SECONDS)
        except (TorchVitalsError, OSError):
            break
        latest = [process for process in run.processes if process.attempt == own.attempt]
        if not any(process.rank == own.rank and process.last.state == own.last.state for process in latest):
            break  # our own last lines could not be written
        running = any(process.alive and process.last.state in ("starting", "running") for process in latest)
        awaited = running or len(latest) < world_size
        if not awaited or own.last.state == "failed" or 2 * time.monotonic() - began + 0.1 > patience:
            return run
        time.sleep(0.1)
    return Run(run_id, [own], folder)
