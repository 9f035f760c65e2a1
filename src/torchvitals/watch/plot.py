"""Charts of a watched tree, as PNG or SVG. They are drawn without pyplot, so no display is needed."""

import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchvitals import names
from torchvitals.records import Process, Scalar
from torchvitals.text import format_bytes, printable

Line = list[tuple[float, float]]  # seconds since the start, and a value

_MOST_PROCESSES = 6
_INK = "#1b2330"
_COLOURS = ("#3b82d6", "#e69f00", "#1a9e77", "#b565a7", "#7a68d4", "#a39324", "#d55e00", "#8791a0")


def save_plot(watched: Process, path: Path) -> None:
    # A "$" in a process's name is not mathematics, and a letter that the font lacks is not worth a warning.
    with (
        matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none", "font.size": 9}),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        has_gpus = any(names.GPU_MEMORY_USAGE in snapshot.points for snapshot in watched.snapshots)
        figure = Figure(figsize=(10, 10 if has_gpus else 5.6), layout="constrained")
        panels = figure.subplots(4 if has_gpus else 2, sharex=True, squeeze=False)[:, 0]
        _draw_host(watched, *panels[:2])
        if has_gpus:
            _draw_gpus(watched, *panels[2:])
        for axes in panels:
            axes.set_ylim(bottom=0)
            axes.grid(color="#e6e9ee")
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        panels[-1].set_xlim(0, max(watched.wall_seconds, 0.01))
        panels[-1].set_xlabel("seconds")
        figure.suptitle(printable(watched.resource["service.name"]), fontweight="bold")
        figure.savefig(path, dpi=120)


def _draw_host(watched: Process, memory: Axes, cpu: Axes) -> None:
    resident = _lines(watched, names.MEMBER_MEMORY, names.PID)
    busy = _lines(watched, names.MEMBER_CPU, names.PID)
    labels = {
        point.attributes[names.PID]: f"{point.attributes[names.PID]} {printable(point.attributes[names.EXECUTABLE])}"
        for snapshot in watched.snapshots
        for point in snapshot.series(names.MEMBER_MEMORY)
    }
    largest = sorted(resident, key=lambda pid: -max(value for _, value in resident[pid]))[: _MOST_PROCESSES // 2]
    busiest = sorted(busy, key=lambda pid: -busy[pid][-1][1])
    shown = list(dict.fromkeys(largest + busiest))[:_MOST_PROCESSES]

    peak = watched.last.value(names.TREE_MEMORY_PEAK) or 0
    scale = _label_bytes(memory, "Host memory", peak)
    _draw(memory, _line(watched, names.TREE_MEMORY), "tree, shared pages once", _INK, scale, width=2)
    _draw(cpu, _rate(_line(watched, names.TREE_CPU)), "tree", _INK, width=2)
    for pid, colour in zip(shown, _COLOURS, strict=False):
        _draw(memory, resident[pid], f"{labels[pid]} (RSS)", colour, scale)
        _draw(cpu, _rate(busy[pid]), labels[pid], colour)
    memory.axhline(peak / scale, color=_INK, linewidth=0.8, linestyle=":", label=f"peak {format_bytes(peak)}")
    limit = watched.resource.get(names.HOST_MEMORY_LIMIT) or watched.resource.get(names.HOST_MEMORY)
    if isinstance(limit, int):
        _draw_limit(memory, limit / scale, f"limit {format_bytes(limit)}")
    cpu.set_ylabel("CPU (cores)")
    if isinstance(cores := watched.resource.get(names.HOST_CPU_LIMIT), float):
        _draw_limit(cpu, cores, f"limit {cores:g} cores")


def _draw_gpus(watched: Process, memory: Axes, busy: Axes) -> None:
    devices = _lines(watched, names.GPU_MEMORY_USAGE, names.HW_ID)
    capacity = max(point.value for snapshot in watched.snapshots for point in snapshot.series(names.GPU_MEMORY_LIMIT))
    scale = _label_bytes(memory, "GPU memory", capacity)
    for axes, own_name, device_name, unit in (
        (memory, names.TREE_GPU_MEMORY, names.GPU_MEMORY_USAGE, scale),
        (busy, names.TREE_GPU_UTILIZATION, names.GPU_UTILIZATION, 0.01),
    ):
        own = _lines(watched, own_name, names.HW_ID) if names.TREE_GPU_MEMORY_PEAK in watched.last.points else {}
        whole = _lines(watched, device_name, names.HW_ID)
        for index, (uuid, colour) in enumerate(zip(devices, itertools.cycle(_COLOURS))):
            label = f"GPU {index}" if uuid in own else f"GPU {index}, whole device"
            _draw(axes, own.get(uuid) or whole.get(uuid, []), label, colour, unit, width=1.5)
    _draw_limit(memory, capacity / scale, f"capacity {format_bytes(capacity)}")
    busy.set_ylabel("GPU utilisation (%)")
    busy.set_ylim(top=105)


def _lines(watched: Process, name: str, attribute: str) -> Mapping[Scalar, Line]:
    lines: dict[Scalar, Line] = {}
    for snapshot in watched.snapshots:
        for point in snapshot.series(name):
            lines.setdefault(point.attributes.get(attribute, ""), []).append(
                (snapshot.time - watched.start, point.value)
            )
    return lines


def _line(watched: Process, name: str) -> Line:
    return _lines(watched, name, "").get("", [])


def _rate(counter: Line) -> Line:
    """Steps, each as wide as its interval. CPU time moves in ticks of 10 ms, so a very short interval is only noise."""
    steps = []
    for (start, before), (end, after) in itertools.pairwise(counter):
        if end - start >= 0.04:
            rate = max(after - before, 0) / (end - start)
            steps += [(start, rate), (end, rate)]
    return steps


def _draw(
    axes: Axes, line: Sequence[tuple[float, float]], label: str, colour: str, unit: float = 1, width: float = 1
) -> None:
    times, values = [time for time, _ in line], [value / unit for _, value in line]
    axes.plot(times, values, label=label, color=colour, linewidth=width, marker="." if len(line) == 1 else "")


def _label_bytes(axes: Axes, title: str, most_bytes: float) -> float:
    unit, scale = ("GiB", 2**30) if most_bytes >= 2**31 else ("MiB", 2**20)
    axes.set_ylabel(f"{title} ({unit})")
    return scale


def _draw_limit(axes: Axes, limit: float, label: str) -> None:
    """A limit far above the data would flatten it, so that one is only named."""
    near = limit <= 5 * axes.get_ylim()[1]
    heights = [limit if near else math.nan] * 2
    label = label if near else f"{label}, off the scale"
    axes.plot([0, 1], heights, transform=axes.get_yaxis_transform(), color="#c2302c", linestyle="--", label=label)
    if near:
        axes.set_ylim(top=max(axes.get_ylim()[1], limit * 1.05))
