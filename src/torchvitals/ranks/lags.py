"""Line ranks up by step, and find the one that the others waited for.

Ranks that synchronise all have the same step time. The one that is behind is the one that waits least.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from torchvitals import names
from torchvitals.findings.window import Window
from torchvitals.records import Snapshot
from torchvitals.steps.stretches import WARM_UP_STEPS

# A rank that alone saves or compiles holds the others up too, but those have rules of their own.
WORK = ("data", *names.COMPUTE_PHASES, "gc", "other")

Phases = Mapping[str, float]


class Part(NamedTuple):
    """Each rank's seconds a step by phase, in a part of the run or a sample that stands for `steps` steps."""

    steps: float
    ranks: Mapping[int, Phases]

    @property
    def step_seconds(self) -> float:
        return median(sum(phases.values()) for phases in self.ranks.values())


class Lag(NamedTuple):
    """One rank behind the others. Seconds are per step."""

    steps: float
    rank: int
    phase: str
    seconds: float
    own: float  # in that phase
    usual: float  # the other ranks' median in that phase
    usual_work: float  # in all phases but waiting
    waited: float
    others_waited: float

    @property
    def distinct(self) -> bool:
        """Whether one phase accounts for it."""
        return self.own - self.usual >= 0.6 * self.seconds and self.own >= 1.4 * self.usual


def parts_of(windows: Sequence[Window], first: int, last: int, metric: str) -> list[Part]:
    """Equal parts of the steps, from the counters. Ranks take snapshots at different times, but share steps."""
    count = min(len(window.blocks) for window in windows)
    size = (last - first) / count
    marks = [first + size * index for index in range(count + 1)]
    ranks = {}
    for window in windows:
        gains = _gains(window.snapshots, metric, marks)
        # Device time is counted in lumps of whole steps, late. So it gives the shares, and the host the length.
        lengths = [sum(phases.values()) / size for phases in _gains(window.snapshots, names.PHASE_TIME, marks)]
        ranks[window.process.rank] = [
            {phase: seconds * length / total for phase, seconds in phases.items()}
            if (total := sum(phases.values()))
            else {}
            for phases, length in zip(gains, lengths, strict=True)
        ]
    parts = (Part(size, {rank: phases[index] for rank, phases in ranks.items()}) for index in range(count))
    counted = [part for part in parts if all(part.ranks.values())]
    return [part._replace(steps=(last - first) / len(counted)) for part in counted]


def _gains(snapshots: Sequence[Snapshot], metric: str, marks: Sequence[float]) -> list[Phases]:
    totals = [_at_step(snapshots, metric, mark) for mark in marks]
    return [
        {phase: max(0.0, seconds - before.get(phase, 0.0)) for phase, seconds in after.items()}
        for before, after in pairwise(totals)
    ]


def samples(windows: Sequence[Window], steps: int) -> list[Part]:
    """Single steps, from their spans. A slow or early one stands for itself, and the routine ones for all the rest."""
    by_number: dict[int, dict[int, Phases]] = {}
    reasons: dict[int, set[str]] = {}  # one rank may keep a step of the sample for an event of its own
    for window in windows:
        for number, (kept, phases) in window.process.step_phases.items():
            by_number.setdefault(number, {})[window.process.rank] = phases
            reasons.setdefault(number, set()).add(kept)
    warm = min(by_number, default=0) + WARM_UP_STEPS
    single = {number for number, kept in reasons.items() if "slow" in kept or ("first" in kept and number >= warm)}
    shared = {number: ranks for number, ranks in by_number.items() if len(ranks) > 1}
    routine = {number for number in shared.keys() - single if "routine" in reasons[number]}
    each = max(1.0, (steps - len(single)) / max(1, len(routine)))
    weights = dict.fromkeys(single, 1.0) | dict.fromkeys(routine, each)
    return [Part(weights[number], ranks) for number, ranks in shared.items() if number in weights] if routine else []


def lag_in(part: Part, share: float) -> Lag | None:
    """The rank that the others waited for, if they waited for that share of the step or more."""
    ranks, least = part.ranks, share * part.step_seconds
    # Where no wait was seen in a collective, it hides at the end of backward or in the loop's next synchronisation.
    seen = any(phases.get("communication", 0.0) >= least for phases in ranks.values())
    waiting = ("communication",) if seen else ("communication", "backward", "other")
    work = [phase for phase in WORK if phase not in waiting]
    waits = {rank: sum(phases.get(phase, 0.0) for phase in waiting) for rank, phases in ranks.items()}
    rank = min(waits, key=waits.__getitem__)
    own = {phase: ranks[rank].get(phase, 0.0) for phase in work}
    others = [other for other in ranks if other != rank]
    usual = {phase: median(ranks[other].get(phase, 0.0) for other in others) for phase in work}
    others_waited, usual_work = median(waits[other] for other in others), sum(usual.values())
    seconds = min(others_waited - waits[rank], sum(own.values()) - usual_work)
    if seconds <= 0 or seconds < least:
        return None
    phase = max(work, key=lambda phase: own[phase] - usual[phase])
    return Lag(part.steps, rank, phase, seconds, own[phase], usual[phase], usual_work, waits[rank], others_waited)


def _at_step(snapshots: Sequence[Snapshot], metric: str, step: float) -> Phases:
    index = min(bisect_left(snapshots, step, key=Snapshot.steps), len(snapshots) - 1)
    earlier, later = snapshots[max(0, index - 1)], snapshots[index]
    before, after = earlier.by(metric, names.PHASE), later.by(metric, names.PHASE)
    between = later.steps() - earlier.steps()
    ahead = (later.steps() - step) / between if between > 0 else 0.0
    return {phase: seconds - ahead * (seconds - before.get(phase, 0.0)) for phase, seconds in after.items()}
