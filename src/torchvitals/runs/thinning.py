"""Choose the lines that a long run keeps. They are judged by pattern, because parsing megabytes would hold the GIL."""

import re
from collections.abc import Iterable, Sequence

from torchvitals import names

EARLY_SNAPSHOTS = 24  # warm-up, which is sampled closely

_TIME = re.compile(rb'"timeUnixNano":\s*"?(\d+)')
_START = re.compile(rb'"startTimeUnixNano":\s*"?(\d+)')
_END = re.compile(rb'"endTimeUnixNano":\s*"?(\d+)')
FAILED = re.compile(rb'"code":\s*2\b')


def _marker(event: str) -> bytes:
    return f'"{event}"'.encode()


def spread(lines: Sequence[bytes], count: int) -> list[bytes]:
    """At most about `count` metric lines, even in time, with the first few and the last."""
    if len(lines) <= count:
        return list(lines)
    times = [int(match[1]) if (match := _TIME.search(line)) else 0 for line in lines]
    early = min(EARLY_SNAPSHOTS, count // 4)
    first = min((time for time in times if time), default=0)
    width = (max(times) - first) // max(1, count - early - 1) + 1
    firsts = {(time - first) // width: index for index, time in reversed(list(enumerate(times)))}
    return [lines[index] for index in sorted({*range(early), *firsts.values(), len(lines) - 1})]


def step_nanoseconds(line: bytes) -> int:
    """The duration of the step on a line of spans, or 0 if it holds none."""
    if b'"train_step"' not in line and b'"eval_step"' not in line:
        return 0
    return max(map(int, _END.findall(line)), default=0) - min(map(int, _START.findall(line)), default=0)


def thin_metrics(lines: list[bytes], budget_bytes: int) -> list[bytes]:
    """Counters are cumulative, so dropping lines loses resolution and no total."""
    return spread(lines, max(8, len(lines) * budget_bytes // sum(map(len, lines))))


def thin_traces(lines: list[bytes], budget_bytes: int) -> list[bytes]:
    """A quarter each for the first steps and for failures; the rest for the slowest and the latest."""
    indices = range(len(lines))
    failed = [index for index in reversed(indices) if FAILED.search(lines[index])]
    slowest = sorted(indices, key=lambda index: -step_nanoseconds(lines[index]))
    return _keep(lines, [indices[:16], failed, slowest, reversed(indices)], budget_bytes // 4)


def thin_logs(lines: list[bytes], budget_bytes: int) -> list[bytes]:
    """Every OOM and capture; then the first and the latest of the findings and checkpoints, and of the rest."""

    def holding(*events: str) -> list[int]:
        return [index for index, line in enumerate(lines) if any(_marker(event) in line for event in events)]

    findings, indices = holding(names.FINDING_EVENT, names.CHECKPOINT_EVENT), range(len(lines))
    groups = [findings, reversed(findings), indices, reversed(indices)]
    return _keep(lines, groups, budget_bytes // 4, always=holding(names.OOM_EVENT, names.CAPTURE_EVENT))


def _keep(
    lines: list[bytes], groups: Iterable[Iterable[int]], bytes_each: int, always: Iterable[int] = ()
) -> list[bytes]:
    kept = set(always)
    for group in groups:
        room = bytes_each
        for index in group:
            if index not in kept:
                if (room := room - len(lines[index])) < 0:
                    break
                kept.add(index)
    return [lines[index] for index in sorted(kept)]
