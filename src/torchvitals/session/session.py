"""One process's run: a background thread reads the tape and the monitors, and hands the result to the export."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from torchvitals import background, diagnosis, names
from torchvitals.background import Worker, seconds_to_beat, seconds_until
from torchvitals.budget import Budget
from torchvitals.export.telemetry import Given, Telemetry
from torchvitals.failures import failed
from torchvitals.findings.active import ActiveFindings
from torchvitals.findings.events import finding_event
from torchvitals.guard import attempt, write
from torchvitals.hooks import alive, loader, models
from torchvitals.hooks.parallel import place
from torchvitals.monitor import Activity, Monitor
from torchvitals.records import Event, Finding, Point, Process, Snapshot
from torchvitals.session import summary
from torchvitals.session.checkpoints import checkpoint_events
from torchvitals.session.end_note import EndNote
from torchvitals.session.history import History
from torchvitals.session.monitors import MONITORS, make_monitor
from torchvitals.session.spans import StepSpans
from torchvitals.session.stretches import stretch_event
from torchvitals.settings import Settings
from torchvitals.steps.calls import STARTUP
from torchvitals.steps.failure import Failure, describe_failure
from torchvitals.steps.ledger import Ledger
from torchvitals.steps.metrics import Breakdown, DeviceWork, TrainingMetrics
from torchvitals.steps.reader import Reader
from torchvitals.steps.tape import Thread, local, tape, unobserved

T = TypeVar("T")

# Ticks fall on these beats of the wall clock. They are close while the job is young, so that a short run has a history.
BEATS = (0.25, 0.5, 1.0)
STEPPING_BEAT = 2.0  # while steps pass nothing is stuck, and the probes watch the memory
SNAPSHOT_SECONDS = 3.0  # and then the next tick
SNAPSHOTS_FIRST_SECONDS = 2.0  # spans wait, or a short run would have too few snapshots to be judged
CATCH_UP_SECONDS = 2.0
EXIT_SECONDS = 2.2
HURRIED_DELIVERY_SECONDS = 0.6
LONG_CALL_SECONDS = 3.0  # a launcher's trial forward is shorter
_ON_STEP_SPAN = (names.OOM_EVENT, names.FINDING_EVENT)


class _Close(NamedTuple):
    ending: str
    delivery_deadline: float
    deadline: float
    summary: bool


_FLUSH, _END_OF_TASK = "flush", "end of task"


class Session:
    """Implements `Job`. It opens a run only once the process has done more than a launcher would."""

    def __init__(self, settings: Settings, given: Given, start: float) -> None:
        self.settings = settings
        self.ending: str | None = None
        self._ledger = Ledger(start, step_offset=settings.step_offset, keep_all=settings.keep_all_steps)
        self._reader = Reader(tape, self._ledger)
        self._epoch = time.time() - time.perf_counter()
        self._telemetry = Telemetry(settings, self.wall_time(start), given)
        self._shared: dict[object, Any] = {}
        self._metrics = TrainingMetrics(self._reader, self.shared(DeviceWork), self.shared(Breakdown))
        self._spans = StepSpans(self._ledger, self._telemetry, self.wall_time, settings.keep_all_steps)
        self._findings = ActiveFindings([kind.name for kind in diagnosis.KINDS])
        self._history = History()
        self._end_note = EndNote(self.soon)
        self._events: deque[Event] = deque(maxlen=1024)
        self._last_error = (0, 0)
        self._error_at: tuple[int | None, float] = (None, 0.0)  # its step and time
        self._failure: Failure | None = None
        self._young_since = time.perf_counter()
        self._stepped = self._flush_asked = self._closed = False
        self._snapshot_due = 0.0
        self._task_ended_at = -math.inf
        self._task_flushes = Budget(share=0.01, burst_seconds=1.0)
        self._last_step_end: float | None = None
        self._summary = ""
        self._opening = threading.Lock()
        self._pid = os.getpid()
        self._monitors: list[Monitor] = []
        for path in MONITORS:
            if monitor := attempt(f"the monitor {path}", make_monitor, path, self):
                self._monitors.append(monitor)
                self._ledger.probes += attempt(monitor.name, lambda m: list(m.probes()), monitor) or ()
        self._telemetry.before_collection(lambda: attempt("catching up for a flush", self._catch_up))
        self._worker = Worker("torchvitals", "the session", self._work, seconds_to_beat(BEATS[0]))
        tape.on_due, tape.on_error = self._reader.on_due, self._report_error

    # What monitors may ask.

    @property
    def rank(self) -> int:
        return int(self._telemetry.resource.get(names.RANK, 0))

    @property
    def local_ranks(self) -> int:
        return (self._telemetry.identity and self._telemetry.identity.local_size) or 1

    @property
    def world_size(self) -> int:
        return (self._telemetry.identity and self._telemetry.identity.world_size) or 1

    @property
    def launch(self) -> str:
        who = self._telemetry.identity
        return f"{who.run_id}|{who.launch}|{who.attempt}" if who else ""

    @property
    def process_folder(self) -> Path | None:
        return self._telemetry.process_folder

    @property
    def run_folder(self) -> Path | None:
        return self._telemetry.folder if self._is_open else None

    @property
    def run_id(self) -> str:
        return str(self._telemetry.resource.get(names.RUN_ID, ""))

    @property
    def stretch(self) -> int:
        return self._ledger.stretch.number

    def steps(self, mode: str = "train") -> int:
        return self._ledger.totals[mode].steps

    def work(self) -> tuple[tuple[int, int, int], float]:
        with self._reader.caught_up():
            totals = self._ledger.totals["train"]
            return (totals.steps, totals.elements, totals.squares), totals.loop_end - totals.loop_start

    def batch_size(self) -> int | None:
        return self._ledger.stretch.most_samples or None

    def activity(self) -> Activity:
        with self._reader.caught_up() as now:
            step, lead = self._ledger.next_number("train"), self._reader.lead
            if lead is None:
                return Activity(step, "startup", "", now - self._young_since, 0, (), None, False)
            return Activity(
                step + lead.is_in_next_step,
                names.PHASES[lead.phase],
                lead.current.label if lead.current else "",
                now - lead.since,
                lead.thread.id,
                tuple(map(tuple, lead.shapes)),
                self._ledger.totals["train"].sampler.typical_seconds or None,
                lead.training,
                lead.evaluating,
                lead.start is None,
                self._ledger.ran_out_before == step,
                lead.feed.began if lead.feed else 0,
            )

    def trainer(self) -> Thread | None:
        lead = self._reader.lead
        return lead.thread if lead is not None and lead.resting != STARTUP else None

    def phase_seconds(self) -> Sequence[float]:
        with self._reader.caught_up() as now:
            return self._metrics.phase_seconds(now)

    def models(self) -> list[Any]:
        return alive.models.things()

    def optimizers(self) -> list[Any]:
        return alive.optimizers.things()

    def loader_workers(self) -> dict[int, int]:
        return loader.workers()

    def shared(self, kind: Callable[[], T]) -> T:
        if kind not in self._shared:
            self._shared[kind] = kind()
        found: T = self._shared[kind]
        return found

    def history(self) -> Process | None:
        snapshots, start = self._history.snapshots(), self.wall_time(self._ledger.start)
        return Process(dict(self._telemetry.resource), start, snapshots, self._history.events()) if snapshots else None

    def emit(self, event: Event, urgent: bool = False) -> None:
        if names.STEP_NUMBER not in event.attributes:
            event.attributes[names.STEP_NUMBER] = self.activity().step
        self._events.append(event)
        self._history.add_event(event)
        if event.name in _ON_STEP_SPAN:
            self._spans.show_on_step(event)
        if urgent:
            self.refresh()

    def refresh(self) -> None:
        if not self._flush_asked:
            self._flush_asked = True
            self._worker.ask(_FLUSH)

    def folder(self) -> Path | None:
        self._open()
        return self._telemetry.make_folder()

    def wake(self) -> None:
        self._reader.wake()

    def soon(self, errand: Callable[[], object]) -> None:
        self._reader.soon(errand)

    def wall_time(self, now: float) -> float:
        return self._epoch + now

    # What the job's own threads call.

    def is_job(self) -> bool:
        with self._reader.caught_up():
            return self._ledger.is_job or self._is_open

    def fail(self, error: BaseException) -> None:
        """`error` is ending the process."""
        self._report_error(error)
        if isinstance(error, Exception):
            self._failure = describe_failure(error)
        elif not self.is_job():
            return
        step, when = self._error_at if self._last_error[0] == id(error) else self._where()
        if event := attempt("describing the failure", failed.event, error, step, self.wall_time(when)):
            self.emit(event)

    def _where(self) -> tuple[int | None, float]:
        activity = self.activity()
        step = activity.step - activity.between_steps
        return step if step >= self._ledger.totals["train"].first_number else None, time.perf_counter()

    def end_task(self) -> None:
        """A pool's worker has finished all that it was asked to do, and may be ended without notice."""
        lead = self._reader.lead
        if not self._closed and (tape.records or (lead is not None and lead.since > self._task_ended_at)):
            self._reader.finish()
            began = self._task_ended_at = time.perf_counter()
            if self._task_flushes.allows():
                self._worker.ask(_END_OF_TASK, EXIT_SECONDS)
                self._task_flushes.charge(time.perf_counter() - began)

    def close(self, ending: str, hurry: bool) -> None:
        """With `hurry`, someone wants the process gone now, and any thread may be calling."""
        if self._closed:
            return
        self._closed, self.ending = True, ending
        began, lead = time.monotonic(), self._reader.lead
        self._end_note.write(ending)
        if not hurry or lead is None or lead.thread is local.thread:
            with unobserved():
                self._reader.finish(self._failure)
                for monitor in self._monitors:
                    attempt(monitor.name, monitor.close)
        # A user who has asked for every span waits for them, whatever it takes.
        backlog = len(self._ledger.kept) * 0.01 * self.settings.keep_all_steps
        deadline = began + EXIT_SECONDS + backlog
        delivery_deadline = began + HURRIED_DELIVERY_SECONDS + backlog if hurry else deadline
        self._worker.ask(_Close(ending, delivery_deadline, deadline, self.settings.summary), seconds_until(deadline))
        if self._summary:
            write(f"\n{self._summary}\n")

    def leave_to_parent(self) -> None:
        """In a forked child."""
        self._closed = True
        self._end_note.drop()

    def _report_error(self, error: BaseException) -> None:
        """An exception passes each hook on its way out. Its innermost frame tells it from a later one."""
        innermost = error.__traceback__
        while innermost is not None and innermost.tb_next is not None:
            innermost = innermost.tb_next
        if not isinstance(error, Exception) or self._last_error == (id(error), id(innermost)):
            return
        self._last_error, self._error_at = (id(error), id(innermost)), self._where()
        with unobserved():
            for monitor in self._monitors:
                attempt(monitor.name, monitor.error, error)

    def _catch_up(self) -> None:
        if self._closed or background.is_ours() or os.getpid() != self._pid:
            return
        with self._reader.caught_up() as now:
            if (tracker := self._reader.trackers.get(local.thread)) is not None:
                tracker.close_if_done(now)
        self._worker.ask(_FLUSH, CATCH_UP_SECONDS)

    # The background thread.

    @property
    def _is_open(self) -> bool:
        return self._telemetry.identity is not None

    def _work(self, reason: object) -> float:
        self._flush_asked = False
        with self._reader.caught_up() as now:
            if not self._stepped and self._ledger.last_step_end is not None:
                self._stepped, self._young_since, self._snapshot_due = True, now, 0.0
        if self._open_if_job(now):
            with self._reader.caught_up():
                checkpoints = list(checkpoint_events(self._ledger, self.wall_time))
            for event in checkpoints:
                self.emit(event)
        self._end_stretches(last_too=isinstance(reason, _Close))
        changed = self._tick_monitors()
        if self._open_if_job(now):  # again, for an event that the tick has raised
            self._end_note.tick(self._telemetry.process_folder)
            self._publish(reason, changed)
        return math.inf if isinstance(reason, _Close) else self._seconds_to_next_tick()

    def _end_stretches(self, last_too: bool) -> None:
        ledger = self._ledger
        ended = [ledger.ended_stretches.popleft() for _ in range(len(ledger.ended_stretches))]
        for stretch in ended + [ledger.stretch] * (last_too and ledger.stretch.number > 1):
            with self._reader.caught_up():
                event = stretch_event(stretch, self.wall_time(stretch.end), place.counts_batches)
            self.emit(event)

    def _seconds_to_next_tick(self) -> float:
        age, last_step_end = time.perf_counter() - self._young_since, self._ledger.last_step_end
        beats = (*BEATS, STEPPING_BEAT) if last_step_end != self._last_step_end else BEATS
        self._last_step_end = last_step_end
        return seconds_to_beat(max((beat for beat in beats if beat <= age / 8), default=BEATS[0]))

    def _open_if_job(self, now: float) -> bool:
        if not self._is_open:
            lead = self._reader.lead
            in_long_call = lead is not None and lead.current is not None and now - lead.since > LONG_CALL_SECONDS
            meeting = self._ledger.last_step_end is None and not self._closed and self._telemetry.awaits_rendezvous
            if self._events or ((self._ledger.is_job or in_long_call) and not meeting):
                self._open()
        return self._is_open

    def _open(self) -> None:
        with self._opening:  # a capture may need the folder before the first tick
            if not self._is_open:
                self._telemetry.begin()

    def _tick_monitors(self) -> bool:
        holding: list[Finding] = []
        for monitor in self._monitors:
            background.rest()
            attempt(monitor.name, monitor.tick, time.perf_counter())
            holding += attempt(monitor.name, lambda m: list(m.findings()), monitor) or ()
        raised, changed = self._findings.update(holding)
        for finding in raised:
            self.emit(finding_event(finding, self.wall_time(time.perf_counter())))
        self._events.extend(self._findings.updates(self.wall_time(time.perf_counter()), ended=self._closed))
        return changed

    def _publish(self, reason: object, changed: bool) -> None:
        now, telemetry = time.perf_counter(), self._telemetry
        keep = reason is not None or changed or now >= self._snapshot_due
        if keep or telemetry.metrics_wanted_in <= 0:
            background.rest()
            snapshot = self._snapshot(reason.ending if isinstance(reason, _Close) else None)
            self._history.add(snapshot, keep)
            telemetry.publish(snapshot, keep)
        if keep:
            self._snapshot_due = now + min(SNAPSHOT_SECONDS, (now - self._young_since) / 12)
        for _ in range(len(self._events)):
            attempt("events", telemetry.emit, self._events.popleft())
        if reason is not None or now - self._young_since > SNAPSHOTS_FIRST_SECONDS:
            attempt("spans", self._spans.emit, now, everything=reason is not None)
        if isinstance(reason, _Close):
            telemetry.close(seconds_until(reason.delivery_deadline) * 0.8)
            self._end_note.tick(telemetry.process_folder)
            if (reason.summary or telemetry.folder) and self._ledger.is_job and self.rank == 0:
                text = attempt("the summary", self._summarise, reason)
                self._summary = text if text and reason.summary else ""
        elif reason == _END_OF_TASK:
            telemetry.flush(HURRIED_DELIVERY_SECONDS)
        elif reason is not None or changed:
            telemetry.flush()

    def _snapshot(self, ending: str | None) -> Snapshot:
        with self._reader.caught_up() as now:
            state = self._state(ending)
            durations = self._metrics.take_durations()
            points = list(self._metrics.points(now, state, place.counts_batches))
        points += self._findings.points(ended=state == "finished")
        snapshot = Snapshot(self.wall_time(now), step_durations=dict(self._metrics.histograms))
        self._telemetry.record_durations(durations)
        if models.seen.parameters:
            part = {} if place.pipeline_rank is None else {names.PIPELINE_RANK: place.pipeline_rank}
            points += (
                Point(names.PARAMETERS, models.seen.parameters, part),
                Point(names.TRAINABLE, models.seen.trainable, part),
            )
        for monitor in self._monitors:
            points += attempt(monitor.name, lambda m: list(m.points()), monitor) or ()
        for point in points:
            snapshot.add(point)
        return snapshot

    def _state(self, ending: str | None) -> str:
        if ending is not None:
            return "finished" if ending == "finished" else "failed"
        if (lead := self._reader.lead) is not None and lead.since <= self._task_ended_at:
            return "finished"
        return "starting" if self._ledger.last_step_end is None else "running"

    def _summarise(self, close: _Close) -> str:
        own = self.history()
        if own is None:
            return ""
        own.ending = close.ending
        return summary.text(self.run_id, own, self._telemetry.folder, close.deadline)
