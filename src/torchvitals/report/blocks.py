"""A run's steps in blocks, as the measurements that two runs are compared on.

Neighbouring steps share their noise, so an interval over single steps would be far too narrow. A block's mean is much
nearer to an independent measurement, and it holds what happens only now and then, such as a checkpoint.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from torchvitals import names
from torchvitals.records import Process, Snapshot

MOST_BLOCKS = 12
_WARM_UP_SHARE = 0.1
_WARM_UP_STEPS = 2
_EDGE_STEPS = 1.5


class Block(NamedTuple):
    """Times are per step, and means over ranks."""

    steps: float
    step_seconds: float
    phases: dict[str, float]  # what happens between the steps, such as evaluation, is shared out among them
    device_phases: dict[str, float]


def blocks(ranks: Sequence[Process], mode: str) -> list[Block]:
    """Empty if no rank has any steps after its warm-up."""
    edges = [found for process in ranks if len(found := steady_snapshots(process, mode)) > 1]
    count = min((len(found) - 1 for found in edges), default=0)
    by_rank = [[_block(*pair, mode) for pair in pairwise(_cut(found, mode, count))] for found in edges]
    return [mean_block(column) for column in zip(*by_rank, strict=False)]


def steady_snapshots(process: Process, mode: str) -> list[Snapshot]:
    """One for each step count after the warm-up."""
    total = _steps(process.last, mode)
    by_steps = {_steps(shot, mode): shot for shot in reversed(process.snapshots)}
    # The last step has no successor to close it, so it holds whatever the script does afterwards.
    return [by_steps[steps] for steps in sorted(by_steps) if warm_up_steps(total) <= steps < total]


def warm_up_steps(total: float) -> float:
    return max(_WARM_UP_STEPS, _WARM_UP_SHARE * total)


def _steps(shot: Snapshot, mode: str) -> int:
    durations = shot.step_durations.get(mode)
    return durations.total if durations else 0


def _cut(snapshots: Sequence[Snapshot], mode: str, count: int) -> list[Snapshot]:
    """Join the two smallest neighbours until few enough blocks remain. Cutting between snapshots would invent data."""
    edges, steps = list(snapshots), [_steps(shot, mode) for shot in snapshots]
    while len(edges) - 1 > min(count, MOST_BLOCKS):
        index = min(range(1, len(edges) - 1), key=lambda i: steps[i + 1] - steps[i - 1])
        del edges[index], steps[index]
    return edges


def _block(first: Snapshot, last: Snapshot, mode: str) -> Block:
    steps = _steps(last, mode) - _steps(first, mode)
    step_seconds = (last.step_durations[mode].seconds - first.step_durations[mode].seconds) / steps

    def gains(metric: str) -> dict[str, float]:
        before, after = first.by(metric, names.PHASE), last.by(metric, names.PHASE)
        return {phase: seconds - before.get(phase, 0.0) for phase, seconds in after.items() if before}

    host, device = gains(names.PHASE_TIME), gains(names.PHASE_DEVICE_TIME)
    # Phases count the step under way at each edge and durations do not, which would blur a block of a few steps.
    covered = sum(host.values()) / step_seconds if step_seconds > 0 else 0.0
    divisor = covered if covered > 0 and abs(covered - steps) <= _EDGE_STEPS else steps
    return Block(
        steps,
        step_seconds,
        {phase: seconds / divisor for phase, seconds in host.items()},
        {phase: seconds / steps for phase, seconds in device.items()},
    )


def mean_block(ranks: Sequence[Block]) -> Block:
    def by_phase(tables: Sequence[dict[str, float]]) -> dict[str, float]:
        seen = [phase for phase in names.PHASES if any(phase in table for table in tables)]
        return {phase: fmean(table.get(phase, 0.0) for table in tables if table) for phase in seen}

    return Block(
        fmean(block.steps for block in ranks),
        fmean(block.step_seconds for block in ranks),
        by_phase([block.phases for block in ranks]),
        by_phase([block.device_phases for block in ranks]),
    )
