"""Plain records of telemetry. A live job and a run folder both yield these, so one set of rules serves both."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from torchvitals import names

Scalar = str | bool | int | float
Value = Scalar | Sequence[str] | Sequence[bool] | Sequence[int] | Sequence[float]
Severity = Literal["info", "warning", "critical"]


class Point(NamedTuple):
    """The current value of one series. `name` is in `names.METRICS`; counters are cumulative."""

    name: str
    value: float
    attributes: Mapping[str, Scalar] = {}


class Histogram(NamedTuple):
    """Cumulative step durations of one mode, over `names.STEP_BUCKETS`."""

    total: int
    seconds: float
    shortest: float
    longest: float
    buckets: tuple[int, ...]


@dataclass
class Snapshot:
    """Every metric of one process at one time."""

    time: float  # seconds since the epoch, as are all times in this file
    points: dict[str, list[Point]] = field(default_factory=dict)
    step_durations: dict[str, Histogram] = field(default_factory=dict)  # by mode

    def add(self, point: Point) -> None:
        self.points.setdefault(point.name, []).append(point)

    def series(self, name: str, where: Mapping[str, Scalar] = {}) -> Iterator[Point]:
        return (point for point in self.points.get(name, ()) if where.items() <= point.attributes.items())

    def value(self, name: str, where: Mapping[str, Scalar] = {}) -> float | None:
        """The sum of the matching series, or None if there is none."""
        values = [point.value for point in self.series(name, where)]
        return sum(values) if values else None

    def by(self, name: str, attribute: str) -> dict[str, float]:
        """A metric's values by one attribute, such as seconds by phase."""
        return {str(p.attributes[attribute]): p.value for p in self.points.get(name, ()) if attribute in p.attributes}

    def steps(self, mode: str = "train") -> int:
        return int(self.value(names.STEPS, {names.MODE: mode}) or 0)

    @property
    def state(self) -> str | None:
        return next((state for state, on in self.by(names.RUN_STATE, names.STATE).items() if on), None)


@dataclass
class Event:
    name: str
    time: float
    body: str
    attributes: dict[str, Value] = field(default_factory=dict)
    severity: Severity = "info"


@dataclass
class Span:
    name: str
    start: float
    end: float
    attributes: dict[str, Value] = field(default_factory=dict)
    children: list["Span"] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    error: str | None = None
    trace_id: str = ""

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Location:
    """A line of the user's code."""

    file: str
    line: int
    function: str

    @property
    def brief(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def __str__(self) -> str:
        return self.brief if self.function.startswith("<") else f"{self.function} ({self.brief})"


@dataclass(frozen=True)
class Finding:
    kind: str  # the name of one of diagnosis.KINDS
    severity: Severity
    summary: str  # one sentence: the cause, with its main figure
    advice: str
    evidence: tuple[str, ...] = ()  # the figures behind it, a short line each
    cost_seconds: float | None = None
    rank: int | None = None
    module: str | None = None
    cause: str | None = None  # a short fixed word, such as "leak"; tells findings of one kind apart
    location: Location | None = None
    ranks: tuple[int, ...] = ()  # all that are at fault; `rank` is the first, unless it is not known which of them
    step: int | None = None  # at which training went wrong


@dataclass
class Process:
    """What one process of a run reported."""

    resource: dict[str, Value]
    start: float
    snapshots: list[Snapshot]  # oldest first, never empty, unevenly spaced; the last has the exact totals
    events: list[Event] = field(default_factory=list)
    alive: bool | None = True  # False: known to be gone; None: cannot tell from here
    step_phases: dict[int, tuple[str, dict[str, float]]] = field(default_factory=dict)  # by number: why kept, phases
    folder: Path | None = None
    ending: str | None = None  # what it left word of: finished, failed, interrupted or terminated
    last_stack: str = ""  # what `faulthandler` wrote as a signal ended it
    standing: dict[str, Any] | None = None  # where it stood, if its records end in a pause

    @property
    def state(self) -> str:
        """One of those, or killed or running."""
        last = self.last.state
        if last in ("finished", "failed") and self.ending in (None, "terminated"):
            return last
        return self.ending or ("killed" if self.alive is False else "running")

    @property
    def rank(self) -> int:
        rank = self.resource.get(names.RANK)
        return rank if isinstance(rank, int) else 0

    @property
    def attempt(self) -> int:
        attempt = self.resource.get(names.RUN_ATTEMPT)
        return attempt if isinstance(attempt, int) else 0

    @property
    def last(self) -> Snapshot:
        return self.snapshots[-1]

    @property
    def pipeline_rank(self) -> Scalar | None:
        return next((point.attributes.get(names.PIPELINE_RANK) for point in self.last.series(names.PARAMETERS)), None)

    @property
    def wall_seconds(self) -> float:
        return self.last.time - self.start

    def step_age(self, now: float) -> float | None:
        """While it runs: the time since the last step that it has recorded."""
        age = self.last.value(names.STEP_AGE) if self.state == "running" and self.last.value(names.STEPS) else None
        return None if age is None else age + max(0.0, now - self.last.time)


@dataclass
class Run:
    id: str
    processes: list[Process]  # by attempt, then rank
    folder: Path | None = None
    warnings: list[str] = field(default_factory=list)  # what could not be read

    @property
    def shared_weights(self) -> bool:
        """Whether its processes each make updates of their own to one model, rather than one update together."""
        return any(process.resource.get(names.SHARED_WEIGHTS) for process in self.processes)
