"""How hard the CPUs and GPUs worked, against their capacity."""

from collections.abc import Callable, Mapping

from torchvitals import names
from torchvitals.records import Point, Process, Scalar
from torchvitals.report.charts import MAX_LINES, PALETTE, Chart, Clock, Line, Track, lines, rate

_Label = Callable[[Process, Point], str]


def cpu_charts(clock: Clock) -> list[Chart]:
    def label(process: Process, _: Point) -> str:
        return f"rank {process.rank}" if clock.several_ranks else "this process and its children"

    counters = clock.tracks(names.TREE_CPU, label) or clock.tracks(names.PROCESS_CPU, label)
    drawn = lines({name: rate(counter) for name, counter in counters.items()}, "ranks")
    cores = clock.processes[0].resource.get(names.HOST_CPU_LIMIT)
    if drawn and isinstance(cores, int | float):
        drawn.append(_limit(clock, "capacity", cores))
    return [Chart("CPU", "cores", drawn, stepped=True)] if drawn else []


def gpu_charts(clock: Clock) -> list[Chart]:
    label = _gpu_labels(clock)

    def chart(
        title: str, unit: str, metric: str, limit: str | None = None, where: Mapping[str, Scalar] = {}, scale: float = 1
    ) -> Chart:
        tracks = clock.tracks(metric, label, where)
        drawn = lines({name: [(t, value * scale) for t, value in track] for name, track in tracks.items()}, "GPUs")
        limits = [value for process in clock.processes for _, value, _ in process.last.series(limit or "", where)]
        if drawn and limits:
            drawn.append(_limit(clock, "limit", max(limits) * scale))
        return Chart(title, unit, drawn, top=1.0 if unit == "share" else None)

    def traffic(title: str, metric: str) -> Chart:
        rates = {name: rate(counter) for name, counter in clock.tracks(metric, label).items()}
        used = any(value for track in rates.values() for _, value in track)
        return Chart(title, "bytes/s", lines(rates, "GPUs") if used else [], "Both directions together.", stepped=True)

    sm = {names.CLOCK_DOMAIN: "sm"}
    charts = [
        chart("Utilisation by the watched processes", "share", names.TREE_GPU_UTILIZATION),
        chart("Memory of the watched processes", "bytes", names.TREE_GPU_MEMORY, names.GPU_MEMORY_LIMIT),
        chart("Utilisation, whole device", "share", names.GPU_UTILIZATION),
        chart("Memory, whole device", "bytes", names.GPU_MEMORY_USAGE, names.GPU_MEMORY_LIMIT),
        chart("Power", "W", names.POWER, names.GPU_POWER_LIMIT),
        chart("Temperature", "°C", names.TEMPERATURE),
        chart("SM clock", "MHz", names.GPU_CLOCK, names.GPU_CLOCK_LIMIT, sm, 1e-6),
        traffic("PCIe traffic", names.GPU_IO),
        traffic("NVLink traffic", names.GPU_NVLINK_IO),
    ]
    return [chart for chart in charts if chart.lines]


def process_charts(clock: Clock) -> list[Chart]:
    """The largest processes of a watched tree."""

    def label(_: Process, point: Point) -> str:
        return f"{point.attributes.get(names.EXECUTABLE, '')} {point.attributes.get(names.PID)}"

    def largest(metric: str) -> dict[str, Track]:
        tracks = clock.tracks(metric, label)
        return dict(sorted(tracks.items(), key=lambda item: -max(value for _, value in item[1]))[:MAX_LINES])

    cores = {name: rate(counter) for name, counter in largest(names.MEMBER_CPU).items()}
    resident = "Resident memory: each process counts the pages that it shares."
    charts = [
        Chart("CPU by process", "cores", lines(cores, "processes"), stepped=True),
        Chart("Memory by process", "bytes", lines(largest(names.MEMBER_MEMORY), "processes"), resident),
        Chart("GPU memory by process", "bytes", lines(largest(names.MEMBER_GPU_MEMORY), "processes")),
        Chart("GPU utilisation by process", "share", lines(largest(names.MEMBER_GPU_UTILIZATION), "processes")),
    ]
    colors: dict[str, str] = {}  # a process keeps its colour from chart to chart, unless another has it there
    for chart in charts:
        free = list(PALETTE)
        for line in sorted(chart.lines, key=lambda line: line.label not in colors):
            known = colors.get(line.label)
            line.color = known if known in free else min(free, key=lambda color: color in colors.values())
            colors.setdefault(line.label, line.color)
            free.remove(line.color)
    return [chart for chart in charts if chart.lines]


def _limit(clock: Clock, label: str, value: float) -> Line:
    return Line(label, [(0.0, value), (clock.end, value)], "critical", "limit")


def _gpu_labels(clock: Clock) -> _Label:
    """The start of a GPU's UUID finds it in `nvidia-smi -L`; an index would depend on CUDA_VISIBLE_DEVICES."""
    known: dict[Scalar, str] = {}

    def label(process: Process, point: Point) -> str:
        uuid = point.attributes.get(names.HW_ID, "GPU")
        if uuid not in known:
            short = f"{clock.rank_prefix(process)}{str(uuid)[:12]}"
            known[uuid] = f"{clock.rank_prefix(process)}{uuid}" if short in known.values() else short
        return known[uuid]

    return label
