"""GPU readings from NVML, which is polled on a thread of its own because any of its calls can hang.

NVML is never shut down: that crashes with a call in flight, and the job may be using it too.
"""

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torchvitals.background import start_thread
from torchvitals.gpu import nvml_queries
from torchvitals.gpu.nvml_queries import Device, Query, Values
from torchvitals.shadowed import standard_modules

_HUNG_SECONDS = 1.0
_MAX_HUNG_THREADS = 4  # past this, the calls are queueing on the driver's lock, and more threads would too
_STALE_SECONDS = 5.0
_REST_PER_SECOND_SPENT = 20
_MAX_REST_SECONDS = 60.0
_FORK_WAIT_SECONDS = 0.05


@dataclass(frozen=True)
class Gpu:
    """The latest readings of a GPU or MIG instance. What is None or empty could not be read; `missing` says why."""

    uuid: str
    index: int
    name: str | None = None
    memory_total: int | None = None
    memory_used: int | None = None
    memory_free: int | None = None
    utilization: float | None = None  # 0 to 1, as are the next two
    sm_activity: float | None = None
    tensor_activity: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    default_power_limit_watts: float | None = None
    energy_joules: float | None = None  # since polling began, as are traffic and XID errors
    celsius: float | None = None
    clock_hertz: Mapping[str, float] = field(default_factory=dict)  # by domain
    clock_limit_hertz: Mapping[str, float] = field(default_factory=dict)
    throttled: Mapping[str, bool] = field(default_factory=dict)  # by reason
    ecc_corrected: int | None = None  # since the driver was loaded
    ecc_uncorrected: int | None = None
    xid_errors: int | None = None
    # These three outlast the GPU's answers.
    xids: Mapping[int, int] = field(default_factory=dict)  # how often each number came
    new_ecc_errors: int = 0  # uncorrected ones, since polling began
    lost: bool = False
    pcie_bytes: Mapping[str, int] = field(default_factory=dict)  # by direction
    nvlink_bytes: Mapping[str, int] = field(default_factory=dict)
    process_memory: Mapping[int, int | None] | None = None  # by PID, which in a container may be the host's
    process_utilization: Mapping[int, float] | None = None  # by PID, 0 to 1; an idle process is left out
    missing: Mapping[str, str] = field(default_factory=dict)  # the reason, by query


class _Task:
    """One call to repeat, with its latest answer."""

    def __init__(self, call: Callable[[], Values], period: float) -> None:
        self.call = call
        self.period = self._longest_period = period
        self.due = 0.0  # infinite while the call is in flight, and once there is no more to ask
        self.values: Values = {}
        self.expires = 0.0
        self.problem: str | None = "NVML has not answered yet"
        self.failures = 0
        self.tried = False

    def run(self) -> None:
        started = time.monotonic()
        try:
            values, problem = self.call(), None
        except Exception as error:
            values, problem = {}, str(error) or type(error).__name__
        now = time.monotonic()
        self.period = self._longest_period / values.pop(nvml_queries.HASTE, 1)
        self.failures = self.failures + 1 if problem else 0
        rest = min((now - started) * _REST_PER_SECOND_SPENT, _MAX_REST_SECONDS)
        if problem:
            rest = max(rest, min(min(self.period, 1.0) * 2 ** min(self.failures, 10), _MAX_REST_SECONDS))
        else:
            rest = max(rest, self.period)
        self.values, self.problem, self.expires = values, problem, now + self.period + _STALE_SECONDS
        self.due, self.tried = started + rest, True

    def why_missing(self, now: float) -> str | None:
        return self.problem or ("NVML is slow or hung" if now > self.expires else None)


class _Worker:
    thread: threading.Thread

    def __init__(self) -> None:
        self.calling = threading.Lock()
        self.call_started = math.inf
        self.task: _Task | None = None


class NvmlPoller:
    """Polls every GPU, or only those that it is told to `follow`. No method but `wait` blocks."""

    def __init__(self, *, every_device: bool = False, interval: float = 1.0) -> None:
        self._every_device = every_device
        self._interval = interval
        self._queries = nvml_queries.QUERIES_BY_PROCESS if every_device else nvml_queries.QUERIES
        self._nvml: Any = None
        self._start_up = _Task(self._initialise, math.inf)
        self._version = _Task(self._read_versions, math.inf)
        self._tasks = [self._start_up]
        self._searches: dict[str, _Task] = {}
        self._devices: dict[str, tuple[Device, dict[Query, _Task]]] = {}  # by the UUID that was asked for
        self._hung: list[_Worker] = []
        self._closed = False
        self._wake = threading.Event()
        self._start_worker()
        _pollers.add(self)

    @property
    def problem(self) -> str | None:
        """Why NVML as a whole gives nothing."""
        return self._start_up.problem

    @property
    def driver_version(self) -> str | None:
        return self._version.values.get("driver")

    @property
    def cuda_version(self) -> str | None:
        """The newest CUDA that the driver supports."""
        return self._version.values.get("cuda")

    def follow(self, uuid: str) -> None:
        """Poll the device that CUDA calls `uuid`, which has no prefix."""
        if uuid not in self._searches:
            task = self._searches[uuid] = _Task(partial(self._find, uuid), math.inf)
            self._tasks.append(task)
            self._wake.set()

    def read(self) -> list[Gpu]:
        """The devices found so far, in NVML's order or in that of `follow`."""
        self._replace_hung_worker()
        return [gpu for uuid in list(self._devices) if (gpu := self.read_one(uuid))]

    def read_one(self, uuid: str) -> Gpu | None:
        self._replace_hung_worker()
        if uuid not in self._devices:
            return None
        device, tasks = self._devices[uuid]
        now = time.monotonic()
        values, missing = {}, {}
        for query, task in tasks.items():
            if reason := task.why_missing(now):
                missing[query.name] = reason
            else:
                values.update(task.values)
        values |= {"xids": dict(device.xids), "new_ecc_errors": device.new_ecc_errors, "lost": device.lost}
        return Gpu(device.uuid, device.index, missing=missing, **values)

    def refuses_memory(self, uuid: str) -> bool:
        """As on a GPU that shares the host's memory, or with no NVML at all."""
        task = self._devices[uuid][1][nvml_queries.MEMORY] if uuid in self._devices else self._searches[uuid]
        return bool(task.failures or self._start_up.failures)

    def ask_about_faults(self) -> None:
        """Ahead of their time. `wait` then waits for the answers."""
        for _, tasks in list(self._devices.values()):
            for task in (tasks[query] for query in nvml_queries.FAULTS):
                if task.due < math.inf:
                    task.due, task.tried = 0.0, False
        self._wake.set()

    def free_bytes(self, uuid: str, since: float) -> int | None:
        """If they have been read since then, on the monotonic clock. Cheap enough for the training thread."""
        asked, free = self._devices[uuid][0].free if uuid in self._devices else (0.0, 0)
        return free if asked > since else None

    def why_not_found(self, uuid: str) -> str | None:
        return self.problem or self._searches[uuid].problem

    def wait(self, timeout: float) -> bool:
        """Wait until each value has been asked for once. False if time ran out."""
        deadline = time.monotonic() + timeout
        while not (self._start_up.tried and (self.problem or all(task.tried for task in self._tasks))):
            if time.monotonic() > deadline:
                return False
            self._replace_hung_worker()
            time.sleep(0.005)
        return True

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _initialise(self) -> Values:
        with standard_modules():
            import pynvml

        pynvml.nvmlInit()
        self._nvml = pynvml
        if self._every_device:
            for device in nvml_queries.every_device(pynvml):
                self._add(device.uuid, device)
        self._tasks.append(self._version)
        return {}

    def _read_versions(self) -> Values:
        cuda = self._nvml.nvmlSystemGetCudaDriverVersion_v2()
        return {"driver": self._nvml.nvmlSystemGetDriverVersion(), "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}"}

    def _find(self, uuid: str) -> Values:
        self._add(uuid, nvml_queries.device_with(self._nvml, uuid))
        return {}

    def _add(self, uuid: str, device: Device) -> None:
        tasks = {query: _Task(partial(device.ask, query), query.period * self._interval) for query in self._queries}
        self._devices[uuid] = (device, tasks)
        self._tasks.extend(tasks.values())

    def _start_worker(self) -> None:
        self._worker = _Worker()
        self._worker.thread = start_thread("torchvitals-nvml", partial(self._work, self._worker))

    def _work(self, worker: _Worker) -> None:
        while not self._closed and self._worker is worker:
            self._wake.clear()
            tasks = [self._start_up] if self.problem else self._tasks
            task = min(tasks, key=lambda task: task.due)
            delay = task.due - time.monotonic()
            if delay > min(self._interval, 4 * task.period) / 10:  # what is nearly due goes now, to share one wake-up
                self._wake.wait(min(delay, _MAX_REST_SECONDS))
                continue
            with worker.calling:
                task.due, worker.task, worker.call_started = math.inf, task, time.monotonic()
                task.run()
                worker.call_started = math.inf
        self._wake.set()  # if this worker had hung, its task is now its successor's

    def _replace_hung_worker(self) -> None:
        """Leave a hung call to its thread, and ask the other questions on a new one."""
        worker = self._worker
        if time.monotonic() - worker.call_started < _HUNG_SECONDS or self._closed or worker.task is self._start_up:
            return
        self._hung = [hung for hung in self._hung if hung.thread.is_alive()]
        if len(self._hung) < _MAX_HUNG_THREADS:
            self._hung.append(worker)
            self._start_worker()


_pollers: "weakref.WeakSet[NvmlPoller]" = weakref.WeakSet()
_paused: dict[int, list[_Worker]] = {}  # by the thread that is forking


def _pause_for_fork() -> None:
    """A child that is forked during a call inherits NVML's lock held, and would hang if it used NVML itself."""
    paused = _paused[threading.get_ident()] = []
    for poller in list(_pollers):
        worker = poller._worker
        slow = time.monotonic() - worker.call_started > _FORK_WAIT_SECONDS
        if not slow and worker.calling.acquire(timeout=_FORK_WAIT_SECONDS):
            paused.append(worker)


def _resume_after_fork() -> None:
    for worker in _paused.pop(threading.get_ident(), ()):
        worker.calling.release()


def _stop_in_child() -> None:
    for poller in list(_pollers):
        poller._closed = True
    _pollers.clear()
    _paused.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_for_fork, after_in_parent=_resume_after_fork, after_in_child=_stop_in_child)
