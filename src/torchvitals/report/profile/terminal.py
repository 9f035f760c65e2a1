"""A profile in the terminal: a summary, or the views that were asked for."""

from collections.abc import Callable, Sequence
from typing import Any

from torchvitals.report.profile.layout import (
    ACTIVITY_LABELS,
    Column,
    number,
    paragraph,
    percent,
    plural,
    size,
    table,
    time,
)
from torchvitals.text import printable

Row = dict[str, Any]
_BAR_COLUMNS = 30
_FRAMES = 6
_CALLS: Column = ("calls", "calls", number)


def describe_steps(worker: Row) -> str:
    steps, length = worker["steps"], time(worker["mean_step"]["duration_us"])
    if not steps[0]["name"].isdigit():
        return f"no ProfilerStep ranges, so the whole trace counts as one step of {length}"
    if steps[-1]["partial"]:
        return f"{plural(len(steps) - 1, 'step')}, mean {length}, and a partial one"
    return f"{plural(len(steps), 'step')}, mean {length}"


def _overview(worker: Row, top: int) -> list[str]:
    step = worker["mean_step"]
    lines = ["", "Mean step"]
    for activity, spent in step["breakdown_us"].items():
        if spent:
            share = spent / step["duration_us"]
            bar = "#" * round(share * _BAR_COLUMNS)
            lines.append(f"  {ACTIVITY_LABELS[activity]:<14}{time(spent):>10}{percent(share):>8}  {bar}".rstrip())
    columns: list[Column] = [
        ("utilisation", "utilization", percent),
        ("SM efficiency", "sm_efficiency", percent),
        ("occupancy", "occupancy", percent),
        ("Tensor Cores", "tensor_core_share", percent),
    ]
    lines += table("GPU", [gpu | {"name": f"{gpu['id']} {gpu['name'] or ''}"} for gpu in worker["gpus"]], columns)
    if worker["advice"]:
        lines += ["", "Advice"]
    for advice in worker["advice"]:
        lines += paragraph(f"{advice['summary']} {advice['advice']}", "  - ")
    return lines


def _operator_table(title: str, rows: list[Row], worker: Row, top: int) -> list[str]:
    columns: list[Column] = [_CALLS, ("self host", "self_host_us", time), ("host", "host_us", time)]
    if worker["has_device_activity"]:
        columns += [("self device", "self_device_us", time), ("device", "device_us", time)]
    return table(title, rows, columns, top)


def _operators(worker: Row, top: int) -> list[str]:
    return _operator_table("Operators", worker["operators"], worker, top)


def _annotations(worker: Row, top: int) -> list[str]:
    return _operator_table("Annotations", sorted(worker["annotations"], key=lambda row: -row["host_us"]), worker, top)


def _functions(worker: Row, top: int) -> list[str]:
    columns: list[Column] = [_CALLS, ("own Python", "self_host_us", time), ("host", "host_us", time)]
    return table("Python functions", worker["functions"], columns, top)


def _shapes(worker: Row, top: int) -> list[str]:
    rows = [row | {"below": [row["input_shapes"] or "no inputs"]} for row in worker["operators_by_shape"]]
    return _operator_table("Operators by input shape", rows, worker, top)


def _stacks(worker: Row, top: int) -> list[str]:
    rows = [row | {"below": row["stack"][:_FRAMES]} for row in worker["operators_by_stack"]]
    return _operator_table("Operators by stack", rows, worker, top)


_KERNEL_COLUMNS: list[Column] = [
    _CALLS,
    ("total", "total_us", time),
    ("mean", "mean_us", time),
    ("occupancy", "occupancy", percent),
]


def _kernels(worker: Row, top: int) -> list[str]:
    return table("Kernels", worker["kernels"], _KERNEL_COLUMNS, top)


def _launches(worker: Row, top: int) -> list[str]:
    def launch(row: Row) -> str:
        shape = f", grid {row['grid']}, block {row['block']}" if row["grid"] else ""
        return f"{row['operator'] or 'no operator'}{shape}"

    rows = [row | {"below": [launch(row)]} for row in worker["kernels_by_launch"]]
    return table("Kernels by operator and launch", rows, _KERNEL_COLUMNS, top)


def _peaks(worker: Row, top: int) -> list[str]:
    columns: list[Column] = [
        ("peak allocated", "peak_allocated_bytes", size),
        ("peak reserved", "peak_reserved_bytes", size),
        ("growth to the peak", "peak_growth_bytes", size),
    ]
    return table("Memory", [memory | {"name": memory["device"]} for memory in worker["memory"]], columns)


def _memory(worker: Row, top: int) -> list[str]:
    lines = _peaks(worker, top)
    totals: list[Column] = [
        _CALLS,
        ("allocated", "allocated_bytes", size),
        ("self allocated", "self_allocated_bytes", size),
        ("net", "net_bytes", size),
    ]
    for memory in worker["memory"]:
        alive = [
            row | {"name": " in ".join(filter(None, (row["operator"] or "outside operators", row["module"])))}
            for row in memory["alive_at_peak"]
        ]
        if older := memory["older_than_trace_bytes"]:
            alive.insert(0, {"name": "allocated before the trace began", "allocations": None, "bytes": older})
        columns: list[Column] = [("allocations", "allocations", number), ("size", "bytes", size)]
        lines += table(f"Alive at the peak on {memory['device']}", alive, columns, top)
        lines += table(f"Memory on {memory['device']} by operator", memory["operators"], totals, top)
    return lines


def _modules(worker: Row, top: int) -> list[str]:
    columns: list[Column] = [_CALLS, ("host", "host_us", time), ("backward host", "backward_host_us", time)]
    if worker["has_device_activity"]:
        columns += [("device", "device_us", time), ("backward device", "backward_device_us", time)]
    # A parent takes at least as long as its child, so the slowest modules form a tree of their own.
    slowest = {row["path"] for row in sorted(worker["modules"], key=lambda row: -row["host_us"])[:top]}
    rows = sorted(worker["modules"], key=lambda row: row["path"] not in slowest)
    return table("Modules", [row | {"name": "  " * row["depth"] + row["name"]} for row in rows], columns, top)


def _distributed(worker: Row, top: int) -> list[str]:
    if not (distributed := worker["distributed"]):
        return []
    split: list[Column] = [("transfer", "transfer_us", time), ("waiting", "waiting_us", time)]
    parts: list[Column] = [(name, f"{name}_us", time) for name in ("computation", "overlap", "communication", "other")]
    totals: list[Column] = [_CALLS, ("size", "bytes", size), ("total", "total_us", time)]
    return table("Step", distributed["steps"], parts + split, top) + table(
        "Collectives", distributed["collectives"], totals + split, top
    )


# Each view, and what a trace needs to have it.
VIEWS: dict[str, tuple[Callable[[Row, int], list[str]], str]] = {
    "overview": (_overview, ""),
    "operators": (_operators, "ProfilerActivity.CPU"),
    "shapes": (_shapes, "record_shapes=True"),
    "stacks": (_stacks, "with_stack=True"),
    "functions": (_functions, "with_stack=True"),
    "annotations": (_annotations, "record_function ranges"),
    "kernels": (_kernels, "ProfilerActivity.CUDA"),
    "launches": (_launches, "ProfilerActivity.CUDA"),
    "memory": (_memory, "profile_memory=True"),
    "modules": (_modules, "with_stack=True"),
    "distributed": (_distributed, "a job that runs collectives"),
}


def _workers(workers: Sequence[Row]) -> list[str]:
    rows = []
    for worker in workers:
        step, steps = worker["mean_step"], (worker["distributed"] or {"steps": []})["steps"]
        waits = [row["waiting_us"] for row in steps if row["waiting_us"] is not None]
        waiting = sum(waits) / len(waits) if waits else None
        rows.append({"name": worker["name"], "step": step["duration_us"], "waiting": waiting, **step["breakdown_us"]})
    keys = ("step", "kernel", "communication", "waiting", "dataloader")
    return table("Workers, per step", rows, [(key, key, time) for key in keys if any(row[key] for row in rows)])


def render(workers: Sequence[Row], views: Sequence[str], top: int) -> str:
    """With no `views`: a line for each worker, and a summary of the first."""
    lines = _workers(workers) if len(workers) > 1 and not views else []
    for worker in workers if views else workers[:1]:
        lines += ["", f"{printable(worker['name'])}: {describe_steps(worker)}"]
        for view in views:
            show, needs = VIEWS[view]
            lines += show(worker, top) or ["", f"No {view} in this trace: that needs {needs}."]
        if not views:
            for show in (_overview, _operators, _functions, _kernels, _peaks, _modules, _distributed):
                lines += show(worker, top)
    if not views:
        lines += ["", "--view shows one view for every worker, and --html adds the timeline and the memory curve."]
    return "\n".join(lines[1:])
