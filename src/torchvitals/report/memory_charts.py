"""Each memory pool against its ceiling, with the forecast."""

from collections.abc import Iterator, Mapping

from torchvitals import names
from torchvitals.memory.hindsight import time_to_oom
from torchvitals.records import Process, Scalar
from torchvitals.report.charts import Chart, Clock, Line, Track, lines, peaks
from torchvitals.text import format_bytes, format_seconds

_TITLES = {"device": "GPU memory", "host": "Host memory", "shm": "Shared memory (/dev/shm)"}
_USED = {"device": "counts against the ceiling", "host": "whole machine or container", "shm": "in use"}
_SHM_WORTH_SHOWING = 0.01  # of its size


def memory_charts(clock: Clock) -> list[Chart]:
    charts = [chart for pool in names.POOLS if (chart := _pool(clock, pool))]
    workers = clock.tracks(
        names.WORKER_MEMORY,
        lambda process, point: f"{clock.rank_prefix(process)}worker {point.attributes.get(names.WORKER_ID)}",
    )
    if workers:
        note = "Memory that only the worker holds."
        charts.append(Chart("Memory of loader workers", "bytes", lines(workers, "workers"), note))
    return charts


def _pool(clock: Clock, pool: str) -> Chart | None:
    fullest = max(_candidates(clock, pool), key=lambda candidate: candidate[0], default=None)
    if fullest is None and pool != "host":
        return None
    # Where the host's pool could not be read, the job's own memory is still worth a chart.
    _, process, device = fullest or (None, clock.processes[-1], {})
    where = {names.POOL: pool, **device}
    own = Clock([other for other in clock.processes if other.rank == process.rank], clock.start)
    usage, limit = own.track(names.MEMORY_USAGE, where), own.track(names.MEMORY_LIMIT, where)
    size = process.resource.get(names.HOST_MEMORY_LIMIT) or process.resource.get(names.HOST_MEMORY)
    if pool == "host" and not limit and isinstance(size, int):
        limit = [(0.0, size), (clock.end, size)]
    if pool == "shm" and max(value for _, value in usage) < _SHM_WORTH_SHOWING * (limit[-1][1] if limit else 0):
        return None
    drawn = [Line(_USED[pool], peaks(usage), "forward", "area"), *_parts(own, pool, device)]
    eta = time_to_oom(process, where)
    forecast = _forecast(usage[-1], limit[-1][1], eta, clock.end) if eta is not None and usage and limit else []
    ceiling = peaks(limit) + [(time, limit[-1][1]) for time, _ in forecast[1:]]
    drawn += [Line("ceiling", ceiling, "critical", "limit"), Line("forecast", forecast, "warning", "dashed")]
    title = _TITLES[pool] + (f", the fullest: rank {process.rank}" if clock.several_ranks else "")
    drawn = [line for line in drawn if line.points]
    return Chart(title, "bytes", drawn, _note(process, where, eta)) if drawn else None


def _candidates(clock: Clock, pool: str) -> Iterator[tuple[tuple[int, float, float], Process, dict[str, Scalar]]]:
    for process in clock.processes:
        readings = (
            shot for shot in reversed(process.snapshots) if any(shot.series(names.MEMORY_USAGE, {names.POOL: pool}))
        )
        if shot := next(readings, None):
            for point in shot.series(names.MEMORY_USAGE, {names.POOL: pool}):
                risk = shot.value(names.OOM_RISK, point.attributes) or 0.0
                limit = shot.value(names.MEMORY_LIMIT, point.attributes)
                device = {key: value for key, value in point.attributes.items() if key == names.HW_ID}
                yield (process.attempt, risk, point.value / limit if limit else 0.0), process, device


def _parts(clock: Clock, pool: str, device: Mapping[str, Scalar]) -> Iterator[Line]:
    if pool == "device":
        yield Line("reserved", peaks(clock.track(names.RESERVED, device)), "compile")
        yield Line("peak in tensors", peaks(clock.track(names.ALLOCATOR_PEAK, device)), "data")
        yield Line("in tensors", peaks(clock.track(names.ALLOCATED, device)), "optimizer")
    elif pool == "host":
        tree = clock.track(names.TREE_MEMORY) or clock.track(names.PROCESS_MEMORY)
        yield Line("this process and its children", peaks(tree), "optimizer", "area")


def _forecast(now: tuple[float, float], limit: float, eta: float, run_seconds: float) -> Track:
    time, used = now
    shown = min(eta, run_seconds)  # a distant end would squeeze the run itself into a corner
    return [now, (time + shown, used + (limit - used) * (shown / eta if eta > 0 else 1))]


def _note(process: Process, where: Mapping[str, Scalar], eta: float | None) -> str:
    sentences = []
    if (headroom := process.last.value(names.HEADROOM, where)) is not None:
        sentences.append(f"{format_bytes(headroom)} to spare at the recent peak.")
    if (risk := process.last.value(names.OOM_RISK, where)) is not None:
        sentences.append(f"OOM risk {risk:.2f} of 1.")
    if eta is not None and eta >= 1:
        sentences.append(f"At this rate it runs out in {format_seconds(eta)}.")
    return " ".join(sentences)
