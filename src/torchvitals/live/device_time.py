"""Where the device's time goes, from CUDA events at the phase boundaries of a sample of steps.

An event completes when the work queued before it does. So the time between two is the device's, however far ahead the
host runs: `loss.item()` costs nothing, and the time under `data` is how long the device sat idle for want of a batch.

Events are recorded and read on the training thread only, since a query from another thread breaks a graph capture.
"""

import math
import random
import threading
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from torchvitals import names
from torchvitals.live.devices import devices_of
from torchvitals.live.monitor import Job, Monitor
from torchvitals.records import Point
from torchvitals.timeline.steps import OTHER, Step, StepProbe

_FIRST_STEPS = 6  # all timed: they are unlike the rest, and must stand for no others
_SECONDS_BETWEEN_TIMED_STEPS = 0.2
_LONG_STEP_SECONDS = 0.5  # next to which the events cost nothing
_MOST_EVENTS_A_STEP = 1024
_MOST_PENDING_STEPS = 32


class DeviceTimeMonitor(Monitor):
    name = "device time"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._probe = _EventProbe(job)

    def probes(self) -> list[StepProbe]:
        return [self._probe]

    def tick(self, now: float) -> None:
        if self._probe.due == math.inf and self._probe.choose_device():
            self._probe.due = now
            self.job.wake()

    def points(self) -> Iterator[Point]:
        if seconds := self._probe.seconds:
            for phase, value in zip(names.PHASES, seconds, strict=True):
                if phase != "startup":
                    yield Point(names.PHASE_DEVICE_TIME, value, {names.PHASE: phase})

    def close(self) -> None:
        self._probe.finish()


class _TimedStep:
    __slots__ = ("events", "phases", "step", "stream", "weight")

    def __init__(self, stream: Any, weight: int) -> None:
        self.stream = stream
        self.weight = weight  # how many steps it stands for
        self.events: list[Any] = []
        self.phases: list[int] = []  # of the time between each event and the next
        self.step: Step | None = None


class _EventProbe(StepProbe):
    name = "device time"
    due = 0.0

    def __init__(self, job: Job) -> None:
        self._job = job
        self._random = random.Random(0)
        self._cuda: Any = None
        self._index = 0
        self._thread_id = 0
        self._offers = 0
        self._open: _TimedStep | None = None
        self._phase = OTHER
        self._pending: deque[_TimedStep] = deque()
        self._spare: list[Any] = []
        self._covered_steps = self._next_step = 0
        self._covered_at = self._step_seconds = 0.0
        self._latest: list[float] = []
        self.seconds: list[float] = []  # by phase; replaced whole, for the thread that reads it

    def choose_device(self) -> bool:
        """Of several devices, the one that holds most."""
        found = [device for device in devices_of(self._job).found if device.accelerator.kind == "cuda"]
        if found:
            accelerator = max(found, key=lambda device: device.peak_bytes).accelerator
            self._cuda, self._index = accelerator.api, accelerator.index
        return bool(found)

    def begin(self, number: int, now: float) -> bool:
        self._offers += 1
        if self._cuda is None:
            devices_of(self._job).look(self._job)
            if not self.choose_device():
                self.due = math.inf if self._offers > _FIRST_STEPS else now
                return False
        if self._capturing():
            return False
        self._thread_id = threading.get_ident()
        self._collect()
        steps = self._steps()
        if not self._covered_at:
            self._covered_steps, self._covered_at = steps, now
        if steps < self._next_step or len(self._pending) >= _MOST_PENDING_STEPS:
            # Steps are chosen by count. Going by the clock alone would always pick the one after a slow one.
            self.due = now + (self._next_step - steps - 1) * self._step_seconds / (8 if self._pending else 2)
            return False
        self._open = _TimedStep(self._cuda.current_stream(self._index), 1)
        self._phase = OTHER
        self._record(self._open)
        return True

    def switch(self, old: int, new: int, now: float) -> None:
        timed, self._phase = self._open, new
        if timed is None:
            return
        if len(timed.events) >= _MOST_EVENTS_A_STEP or self._capturing():
            self._drop(timed)
        else:
            timed.phases.append(old)
            self._record(timed)

    def end(self, step: Step | None, now: float) -> None:
        self.switch(self._phase, self._phase, now)
        timed, steps = self._open, self._steps() + (step is not None)
        weight = steps - self._covered_steps
        if timed and step and not step.failure and (weight == 1 or not step.perturbed):
            timed.step, timed.weight, self._open = step, max(weight, 1), None
            self._pending.append(timed)
            self._step_seconds = (now - self._covered_at) / timed.weight
            self._covered_steps, self._covered_at = steps, now
            self._next_step = steps + self._steps_to_skip(steps)
        elif timed and step is None and len(timed.events) <= 4:
            self._drop(timed)  # the fetch that ends an epoch
        else:
            if timed:
                self._drop(timed)
            self.due = now + (0 if step and step.perturbed else _SECONDS_BETWEEN_TIMED_STEPS)

    def finish(self) -> None:
        """Read what has completed, and let the last timed step stand for those after it."""
        if threading.get_ident() != self._thread_id or self._capturing():
            return
        try:
            self._collect()
        except RuntimeError:  # the job is dying of a CUDA error, which every later call repeats
            return
        if self._latest and not self._pending:
            self._add(self._latest, max(self._steps() - self._covered_steps, 0))
            self._covered_steps = self._steps()

    def _steps(self) -> int:
        return self._job.steps("train") + self._job.steps("eval")

    def _steps_to_skip(self, steps: int) -> int:
        if steps < _FIRST_STEPS or self._step_seconds >= _LONG_STEP_SECONDS:
            return 0
        usual = max(3, min(_SECONDS_BETWEEN_TIMED_STEPS / max(self._step_seconds, 1e-6), steps / 4))
        return int(usual * self._random.uniform(0.3, 1.7))

    def _capturing(self) -> bool:
        if self._cuda.is_current_stream_capturing():
            return True
        # Another thread may be inside `torch.cuda.graph`. Older versions cannot ask a stream that is not current.
        ask = getattr(getattr(self._cuda.graph, "default_capture_stream", None), "is_capturing", None)
        return bool(ask and ask())

    def _record(self, timed: _TimedStep) -> None:
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(timed.stream)
        timed.events.append(event)

    def _drop(self, timed: _TimedStep) -> None:
        self._spare += timed.events
        self._open = None

    def _collect(self) -> None:
        while self._pending and self._pending[0].events[-1].query():
            timed = self._pending.popleft()
            seconds = [0.0] * len(names.PHASES)
            for phase, (start, end) in zip(timed.phases, pairwise(timed.events), strict=True):
                seconds[phase] += max(start.elapsed_time(end), 0) / 1000
            if timed.step:
                timed.step.device_seconds = seconds
            self._latest = seconds
            self._add(seconds, timed.weight)
            self._spare += timed.events

    def _add(self, seconds: list[float], weight: int) -> None:
        totals = self.seconds or [0.0] * len(seconds)
        self.seconds = [total + weight * each for total, each in zip(totals, seconds, strict=True)]
