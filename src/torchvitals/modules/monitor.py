"""Detail steps: choose a few steps within a time budget, and report what each module cost in them."""

import math
from collections.abc import Iterable

from torchvitals import names
from torchvitals.hooks import alive
from torchvitals.hooks.module import DETAIL, graph_task_id
from torchvitals.modules import costs
from torchvitals.modules.recorder import Recorder
from torchvitals.modules.tally import Recording, cost_seconds
from torchvitals.monitor import Job, Monitor
from torchvitals.records import Event, Value
from torchvitals.steps.calls import BACKWARD, COMMUNICATION, Step, StepProbe
from torchvitals.steps.schedule import Allowance, Schedule
from torchvitals.steps.tape import local

# The first two steps hold one-off work, and three samples are the fewest whose median ignores an outlier.
EARLY = ((3, math.inf), (6, 1.0), (11, 1.0), (19, 0.03), (30, 0.03))


class DetailMonitor(Monitor):
    name = DETAIL

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._probe = _Probe(job)

    def probes(self) -> Iterable[StepProbe]:
        return (self._probe,) if self.job.settings.detail else ()

    def tick(self, now: float) -> None:
        if self._probe.stretch != self.job.stretch:
            self._probe.due = now
            self.job.wake()

    def close(self) -> None:
        self._probe.flush()


class _Probe(StepProbe):
    name = DETAIL
    due = 0.0

    def __init__(self, job: Job) -> None:
        self._job = job
        self._schedule: Schedule | None = None
        self.stretch = 1
        self._recorder: Recorder | None = None
        self._waiting: list[tuple[Recorder, int, float]] = []  # at most one, until its device events have passed
        self._allowance, self._last_cost_seconds = Allowance(0.0), 0.0

    def begin(self, number: int, now: float) -> bool:
        if self._waiting and not self._collect():
            return False
        if self._schedule is None:
            self._schedule = Schedule(self._job.settings.step_offset + 1, now, EARLY)
            self._allowance = Allowance(now)
        if self.stretch != self._job.stretch:
            self._schedule, self.stretch = Schedule(number, now, EARLY), self._job.stretch
            self._last_cost_seconds = 0.0
        wanted = now >= self._schedule.due and self._recorder is None and self._schedule.wants(number, now)
        self.due = self._schedule.due
        if not wanted:
            return False
        if wait_seconds := self._allowance.wait_seconds(self._expected_cost_seconds(), now):
            self.due = now + wait_seconds
            return False
        self._recorder = local.thread.detail = Recorder(local.thread, self._allowance.left_seconds(now))
        return True

    def switch(self, old: int, new: int, now: float) -> None:
        if self._recorder is not None and old in (BACKWARD, COMMUNICATION) and graph_task_id() == -1:
            self._recorder.after_backward()

    def end(self, step: Step | None, now: float) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None or self._schedule is None:
            return
        recorder.thread.detail = None
        recorder.after_backward()
        recording = recorder.recording
        cost = recording.cost_seconds()
        self._allowance.spend(cost)
        if step is not None and recording.switches:
            step.perturbed = True
        if recorder.abandoned:
            self._last_cost_seconds = 2 * cost
        if step is None or step.mode != "train" or step.failure or recorder.abandoned or not recording.models:
            self._schedule.missed(now, cost)
        else:
            self._last_cost_seconds = cost
            recording.close(step)
            step.spans += recording.spans(self._job.wall_time)
            self._schedule.done(step.number, now, step.end - step.start, cost)
            self._waiting.append((recorder, step.number, self._job.wall_time(step.end)))
            self._collect()
        self.due = now if self._waiting else self._schedule.due

    def flush(self) -> None:
        """At exit, what still waits for the device goes out with host times alone."""
        if self._waiting and self._waiting[0][0].thread is local.thread:
            self._collect()
        self._emit()

    def _expected_cost_seconds(self) -> float:
        modules = max((model.modules for model in list(alive.models.facts.values()) if model), default=0)
        return self._last_cost_seconds or cost_seconds(3 * modules, 3 * modules)

    def _collect(self) -> bool:
        clock = self._waiting[0][0].device
        if ready := clock is None or clock.settle():
            self._emit()
        return ready

    def _emit(self) -> None:
        if self._waiting:
            recorder, number, time = self._waiting.pop()
            intervals = recorder.device.intervals if recorder.device else None
            self._job.emit(_event(recorder.recording, number, time, intervals))


def _event(recording: Recording, number: int, time: float, device_intervals: list[float] | None) -> Event:
    recording.add_device_time(device_intervals or ())
    rows, folded = recording.table()
    attributes: dict[str, Value] = {
        names.STEP_NUMBER: number,
        costs.PATHS: [row.path for row in rows],
        costs.CLASSES: [row.class_name for row in rows],
        costs.FORWARD_SECONDS: [round(row.forward_seconds, 7) for row in rows],
        costs.BACKWARD_SECONDS: [round(row.backward_seconds, 7) for row in rows],
    }
    if folded:
        attributes[costs.FOLDED] = folded
    if device_intervals is not None:
        attributes[costs.FORWARD_DEVICE_SECONDS] = [round(row.forward_device_seconds, 7) for row in rows]
        attributes[costs.BACKWARD_DEVICE_SECONDS] = [round(row.backward_device_seconds, 7) for row in rows]
    if recording.knows_memory:
        attributes[costs.SAVED_BYTES] = [row.saved_bytes for row in rows]
        attributes[costs.INPUT_BYTES] = [row.input_bytes for row in rows]
        attributes[costs.SAVED_FLOAT32_BYTES] = recording.float32_bytes
        if recording.autocast_bytes is not None:
            attributes[costs.SAVED_AUTOCAST_BYTES] = recording.autocast_bytes
    return Event(names.DETAIL_EVENT, time, f"Costs of {len(rows) + folded} modules in step {number}", attributes)
