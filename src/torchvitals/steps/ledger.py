"""The totals of a process, and the steps that wait to become spans."""

import math
from collections import deque
from collections.abc import Collection
from typing import Any

from torchvitals.guard import failures
from torchvitals.names import MODES, PHASES
from torchvitals.steps.calls import STARTUP, Call, Model, Size, Step, StepProbe
from torchvitals.steps.phases import PhaseClock
from torchvitals.steps.sampling import Sampler
from torchvitals.steps.stretches import Pace, Stretch

# The queues are bounded in case the session's thread falls behind. Totals do not depend on them.
MAX_WAITING = 2048
MAX_WAITING_WHEN_ALL_ARE_KEPT = 100_000
MAX_DURATIONS = 200_000
MAX_SAVES = 16

# The training loop starts with the rollouts or the evaluation that lead straight into its first step.
SET_UP_SECONDS = 1.0


class Totals:
    """The exact totals of one mode."""

    def __init__(self, first_number: int, keep_all: bool) -> None:
        self.first_number = first_number
        self.steps = 0
        self.samples = 0
        self.unsized_steps = 0  # whose samples could not be counted
        self.tokens = 0
        self.padding = 0
        self.masked_tokens = 0  # whose padding could be counted
        self.elements = self.squares = 0
        self.loop_start = self.loop_end = 0.0
        self.durations: deque[float] = deque(maxlen=MAX_DURATIONS)  # not yet in the histogram
        self.sampler = Sampler(keep_all)


class Generations:
    """The totals of `generate()`. A figure that was unknown for any call is None."""

    def __init__(self) -> None:
        self.calls = 0
        self.seconds = 0.0
        self.new_tokens: int | None = 0
        self.first_token_seconds: float | None = 0.0

    def add(self, seconds: float, new_tokens: int | None, first_token_seconds: float | None) -> None:
        self.calls += 1
        self.seconds += seconds
        tokens, waited = self.new_tokens, self.first_token_seconds
        self.new_tokens = None if tokens is None or new_tokens is None else tokens + new_tokens
        self.first_token_seconds = (
            None if waited is None or first_token_seconds is None else waited + first_token_seconds
        )


class Ledger:
    def __init__(self, start: float, *, step_offset: int = 0, keep_all: bool = False) -> None:
        self.start = start
        self.totals = {mode: Totals(1 + step_offset * (mode == "train"), keep_all) for mode in MODES}
        self.useful_seconds = 0.0
        self.checkpoints = 0
        self.saves: deque[tuple[int, float, float]] = deque(maxlen=MAX_SAVES)  # train steps so far, start and end
        self.last_save_end: float | None = None
        self.first_step_end = math.inf  # of a train step
        self.ran_out_before = 0  # the train step that would have come next when its loader last ended
        self.generations = Generations()
        self.stretch = Stretch(1)
        self.ended_stretches: deque[Stretch] = deque(maxlen=MAX_WAITING)
        self._steps_since = 0.0  # with no long gap
        self.loader_workers: int | None = None
        self.loader_start_seconds: dict[bool, float] = {}  # by whether the workers persist
        self.last_step_end: float | None = None
        self.is_job = False  # the process has done more than a launcher would

        self.kept: deque[Step] = deque(maxlen=MAX_WAITING_WHEN_ALL_ARE_KEPT if keep_all else MAX_WAITING)
        self.between: deque[Call] = deque(maxlen=MAX_WAITING)  # calls that belong to no step
        self.served: deque[tuple[Call, Any]] = deque(maxlen=MAX_WAITING)  # forwards, each with its request's span
        self.keep_next = False  # an event is waiting to be shown on the step under way

        self.probes: list[StepProbe] = []

        # Threads overlap, so one of them at a time, the lead, says what phase the process is in.
        self.lead: PhaseClock | None = None
        self._offsets = [0.0] * len(PHASES)

    def next_number(self, mode: str) -> int:
        return self.totals[mode].first_number + self.totals[mode].steps

    def count(self, mode: str, start: float, end: float, size: Size) -> Pace:
        totals, stretch, (samples, tokens, padding, elements, squares) = self.totals[mode], self.stretch, size
        if self.last_step_end is None or start - self.last_step_end > SET_UP_SECONDS:
            self._steps_since = start
        if not totals.steps:
            totals.loop_start = min(self._steps_since, start) if mode == "train" else start
            self.first_step_end = end if mode == "train" else self.first_step_end
        if end > totals.loop_end:
            totals.loop_end = end
        totals.steps += 1
        totals.durations.append(end - start)
        totals.elements += elements
        if samples is None:
            totals.unsized_steps += 1
        else:
            totals.samples += samples
        totals.tokens += tokens
        if padding is not None:
            totals.padding += padding
            totals.masked_tokens += tokens
        self.last_step_end = end
        if mode == "train":
            totals.squares += squares
            stretch.end = end
            stretch.steps += 1
            stretch.tokens += tokens
            if samples is not None:
                stretch.samples += samples
                stretch.sized_steps += 1
                if samples > stretch.most_samples:
                    stretch.most_samples = samples
        pace = stretch.paces[mode]
        pace.seen += 1
        return pace

    def consider_stretch(self, models: Collection[Model], start: float) -> None:
        """The train step that is about to be counted is the first, or a new optimizer's."""
        if self.stretch.steps:
            if not (self.stretch.may_end and any(model.since >= start for model in models)):
                return
            self.ended_stretches.append(self.stretch)
            self.stretch = Stretch(self.stretch.number + 1)
            self.totals["train"].sampler.start_again()
        self.stretch.start = start
        self.stretch.parameters = sum({key: size for model in models for key, size in model.sizes.items()}.values())

    def phase_seconds(self, now: float) -> list[float]:
        if self.lead is None:
            return [now - self.start if phase == STARTUP else 0.0 for phase in range(len(PHASES))]
        return [offset + seconds for offset, seconds in zip(self._offsets, self.lead.phase_seconds(now), strict=True)]

    def hand_lead_to(self, clock: PhaseClock, now: float) -> None:
        totals, own = self.phase_seconds(now), clock.phase_seconds(now)
        self.lead, self._offsets = clock, [total - seconds for total, seconds in zip(totals, own, strict=True)]

    def probes_due(self) -> float:
        return min([probe.due for probe in self.probes if probe.name not in failures], default=math.inf)
