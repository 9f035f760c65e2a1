"""What a run took of its machines: memory, CPU and GPUs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from torchvitals import names
from torchvitals.records import Point, Process, Run, Scalar


@dataclass
class Resources:
    """Memory is that of the fullest machine and the fullest GPU, since those are the ones that run out."""

    peak_host_memory_bytes: int | None
    host_memory_limit_bytes: int | None
    peak_device_memory_bytes: int | None  # in tensors; for a watched tree, what the driver charges it
    peak_device_reserved_bytes: int | None
    device_memory_limit_bytes: int | None
    mean_cpu_cores: float | None  # of all ranks together
    mean_gpu_utilization: float | None

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def resources(run: Run) -> Resources:
    processes = run.processes
    utilization = [point.value for point in _points(processes, names.GPU_UTILIZATION)]
    return Resources(
        peak_host_memory_bytes=_peak_host_bytes(processes),
        host_memory_limit_bytes=_highest(processes, names.MEMORY_LIMIT, where={names.POOL: "host"}),
        peak_device_memory_bytes=_highest(processes, names.ALLOCATOR_PEAK, names.ALLOCATED),
        peak_device_reserved_bytes=_highest(processes, names.RESERVED),
        device_memory_limit_bytes=_highest(processes, names.GPU_MEMORY_LIMIT),
        mean_cpu_cores=_mean_cores(processes),
        mean_gpu_utilization=fmean(utilization) if utilization else None,
    )


def _points(processes: Iterable[Process], metric: str, where: Mapping[str, Scalar] = {}) -> Iterable[Point]:
    return (point for process in processes for shot in process.snapshots for point in shot.series(metric, where))


def _highest(processes: Sequence[Process], *metrics: str, where: Mapping[str, Scalar] = {}) -> int | None:
    values = [point.value for metric in metrics for point in _points(processes, metric, where)]
    return int(max(values)) if values else None


def _peak_host_bytes(processes: Sequence[Process]) -> int | None:
    # Each rank's tree holds its share of the pages that ranks have in common, so the trees of a machine add up.
    machines: dict[tuple[int, str], dict[int, int]] = {}
    for process in processes:
        peak = _highest([process], names.TREE_MEMORY_PEAK, names.TREE_MEMORY)
        if peak is None:
            peak = _highest([process], names.PROCESS_MEMORY)
        if peak is not None:
            ranks = machines.setdefault((process.attempt, str(process.resource.get("host.name"))), {})
            ranks[process.rank] = max(peak, ranks.get(process.rank, 0))
    return max((sum(ranks.values()) for ranks in machines.values()), default=None)


def _mean_cores(processes: Sequence[Process]) -> float | None:
    cpu_seconds = [
        seconds
        for process in processes
        if (seconds := process.last.value(names.TREE_CPU) or process.last.value(names.PROCESS_CPU)) is not None
    ]
    wall_seconds = max(process.last.time for process in processes) - min(process.start for process in processes)
    return sum(cpu_seconds) / wall_seconds if cpu_seconds and wall_seconds > 0 else None
