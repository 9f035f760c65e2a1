"""From paths to figures. Traces are read one at a time, and only their figures are kept."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchvitals.errors import TorchVitalsError
from torchvitals.profiler import collectives
from torchvitals.profiler.advice import advise
from torchvitals.profiler.calls import CallTree
from torchvitals.profiler.drawing import drawings
from torchvitals.profiler.files import MAX_BYTES, NotATraceError, trace_files
from torchvitals.profiler.functions import function_rows
from torchvitals.profiler.kernels import gpu_rows, kernel_rows, uses_tensor_cores
from torchvitals.profiler.memory import device_memories
from torchvitals.profiler.modules import ModuleTree
from torchvitals.profiler.operators import OperatorTables
from torchvitals.profiler.reader import read_trace
from torchvitals.profiler.steps import activity_covers, find_steps, mean_step, step_rows
from torchvitals.profiler.trace import Row, Trace

_NO_KERNELS = (
    "GPU activity is missing: it has kernel launches but no kernels, as when CUPTI fails or another tool holds it; "
    "the figures are the host's alone"
)


@dataclass
class Worker:
    """One trace. `figures` is its entry in the JSON output."""

    figures: Row
    drawings: Row | None
    overlaps: list[Row]
    collectives: list[collectives.Collective]


@dataclass
class Profile:
    workers: list[Worker] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def json(self) -> Row:
        return {"workers": [worker.figures for worker in self.workers], "warnings": self.warnings}


def analyse_trace(trace: Trace, page_share: float = 0) -> Worker:
    tree = CallTree(trace)
    steps, covers, tensor_cores = find_steps(tree), activity_covers(tree), uses_tensor_cores(tree)
    operators, modules = OperatorTables(tree, tensor_cores), ModuleTree(tree)
    memories, rows = device_memories(tree, modules), step_rows(steps, covers)
    figures = {
        "name": trace.path.name,
        "path": str(trace.path),
        "rank": trace.job("rank", int),
        "world_size": trace.job("world_size", int),
        "backend": trace.job("backend", str),
        "has_device_activity": len(trace.device_ops) > 0,
        "steps": rows,
        "mean_step": mean_step(rows),
        "gpus": gpu_rows(tree, steps, tensor_cores),
        "operators": operators.by_name(),
        "annotations": operators.annotations(),
        "operators_by_shape": operators.by_shape(),
        "operators_by_stack": operators.by_stack(),
        "functions": function_rows(trace, steps),
        "kernels": kernel_rows(tree, tensor_cores, by_launch=False),
        "kernels_by_launch": kernel_rows(tree, tensor_cores, by_launch=True),
        "memory": [memory.summary() for memory in memories],
        "modules": modules.rows(),
        "distributed": None,
        "warnings": trace.warnings + [_NO_KERNELS] * _lacks_kernels(tree),
    }
    figures["advice"] = advise(figures)
    computation = covers["kernel" if len(trace.device_ops) else "cpu_op"]
    return Worker(
        figures,
        drawings(tree, steps, modules, memories, page_share) if page_share else None,
        collectives.overlap_rows(steps, computation, covers["communication"]),
        collectives.find_collectives(tree, steps),
    )


def _lacks_kernels(tree: CallTree) -> bool:
    return not tree.is_kernel.any() and bool(tree.trace.named(tree.trace.calls, r"Launch\w*Kernel|GraphLaunch").any())


def _files(paths: Sequence[Path]) -> dict[Path, bool]:
    """Each file once, and whether the user named it."""
    files: dict[str, tuple[Path, bool]] = {}
    for path in paths:
        if not (found := trace_files(path)):
            raise TorchVitalsError(f"{path} {'holds no .json or .json.gz file' if path.exists() else 'does not exist'}")
        for file in found:
            files.setdefault(os.path.realpath(file), (file, file == path))
    return dict(files.values())


def analyse(
    paths: Sequence[Path], *, for_page: bool = False, max_bytes: int = MAX_BYTES, skip_errors: bool = False
) -> Profile:
    """Other JSON files in a folder are passed over with a warning. With `skip_errors`, so is every bad file."""
    profile, files = Profile(), _files(paths)
    for file, named in files.items():
        try:
            worker = analyse_trace(read_trace(file, max_bytes), 1 / len(files) if for_page else 0)
        except TorchVitalsError as error:
            if not skip_errors and (named or not isinstance(error, NotATraceError)):
                raise
            profile.warnings.append(str(error))
        else:
            profile.workers.append(worker)
            profile.warnings += [f"{file}: {warning}" for warning in worker.figures["warnings"]]
    if not profile.workers and not skip_errors:
        raise TorchVitalsError(f"no trace among {len(files)} file(s): {profile.warnings[0]}")
    _name(profile.workers)
    _match_collectives(profile.workers)
    return profile


def _name(workers: list[Worker]) -> None:
    """Name workers by rank, and order them so, if their ranks tell them apart; else by path."""
    figures = [worker.figures for worker in workers]
    ranks = {row["rank"] for row in figures}
    if len(ranks) == len(figures) > 1 and None not in ranks:
        workers.sort(key=lambda worker: worker.figures["rank"])
        for row in figures:
            row["name"] = f"rank {row['rank']}"
    elif len(figures) > 1:
        folder = os.path.commonpath([os.path.abspath(row["path"]) for row in figures])
        for row in figures:
            row["name"] = os.path.relpath(row["path"], folder)


def _match_collectives(workers: list[Worker]) -> None:
    """Ranks belong together if they agree on the job and its steps. A rank's second such trace joins the others'."""
    jobs, seen = defaultdict(list), Counter[object]()
    for worker in workers:
        figures, names = worker.figures, [step["name"] for step in worker.overlaps]
        if figures["rank"] is not None:
            job = (figures["world_size"], figures["backend"], names[0])
            seen[job, figures["rank"]] += 1
            jobs[job, seen[job, figures["rank"]]].append((names, worker.collectives))
    for ranks in jobs.values():
        collectives.match_ranks(ranks)
    for worker in workers:
        if worker.collectives:
            worker.figures["distributed"] = collectives.distributed_summary(worker.overlaps, worker.collectives)
