"""A step's spans as bars on a time axis."""

from collections.abc import Iterator
from typing import NamedTuple

from torchvitals import names
from torchvitals.records import Span

_MAX_BARS = 150  # a step with 64 micro-batches has hundreds of spans; the longest are the ones that can be seen
_MAX_DEPTH = 4


class Bar(NamedTuple):
    name: str
    phase: str
    seconds: float
    left: float  # left and width are shares of the step
    width: float
    depth: int


class Timeline(NamedTuple):
    rank: int
    title: str
    seconds: float
    error: str | None
    bars: list[Bar]
    depth: int


def timeline(rank: int, root: Span) -> Timeline:
    bars = sorted(_bars(root, root, 0, "other"), key=lambda bar: -bar.width)[:_MAX_BARS] if root.seconds > 0 else []
    title = f"{root.name.replace('_', ' ')} {root.attributes.get(names.STEP_NUMBER, '')}".strip()
    depth = 1 + max((bar.depth for bar in bars), default=0)
    return Timeline(rank, title, root.seconds, root.error, sorted(bars, key=lambda bar: bar.left), depth)


def _bars(root: Span, parent: Span, depth: int, inherited_phase: str) -> Iterator[Bar]:
    for span in parent.children if depth < _MAX_DEPTH else ():
        phase = span.attributes.get(names.PHASE)
        phase = phase if isinstance(phase, str) and phase in names.PHASES else inherited_phase
        start, end = (min(max(time, root.start), root.end) for time in (span.start, span.end))
        name = str(span.attributes.get(names.MODULE_PATH) or span.name)
        yield Bar(name, phase, span.seconds, (start - root.start) / root.seconds, (end - start) / root.seconds, depth)
        yield from _bars(root, span, depth + 1, phase)
