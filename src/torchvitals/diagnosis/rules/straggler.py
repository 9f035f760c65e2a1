"""`straggler`: the ranks wait for one of them.

Ranks that synchronise all have the same step time. The straggler is the one that waits least.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from torchvitals import names
from torchvitals.diagnosis.window import BLOCKS, MIN_STEPS, Bar, Window
from torchvitals.records import Finding, Snapshot
from torchvitals.text import format_seconds

# A rank that alone saves or compiles holds the others up too, but those have rules of their own.
WORK = ("data", "forward", "backward", "optimizer", "gc", "other")
SHARE = Bar(0.15, 0.08)
MIN_LOST_SECONDS = 0.3

Phases = Mapping[str, float]

_ADVICE = {
    "data": "Check that rank's share of the data, its storage, and the cores left for its loader workers.",
    "gc": "Call gc.freeze() after set-up, or gc.disable() and then gc.collect() at the same step on every rank.",
    "other": "Look for work that only that rank does in the loop, such as logging, evaluation or uploads.",
}
_COMPUTE_ADVICE = "Check whether that rank gets larger batches, and its device for throttling or another process."
_MOVING_ADVICE = "No one machine is at fault. Even out the work in each step, for instance by batching by length."


class Lag(NamedTuple):
    """One rank behind the others over some steps. Seconds are per step."""

    rank: int
    phase: str
    seconds: float
    own: float  # in that phase
    usual: float  # the other ranks' median in that phase
    waited: float
    others_waited: float
    distinct: bool  # one phase accounts for it


def check(windows: Sequence[Window]) -> Finding | None:
    """`windows` are the ranks of one attempt."""
    if len(windows) < 2:
        return None
    first, last = max(w.first.steps() for w in windows), min(w.last.steps() for w in windows)
    steps = last - first
    if steps < MIN_STEPS:
        return None
    # With NCCL the host does not block in a collective, so only the device's clock shows who waits.
    metric = names.PHASE_DEVICE_TIME if all(w.device_phases for w in windows) else names.PHASE_TIME
    count = min(BLOCKS, *(len(w.blocks) for w in windows))
    marks = [first + steps * block / count for block in range(count + 1)]
    ranks = {w.process.rank: _per_step(w.snapshots, metric, marks) for w in windows}
    blocks = [{rank: phases[block] for rank, phases in ranks.items()} for block in range(count)]
    return _judge(blocks, steps, median(w.seconds for w in windows), windows)


def _judge(
    parts: Sequence[Mapping[int, Phases]], steps: int, seconds: float, windows: Sequence[Window]
) -> Finding | None:
    """`parts` are equal stretches of the run, each with every rank's seconds a step by phase."""
    bar = SHARE.at(seconds)
    lengths = [median(sum(phases.values()) for phases in part.values()) for part in parts]
    lags = [lag for part, length in zip(parts, lengths, strict=True) if (lag := _lag(part, bar * length))]
    if bar == SHARE.short:  # over a short run, ranks that share cores fall behind in all phases by turns
        lags = [lag for lag in lags if lag.distinct or lag.seconds >= 3 * bar * fmean(lengths)]
    each = sum(lag.seconds for lag in lags) / len(parts)
    if len(lags) < max(3, 0.4 * len(parts)) or each < bar * fmean(lengths) or each * steps < MIN_LOST_SECONDS:
        return None

    blame = Counter(lag.rank for lag in lags)
    rank, times = blame.most_common(1)[0]
    persists = times >= 0.75 * len(lags)
    if persists:
        lags = [lag for lag in lags if lag.rank == rank]
    phase, agreed = Counter(lag.phase for lag in lags).most_common(1)[0]
    if not persists and agreed < 0.75 * len(lags) and bar == SHARE.short:
        return None
    lags = [lag for lag in lags if lag.phase == phase]
    own, usual = format_seconds(fmean(lag.own for lag in lags)), format_seconds(fmean(lag.usual for lag in lags))
    waited, others = fmean(lag.waited for lag in lags), fmean(lag.others_waited for lag in lags)
    evidence = [
        f"{phase} takes it {own} a step, against {usual} on the other ranks",
        f"it waits {format_seconds(waited)} a step for the others, which wait {format_seconds(others)}",
    ]
    cost = f"the other ranks wait {format_seconds(each)} a step ({each / fmean(lengths):.0%} of the time)"
    if persists:
        host = next(w.process.resource.get("host.name") for w in windows if w.process.rank == rank)
        where = f" (on {host})" if host else ""
        evidence.append(f"it persists: rank {rank}{where} was behind in {times} of {len(parts)} parts of the run")
        summary = f"Rank {rank} is persistently slow in {phase}: {cost} for it."
        advice = _ADVICE.get(phase, _COMPUTE_ADVICE)
    else:
        turns = ", ".join(f"rank {rank} in {times}" for rank, times in blame.most_common(4))
        evidence.append(f"it moves: of {len(parts)} parts of the run, the last was {turns}")
        summary = f"The straggler moves from rank to rank, slow in {phase}: {cost} for it."
        advice = _ADVICE["gc"] if phase == "gc" else _MOVING_ADVICE
    return Finding(
        "straggler",
        "warning",
        summary,
        advice,
        tuple(evidence),
        each * steps,
        rank if persists else None,
        cause=phase,
    )


def _lag(ranks: Mapping[int, Phases], least: float) -> Lag | None:
    """The rank that the others waited for, if they waited `least` seconds a step or more."""
    # Where no wait was seen in a collective, it hides at the end of backward or in the loop's next synchronisation.
    seen = any(phases.get("communication", 0.0) >= least for phases in ranks.values())
    waiting = ("communication",) if seen else ("communication", "backward", "other")
    work = [phase for phase in WORK if phase not in waiting]
    waits = {rank: sum(phases.get(phase, 0.0) for phase in waiting) for rank, phases in ranks.items()}
    rank = min(waits, key=waits.__getitem__)
    own = {phase: ranks[rank].get(phase, 0.0) for phase in work}
    others = [other for other in ranks if other != rank]
    usual = {phase: median(ranks[other].get(phase, 0.0) for other in others) for phase in work}
    others_waited = median(waits[other] for other in others)
    seconds = min(others_waited - waits[rank], sum(own.values()) - sum(usual.values()))
    if seconds <= 0 or seconds < least:
        return None
    phase = max(work, key=lambda phase: own[phase] - usual[phase])
    distinct = own[phase] - usual[phase] >= 0.75 * seconds and own[phase] >= 1.5 * usual[phase]
    return Lag(rank, phase, seconds, own[phase], usual[phase], waits[rank], others_waited, distinct)


def _per_step(snapshots: Sequence[Snapshot], metric: str, marks: Sequence[float]) -> list[Phases]:
    """Seconds a step by phase between step numbers. Ranks take snapshots at different times, but share their steps."""
    totals = [(mark, _at_step(snapshots, metric, mark)) for mark in marks]
    return [
        {phase: max(0.0, seconds - before.get(phase, 0.0)) / (end - start) for phase, seconds in after.items()}
        for (start, before), (end, after) in pairwise(totals)
    ]


def _at_step(snapshots: Sequence[Snapshot], metric: str, step: float) -> Phases:
    index = min(bisect_left(snapshots, step, key=Snapshot.steps), len(snapshots) - 1)
    earlier, later = snapshots[max(0, index - 1)], snapshots[index]
    before, after = earlier.by(metric, names.PHASE), later.by(metric, names.PHASE)
    between = later.steps() - earlier.steps()
    ahead = (later.steps() - step) / between if between > 0 else 0.0
    return {phase: seconds - ahead * (seconds - before.get(phase, 0.0)) for phase, seconds in after.items()}
