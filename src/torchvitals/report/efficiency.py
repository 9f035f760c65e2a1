"""How much of its devices' arithmetic a run used, where the rest went, and what it would gain from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from torchvitals import names
from torchvitals.efficiency.peaks import peak_flops
from torchvitals.efficiency.setup import Setup
from torchvitals.records import Process

USEFUL = "useful work"
WORTH_ADVICE = 0.1  # of the time in train steps
HEAVY_PADDING = 0.3


@dataclass
class Efficiency:
    """Of all ranks together, in the steady state of the latest stretch. None means not measured."""

    flops_per_step: float | None = None
    flops_per_second: float | None = None
    peak_flops: float | None = None
    mfu: float | None = None
    shares: dict[str, float] = field(default_factory=dict)  # of the peak over the whole run; they add up to 1
    advice: list[str] = field(default_factory=list)


def efficiency(ranks: Sequence[Process], step_seconds: float | None) -> Efficiency:
    def of_all(metric: str) -> float | None:
        values = [process.last.value(metric) for process in ranks if process.last.steps()]
        return None if None in values else sum(filter(None, values)) or None

    flops, peak = of_all(names.STEP_FLOPS), of_all(names.PEAK_FLOPS)
    if not flops or not step_seconds:
        return Efficiency(flops)
    return Efficiency(flops, flops / step_seconds, peak, peak and flops / step_seconds / peak)


def shares(at_peak: float, goodput: float, phases: Mapping[str, float], padding: float | None) -> dict[str, float]:
    """`at_peak` is the share of the run that its useful steps would have taken at the peak."""
    optimizer = goodput * _share(phases, ("optimizer",), ("forward", "backward", "optimizer", "replay"))
    if at_peak > goodput - optimizer:  # the peak that was given is too low
        return {}
    found = {
        "outside the train steps' compute": 1 - goodput,
        "optimizer": optimizer,
        "model below the peak": goodput - optimizer - at_peak,
        "padding": at_peak * (padding or 0.0),
    }
    return {name: share for name, share in found.items() if share > 0} | {USEFUL: at_peak * (1 - (padding or 0.0))}


def advice(mfu: float | None, setup: Setup, phases: Mapping[str, float], padding: float | None) -> Iterator[str]:
    """Only what would save a tenth of a step or more."""
    in_steps = [phase for phase in phases if phase not in ("startup", "compile", "checkpoint")]
    device = str(setup.device)
    half = "bfloat16" if peak_flops(device, "bfloat16") else "float16"
    if setup.precision == "float32" and peak_flops(device, half) and (mfu or 0.0) >= 2 * WORTH_ADVICE:
        tf32 = ', or call torch.set_float32_matmul_precision("high")' * bool(peak_flops(device, "tf32"))
        yield (
            f"Matrix products in float32 take at least {min(mfu or 0.0, 1):.0%} of a step, and leave the tensor cores "
            f'idle. Use torch.autocast("cuda", torch.{half}){" with a GradScaler" * (half == "float16")}{tf32}.'
        )
    # Where launches set the pace, smaller tensors are no quicker.
    busy = _share(phases, ("forward", "backward"), in_steps) if device == "cpu" else mfu or 0.0
    if padding and padding >= HEAVY_PADDING and padding * busy >= WORTH_ADVICE:
        yield f"{padding:.0%} of the tokens are padding. Pad each batch to its own longest, group by length, or pack."
    optimizer = _share(phases, ("optimizer",), in_steps)
    if setup.fused is False and not setup.compiled and device != "cpu" and optimizer >= 2 * WORTH_ADVICE:
        yield f"The optimizer takes {optimizer:.0%} of a step. Pass fused=True to {setup.optimizer}."


def _share(phases: Mapping[str, float], part: Sequence[str], whole: Sequence[str]) -> float:
    seconds = [sum(phases.get(phase, 0.0) for phase in group) for group in (part, whole)]
    return seconds[0] / seconds[1] if seconds[1] > 0 else 0.0


def gpu_totals(processes: Sequence[Process]) -> tuple[float | None, float | None]:
    """Hours and joules. Ranks that share a GPU report the same one."""
    seconds: dict[tuple[int, object], list[float]] = {}
    joules: dict[tuple[int, object], float] = {}
    for process in processes:
        for metric in (names.RESERVED, names.TREE_GPU_MEMORY):
            for device in process.last.by(metric, names.HW_ID):
                seconds.setdefault((process.attempt, device), []).append(process.wall_seconds)
        for device, energy in process.last.by(names.ENERGY, names.HW_ID).items():
            joules[process.attempt, device] = max(energy, joules.get((process.attempt, device), 0.0))
    energies = [joules.get(key) for key in seconds]
    hours = sum(map(fmean, seconds.values())) / 3600
    return hours or None, None if None in energies else sum(filter(None, energies)) or None
