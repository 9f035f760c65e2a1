"""What detail steps add to a finding: the module behind a slow phase, and memory that could be had back."""

from collections.abc import Iterable, Sequence

from torchvitals import names
from torchvitals.findings.window import on_device
from torchvitals.modules.costs import ModuleCost, memory_advice, module_costs
from torchvitals.records import Event, Finding, Process
from torchvitals.text import format_bytes, format_seconds, module_name

# Activations matter when they cap the batch size, that is, when a few times as many would not fit.
ACTIVATION_SHARE = 0.25


def slower_module(usual: Iterable[Event], slow: Iterable[Event], phase: str, seconds: float) -> tuple[str, str] | None:
    """The path of the module that holds at least half of `seconds` more a step in `phase`, and a line of evidence."""
    if phase not in ("forward", "backward"):
        return None
    before = {cost.path: _seconds(cost, phase) for cost in module_costs(usual)}
    costs = {cost.path: cost for cost in module_costs(slow) if cost.path in before}
    after = {path: _seconds(cost, phase) for path, cost in costs.items()}
    path = max(after, key=lambda path: after[path] - before[path], default="")
    if not path or after[path] - before[path] < seconds / 2:
        return None
    name = module_name(path, costs[path].class_name)
    return path, f"{name} takes {format_seconds(after[path])} in {phase}, against {format_seconds(before[path])}"


def _seconds(cost: ModuleCost, phase: str) -> float:
    if phase == "forward":
        return cost.forward_device_seconds or cost.forward_self_seconds
    return cost.backward_device_seconds or cost.backward_self_seconds


def memory(processes: Sequence[Process]) -> Finding | None:
    """Advice for a job that is not in danger, but whose activations take much of its memory."""
    process = next((p for p in reversed(processes) if any(e.name == names.DETAIL_EVENT for e in p.events)), None)
    if process is None:
        return None
    pool = "device" if on_device(process.last) else "host"
    limit = max((point.value for point in process.last.series(names.MEMORY_LIMIT, {names.POOL: pool})), default=0)
    advice = memory_advice(module_costs(process.events)) if limit else None
    if advice is None or advice.activation_bytes < ACTIVATION_SHARE * limit:
        return None
    size = format_bytes(advice.activation_bytes)
    return Finding(
        "oom_risk",
        "info",
        f"Activations take {advice.activation_bytes / limit:.0%} of {pool} memory ({size}), which caps the batch size.",
        advice.text,
        (f"a step saves {size} for backward; the limit is {format_bytes(limit)}",),
        module=advice.modules[0] if advice.modules else None,
        cause="activations",
    )
