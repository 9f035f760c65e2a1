"""What the reader makes of the tape. Times are `time.perf_counter()` seconds; phases index `names.PHASES`."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from torchvitals.steps.failure import Failure
from torchvitals.steps.stretches import Pace

DATA, FORWARD, BACKWARD, OPTIMIZER, INFERENCE, REPLAY, COMMUNICATION, CHECKPOINT, COMPILE, GC, STARTUP, OTHER = range(
    12
)
COMPUTE = range(FORWARD, COMMUNICATION)

Shapes = tuple[tuple[int, ...], ...]

Size = tuple[int | None, int, int | None, int, int]
"""A step's samples, its tokens, and how many of those are padding, where None is unsure. Then the elements of each
forward's first input, and those elements each times the length of its sample."""
NO_SIZE: Size = (None, 0, None, 0, 0)


class Model:
    """What the reader knows of an outermost module, its `generate` method, or a compiled graph. It holds no tensor.

    One that `generates` is called for a whole sequence, or for each token by a function of that name.
    """

    def __init__(
        self,
        label: str,
        *,
        batch_first: bool = True,
        generates: Literal["whole", "by token", ""] = "",
        weights: bool = True,
    ) -> None:
        self.label, self.batch_first, self.generates, self.has_weights = label, batch_first, generates, weights
        self.sizes: dict[int, int] = {}  # of its parameters, by identity
        # Of the forwards that a backward could follow: the time of the first, and the inputs of the latest.
        self.since = -math.inf
        self.shapes: Shapes | None = None


class Call:
    """One timed call into torch. It has no `__init__`, which would double the cost of making one."""

    __slots__ = ("end", "failure", "info", "label", "outer", "phase", "start")

    phase: int
    label: str  # a class or function name; may be empty
    start: float
    end: float
    info: Any  # data: batch size; forward, inference: input shapes; optimizer: (key, learning rate, skipped)
    outer: "Call | None"  # the call that this one runs inside
    failure: Failure | None


def finished_call(phase: int, start: float, end: float) -> Call:
    call = Call()
    call.phase, call.label, call.start, call.end = phase, "", start, end
    call.info = call.outer = call.failure = None
    return call


@dataclass(eq=False, slots=True)
class Step:
    """A closed step. It runs up to the start of the next, so it includes waits such as `loss.item()`."""

    mode: str
    number: int
    start: float
    end: float
    calls: list[Call]  # in order of starting; they nest by interval
    size: Size = NO_SIZE
    failure: Failure | None = None
    device_seconds: list[float] | None = None  # by phase; a probe fills it in once the device is done
    pace: Pace | None = None  # where its duration counts, if it is a steady one
    kept: str = ""  # why the step gets spans
    perturbed: bool = False  # set by a probe that slowed the step down: it is kept, and never counts as slow
    spans: list[Any] = field(default_factory=list)  # `records.Span` trees that a probe adds


class StepProbe:
    """Follows chosen steps as they happen, on the training thread. A probe that raises is switched off."""

    name = "a step probe"
    due = math.inf
    """`begin` is offered the steps that start from this time on. Any thread may set it, then call `Job.wake`."""

    def begin(self, number: int, now: float) -> bool:
        """A step is starting; `number` is what it will have if it turns out a train step. Return True to follow it."""
        return True

    def switch(self, old: int, new: int, now: float) -> None:
        """The exclusive phase of a followed step changes. On leaving `FORWARD`, the activations are still alive."""

    def end(self, step: Step | None, now: float) -> None:
        """A followed step is over. `step` is None if it came to nothing, as the fetch that ends an epoch does.

        If the job's signal handler raised in `begin` or here, this may come with no step to end.
        """
