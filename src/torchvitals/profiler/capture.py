"""Capture: record a few steps with `torch.profiler` when asked, at the cost of one `stat` a tick until then."""

import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from torchvitals import names, registry
from torchvitals.guard import ignoring, is_jobs_own, say
from torchvitals.hooks.profiler import Profiler, is_safe_moment, job_is_profiling
from torchvitals.monitor import Job, Monitor
from torchvitals.records import Event, Value
from torchvitals.steps.calls import Step, StepProbe

PATH = "torch.capture.path"
STEPS = "torch.capture.steps"
PROBLEM = "torch.capture.problem"

MAX_SECONDS = 300.0  # the profiler's memory grows for as long as it runs
MAX_EMPTY_STEPS = 8
RENEW_SECONDS = 600.0
HANDOVER_SECONDS = 10.0


class Request(NamedTuple):
    name: str  # of its folder under captures/
    steps: int
    first_step: int = 0
    skip: int = 0


class CaptureMonitor(Monitor):
    name = "capture"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._mailbox = registry.Mailbox(registry.registry_folder(), os.getpid())
        self._request_file = str(self._mailbox.request)
        self._registered: tuple[object, float] | None = None
        self._closed = False
        self._probe = _Probe(job, self._reply)
        if job.settings.capture_steps:  # from the second step, as the first is all one-off work
            self._probe.accept(Request("start", job.settings.capture_steps, skip=1))

    def probes(self) -> Iterable[StepProbe]:
        return (self._probe,)

    def tick(self, now: float) -> None:
        if self._closed:
            return
        folder = self.job.run_folder
        facts = {"run": self.job.run_id, "rank": self.job.rank, "folder": folder and str(folder)}
        if self._registered is None or self._registered[0] != facts or now > self._registered[1]:
            self._register(facts, now)
        if os.access(self._request_file, os.F_OK):
            self._answer()

    def close(self) -> None:
        self._closed = True
        self._probe.close()
        registry.remove(self._mailbox.entry, self._mailbox.request)

    def _register(self, facts: Mapping[str, object], now: float) -> None:
        if self._registered is None:
            registry.sweep(self._mailbox.folder)
        self._registered = (facts, now + RENEW_SECONDS)
        script = os.path.basename(sys.argv[0]) if sys.argv else ""
        with ignoring(OSError):  # with no folder to write to, the command says that it finds no job
            self._mailbox.register({**facts, "script": script})

    def _answer(self) -> None:
        asked = self._mailbox.get(self._mailbox.request)
        registry.remove(self._mailbox.request)
        name, steps, first_step = asked.get("name"), asked.get("steps"), asked.get("first_step", 0)
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]+", name) and type(steps) is type(first_step) is int):
            return
        activity = self.job.activity()
        if asked.get("cancel"):
            self._probe.cancel(name)
        elif steps <= 0:  # the command wants to know where the ranks are, so that it can name a step for all
            self._reply(name, {"step": activity.step, "step_seconds": activity.typical_step_seconds})
        elif self._probe.accept(Request(name, steps, first_step)):
            self.job.wake()
        else:
            self._reply(name, {"problem": "another capture is under way"})

    def _reply(self, name: str, message: dict[str, object]) -> None:
        if name != "start":
            with ignoring(OSError):
                self._mailbox.put(self._mailbox.reply, {"name": name, **message})


class _Probe(StepProbe):
    name = CaptureMonitor.name

    def __init__(self, job: Job, reply: Callable[[str, dict[str, object]], None]) -> None:
        self._job = job
        self._reply = reply
        self._request: Request | None = None
        self._profiler: Profiler | None = None
        self._thread = self._first_step = self._steps = self._empty_steps = self._skipped = 0
        self._deadline = math.inf
        self._cut_short: str | None = None
        self._stopped = threading.Event()

    def accept(self, request: Request) -> bool:
        if self._request is not None:
            return False
        self._steps = self._empty_steps = self._skipped = 0
        self._cut_short = None
        self._request, self.due = request._replace(steps=min(request.steps, registry.MAX_STEPS)), 0.0
        return True

    def cancel(self, name: str) -> None:
        if self._request is not None and self._request.name == name:
            self._cut_short = "the command gave up waiting"

    def begin(self, number: int, now: float) -> bool:
        if self._request is None:
            return False
        if self._profiler is None:
            self._skipped += 1
            if self._cut_short:
                self._conclude({}, self._cut_short)
            elif number >= self._request.first_step and self._skipped > self._request.skip:
                self._start(number, now)
        if self._profiler is None or threading.get_ident() != self._thread:
            return False
        self._profiler.open_step(self._first_step + self._steps)
        return True

    def switch(self, old: int, new: int, now: float) -> None:
        if now > self._deadline:
            self._cut_short = f"a capture may last {MAX_SECONDS:.0f} s"
        if self._cut_short:
            self._finish()

    def end(self, step: Step | None, now: float) -> None:
        if step is not None:
            step.perturbed = True
        if self._profiler is None or self._request is None:
            return
        if step is None:
            self._empty_steps += 1
            if self._empty_steps > MAX_EMPTY_STEPS + 2 * self._steps:
                self._cut_short = "the job is taking no steps"
        else:
            self._steps += 1
            self._profiler.close_step()
        if self._steps >= self._request.steps or self._cut_short:
            self._finish()

    def close(self) -> None:
        self._cut_short = "the job ended"
        self._finish()
        if self._request is not None:
            self._conclude({}, self._cut_short)

    def _start(self, number: int, now: float) -> None:
        if job_is_profiling():
            self._conclude({}, "the job is running a profiler of its own")
        elif is_safe_moment():
            self._thread, self._first_step, self._deadline = threading.get_ident(), number, now + MAX_SECONDS
            self._stopped.clear()
            try:
                self._profiler = Profiler(self._give_way)
            except Exception as error:
                self._conclude({}, f"the profiler did not start: {error}")
                if is_jobs_own(error):
                    raise

    def _give_way(self) -> None:
        self._cut_short = "the job started a profiler of its own"
        self._finish()
        self._stopped.wait(0 if threading.get_ident() == self._thread else HANDOVER_SECONDS)

    def _finish(self) -> None:
        profiler, request = self._profiler, self._request
        if profiler is None or request is None or threading.get_ident() != self._thread or not is_safe_moment():
            return
        self._profiler, self._deadline = None, math.inf
        try:
            profiler.stop()
            if (folder := self._job.folder()) is None:
                raise OSError("the run folder cannot be written")
            path = (
                folder.absolute() / "captures" / request.name / f"rank{self._job.rank}.{os.getpid()}.pt.trace.json.gz"
            )
            profiler.save(path)
        except Exception as error:
            self._conclude({}, f"the trace was not saved: {error}")
            if is_jobs_own(error):
                raise
        else:
            result: dict[str, Value] = {PATH: str(path), STEPS: self._steps, names.STEP_NUMBER: self._first_step}
            self._conclude(result, self._cut_short if self._steps < request.steps else None)
        finally:
            self._stopped.set()

    def _conclude(self, result: dict[str, Value], problem: str | None) -> None:
        # `due` first: once the request is gone, the background thread may accept the next.
        self.due = math.inf
        request, self._request = self._request, None
        if PATH in result:
            body = f"captured {self._steps} step{'s' * (self._steps != 1)} in {result[PATH]}"
            body += f" (cut short: {problem})" if problem else ""
        else:
            body = f"no capture: {problem}"
        say(body)
        attributes = result | ({PROBLEM: problem} if problem else {})
        self._job.emit(Event(names.CAPTURE_EVENT, time.time(), body, attributes), urgent=True)
        if request is not None:
            reply = {"path": result.get(PATH), "first_step": result.get(names.STEP_NUMBER), "steps": self._steps}
            self._reply(request.name, {**reply, "problem": problem})
