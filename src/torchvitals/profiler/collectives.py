"""Collectives: how much of them computation hides, and how much of them is waiting for another rank."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchvitals.profiler.calls import CallTree
from torchvitals.profiler.intervals import Cover, lookup
from torchvitals.profiler.steps import Steps
from torchvitals.profiler.trace import Row

_KERNEL_VERB = re.compile(r"Kernel_([A-Za-z]+)")


@dataclass(slots=True)
class Collective:
    name: str
    group: str
    step: int
    start_ns: int
    end_ns: int
    size_bytes: int | None
    transfer_ns: int | None = None  # known once it has been matched with the other ranks'


def find_collectives(tree: CallTree, steps: Steps) -> list[Collective]:
    """NCCL's kernels, and the host ranges of the backends that work there, in the order of their launch."""
    trace, operators, device_ops = tree.trace, tree.trace.operators, tree.trace.device_ops
    kernels = np.flatnonzero(tree.is_collective_kernel)
    # The range that names a kernel's collective is the one that was open when it was launched.
    ranges = tree.forest.inherited(np.where(tree.is_collective, np.arange(len(operators)), -1))
    calls = tree.call_of_device_op[kernels]
    thread, launched = lookup(trace.calls.thread, calls), tree.launch_times()[kernels]
    labels = lookup(ranges, tree.forest.enclosing(thread, launched, launched))
    found = []
    for name, label, message, shape, time, step, start, end in zip(
        device_ops.name[kernels].tolist(),
        lookup(operators.name, labels).tolist(),
        device_ops.message[kernels].tolist(),
        lookup(operators.shape, labels).tolist(),
        launched.tolist(),
        steps.launched_in(launched).tolist(),
        device_ops.start[kernels].tolist(),
        device_ops.end[kernels].tolist(),
        strict=True,
    ):
        collective, group, size = trace.messages[message]
        if size is None and shape >= 0:
            size = trace.shapes[shape].first_bytes
        title = trace.names[label] if label >= 0 else _title(trace.names[name], collective)
        found.append((time, Collective(title, group, step, start, end, size)))
    hosted = operators.take(tree.is_collective & ~trace.named(operators, "^nccl:"))
    columns = (hosted.name, hosted.shape, steps.launched_in(hosted.start), hosted.start, hosted.end)
    for name, shape, step, start, end in zip(*(column.tolist() for column in columns), strict=True):
        found.append((start, Collective(trace.names[name], "", step, start, end, trace.shapes[shape].first_bytes)))
    return [collective for _, collective in sorted(found, key=lambda pair: pair[0])]


def _title(kernel: str, collective: str) -> str:
    if not re.match(r"(?:void )?\w*ccl", kernel):
        return re.split(r"[<(]", kernel.removeprefix("void ").replace("(anonymous namespace)::", ""))[0]
    match = _KERNEL_VERB.search(kernel)
    return f"nccl:{collective or (match[1] if match else 'kernel')}"


def overlap_rows(steps: Steps, computation: Cover, communication: Cover) -> list[Row]:
    computing, talking, either = (
        cover.within(steps.start, steps.end) for cover in (computation, communication, computation | communication)
    )
    parts = {
        "computation_us": either - talking,
        "overlap_us": computing + talking - either,
        "communication_us": either - computing,
        "other_us": steps.end - steps.start - either,
    }
    return [
        {"name": name} | {key: int(values[step]) / 1000 for key, values in parts.items()}
        for step, name in enumerate(steps.names)
    ]


def match_ranks(ranks: Sequence[tuple[list[str], list[Collective]]]) -> None:
    """Set `transfer_ns`, given each rank's step names and collectives.

    The rank that joins a collective last does not wait, so the shortest duration is the transfer. A series whose length
    differs between ranks cannot be lined up, and stays unknown.
    """
    series: defaultdict[tuple[str, str, str], defaultdict[int, list[Collective]]]
    series = defaultdict(lambda: defaultdict(list))
    for rank, (step_names, collectives) in enumerate(ranks):
        for collective in collectives:
            if collective.step >= 0:
                series[step_names[collective.step], collective.name, collective.group][rank].append(collective)
    for (_, name, _), by_rank in series.items():
        # A send pairs with a receive on one other rank, which the trace does not name.
        if len(by_rank) > 1 and len(set(map(len, by_rank.values()))) == 1 and not re.search(":(?:send|recv)", name):
            for same in zip(*by_rank.values(), strict=True):
                shortest = min(collective.end_ns - collective.start_ns for collective in same)
                for collective in same:
                    collective.transfer_ns = shortest


def _split(collectives: list[Collective]) -> Row:
    matched = [(c.end_ns - c.start_ns, c.transfer_ns) for c in collectives if c.transfer_ns is not None]
    if not matched:
        return {"transfer_us": None, "waiting_us": None}
    transfer = sum(shortest for _, shortest in matched)
    return {"transfer_us": transfer / 1000, "waiting_us": (sum(own for own, _ in matched) - transfer) / 1000}


def distributed_summary(overlaps: list[Row], collectives: list[Collective]) -> Row:
    by_step, by_name = defaultdict(list), defaultdict(list)
    for collective in collectives:
        by_step[collective.step].append(collective)
        by_name[collective.name].append(collective)
    table = []
    for name, same in by_name.items():
        sizes = [collective.size_bytes for collective in same if collective.size_bytes is not None]
        total_us = sum(collective.end_ns - collective.start_ns for collective in same) / 1000
        table.append(
            {
                "name": name,
                "calls": len(same),
                "bytes": sum(sizes) if len(sizes) == len(same) else None,
                "total_us": total_us,
                "mean_us": round(total_us / len(same), 3),
                **_split(same),
            }
        )
    hidden = sum(row["overlap_us"] for row in overlaps)
    talking = hidden + sum(row["communication_us"] for row in overlaps)
    return {
        "overlap_share": round(hidden / talking, 6) if talking else None,
        "steps": [row | _split(by_step[step]) for step, row in enumerate(overlaps)],
        "collectives": sorted(table, key=lambda row: -row["total_us"]),
    }
