"""Count the FLOPs of a few train steps, and report those of all steps against the device's peak."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator

import torch

from torchvitals import names
from torchvitals.efficiency import counter, shield, tally
from torchvitals.efficiency.peaks import peak_flops
from torchvitals.efficiency.scaling import Scale, Work
from torchvitals.hooks import alive
from torchvitals.monitor import Job, Monitor
from torchvitals.records import Point
from torchvitals.steps.calls import BACKWARD, COMMUNICATION, COMPILE, FORWARD, INFERENCE, REPLAY, Step, StepProbe
from torchvitals.steps.schedule import Allowance, Schedule
from torchvitals.steps.tape import Thread, local

EARLY = ((4, 0.0), (9, 0.1))  # as for detail steps, and apart from them
OPERATOR_SECONDS = 0.000_03  # that counting adds
OPERATORS_A_MODULE = 8
MAX_SWITCHES = 4000  # then it gives up, before the reader would in the middle of a call
RECENT_SECONDS, RECENT_STEPS = 30.0, 10  # that the gauge of utilisation covers, at least
PAUSE_SECONDS = 10.0  # with no train step for so long, and for three steps' time, that gauge is left out


class Counting:
    """What the counted steps of the current stretch have shown."""

    def __init__(self) -> None:
        self.scale = Scale()
        self.precision: str | None = None
        self.peak: float | None = None
        self.left_out: str | None = None


class FlopsMonitor(Monitor):
    name = counter.PART

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._counting = job.shared(Counting)
        self._probe = _Probe(job, self._counting)
        self._booked, self._flops = Work(), 0.0
        self._stretch, self._before_stretch = 1, (0, 0.0)
        self._recent: deque[tuple[float, int, float]] = deque(maxlen=4096)  # the loop's seconds, steps and FLOPs
        self._booked_at, self._is_training = 0.0, False
        if not job.settings.detail:
            self._counting.left_out = "detail steps are off"
        elif not shield.IS_POSSIBLE:
            self._counting.left_out = "counting them without changing the job needs a newer torch"

    def probes(self) -> Iterable[StepProbe]:
        return () if self._counting.left_out else (self._probe,)

    def tick(self, now: float) -> None:
        work, seconds = self.job.work()
        if self._stretch != self.job.stretch:
            self._stretch, self._before_stretch = self.job.stretch, (self._booked.steps, self._flops)
            self._recent.clear()
            self._probe.due = now
            self.job.wake()
        if self._is_known and (fresh := Work(*work).since(self._booked)).steps:
            self._booked, self._flops = Work(*work), self._flops + self._counting.scale.flops(fresh)
            recent = self._recent
            recent.append((seconds, self._booked.steps, self._flops))
            while len(recent) > 2 and seconds - recent[1][0] > RECENT_SECONDS and work[0] - recent[1][1] > RECENT_STEPS:
                recent.popleft()
            self._booked_at = now
        self._is_training = now - self._booked_at < max(PAUSE_SECONDS, 3 * seconds / max(work[0], 1))

    def points(self) -> Iterator[Point]:
        if not self._is_known or not self._recent:
            return
        steps, flops = self._before_stretch
        yield Point(names.FLOPS, self._flops)
        yield Point(names.STEP_FLOPS, (self._flops - flops) / (self._booked.steps - steps))
        if peak := self._counting.peak:
            yield Point(names.PEAK_FLOPS, peak)
            (start, _, before), (end, _, after) = self._recent[0], self._recent[-1]
            if end > start and self._is_training:
                yield Point(names.MFU, (after - before) / (end - start) / peak)

    def close(self) -> None:
        self._probe.end(None, 0.0)

    @property
    def _is_known(self) -> bool:
        counting = self._counting
        return self._probe.stretch == self._stretch and counting.scale.is_known and not counting.left_out


class _Probe(StepProbe):
    name = counter.PART
    due = 0.0

    def __init__(self, job: Job, counting: Counting) -> None:
        self._job, self._counting = job, counting
        self.stretch = 1
        self._schedule: Schedule | None = None
        self._allowance = Allowance(0.0)
        self._counter: counter.OperatorCounter | None = None
        self._thread: Thread | None = None
        self._cost_seconds, self._switches, self._compiled = 0.0, 0, False

    def begin(self, number: int, now: float) -> bool:
        if self._schedule is None:
            self._schedule = Schedule(self._job.settings.step_offset + 1, now, EARLY)
            self._allowance = Allowance(now)
        if self.stretch != self._job.stretch:
            self._counting.scale, self._counting.left_out, self._cost_seconds = Scale(), None, 0.0
            self._schedule, self.stretch = Schedule(number, now, EARLY), self._job.stretch
        wanted = now >= self._schedule.due and self._counter is None and self._schedule.wants(number, now)
        self.due = self._schedule.due
        if not wanted:
            return False
        if local.thread.detail is not None:  # for one step
            return False
        modules = max((model.modules for model in list(alive.models.facts.values()) if model), default=0)
        cost = self._cost_seconds or modules * OPERATORS_A_MODULE * OPERATOR_SECONDS
        if wait_seconds := self._allowance.wait_seconds(cost, now):
            self.due = now + wait_seconds
            return False
        if _is_observed():
            self._schedule.missed(now, cost)
            self.due = self._schedule.due
            return False
        self._thread, self._counter = local.thread, counter.OperatorCounter()
        self._thread.detail, self._switches, self._compiled = self._counter, 0, False
        return True

    def switch(self, old: int, new: int, now: float) -> None:
        """The mode is on only inside calls. It would not survive the end of a `with torch.inference_mode()` that it
        was switched on in, and switching it off in one would leave torch looking for it."""
        if self._counter is None or new == COMMUNICATION:
            return
        self._switches += 1
        self._compiled |= new == COMPILE  # the compiler puts back the mode that it found, which then counts twice
        if new in (FORWARD, INFERENCE, BACKWARD) and (self._switches < MAX_SWITCHES or old == COMPILE):
            self._counter.switch_on()
        else:
            self._counter.switch_off()

    def end(self, step: Step | None, now: float) -> None:
        counted, self._counter = self._counter, None
        if counted is None or self._schedule is None or self._thread is None:
            return
        if self._thread.detail is counted:
            self._thread.detail = None
        counted.release()
        if local.thread is self._thread:
            counted.switch_off()
        else:
            self._job.soon(counted.switch_off)
        cost = counted.calls * OPERATOR_SECONDS
        self._allowance.spend(cost)
        if step is not None and counted.calls:
            step.perturbed = True
        whole = self._switches < MAX_SWITCHES and not self._compiled
        if step is not None and step.mode == "train" and not step.failure and whole:
            self._book(counted, step)
            self._cost_seconds = cost
            self._schedule.done(step.number, now, step.end - step.start, cost)
        else:
            self._schedule.missed(now, cost)
        self.due = self._schedule.due

    def _book(self, counted: counter.OperatorCounter, step: Step) -> None:
        counting = self._counting
        operators = [operator for operator in counted.operators if operator.time <= step.end]
        if any(call.phase == REPLAY for call in step.calls):
            counting.left_out = "a CUDA graph hides its operators"
        elif counted.uncounted:
            counting.left_out = f"{counted.uncounted} could not be counted"
        elif hidden := counter.hidden_by_inductor():
            counting.left_out = hidden
        if operators:
            count = tally.tally(operators)
            counting.precision = count.precision
            gpus = [torch.cuda.get_device_name(device) for device in counted.devices if device.type == "cuda"]
            listed = [peak_flops(name, count.precision) for name in gpus]
            counting.peak = self._job.settings.peak_flops or (sum(filter(None, listed)) if all(listed) else None)
            counting.scale.add(count, Work(1, *step.size[3:]))


def _is_observed() -> bool:
    """A mode would show in a profile, and compiled autograd would trace our hooks."""
    compiled_autograd = getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)
    return compiled_autograd or counter.in_anothers_mode() or torch._C._autograd._profiler_enabled()
