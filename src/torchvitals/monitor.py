"""The contract between the session and its monitors, each of which looks after one concern of a running job."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from torchvitals.records import Event, Finding, Point, Process
from torchvitals.settings import Settings
from torchvitals.steps.calls import StepProbe
from torchvitals.steps.tape import Thread

if TYPE_CHECKING:
    from torch.nn import Module
    from torch.optim import Optimizer

T = TypeVar("T")


class Activity(NamedTuple):
    """What the training thread is doing."""

    step: int  # the number of the step under way
    phase: str
    label: str  # the class or function being run, such as "init_process_group"; may be empty
    idle_seconds: float  # since it last entered or left a hooked call
    thread_id: int
    input_shapes: tuple[tuple[int, ...], ...]  # of the step's latest forward
    typical_step_seconds: float | None  # of recent train steps
    training: bool = True  # False while the process has only run inference
    evaluating: bool = False  # no backward will follow the latest forward
    between_steps: bool = False  # that step has not begun
    ran_out: bool = False  # the loader of the train steps has ended, and no step has followed
    pass_began: int = 0  # the number of the last train step before that loader's latest pass


class Job(Protocol):
    """What a monitor may ask of the session, from any thread."""

    settings: Settings
    ending: str | None  # set before the monitors are closed

    @property
    def rank(self) -> int: ...

    @property
    def local_ranks(self) -> int:
        """On this machine; 1 if unknown."""

    @property
    def world_size(self) -> int: ...

    @property
    def run_id(self) -> str: ...

    @property
    def launch(self) -> str:
        """The same in the ranks of this attempt, and in no other process of the machine."""

    @property
    def process_folder(self) -> Path | None:
        """This process's part of the run folder, if it has one."""

    @property
    def run_folder(self) -> Path | None:
        """If the whole run is being written there."""

    @property
    def stretch(self) -> int:
        """It grows when a new model and optimizer begin to train. No trend should be followed across that."""

    def steps(self, mode: str = "train") -> int:
        """Steps completed so far."""

    def work(self) -> tuple[tuple[int, int, int], float]:
        """Of the train steps so far: their number with the last two figures of their `Size`, and the loop's seconds."""

    def batch_size(self) -> int | None:
        """The most samples in a train step of this stretch."""

    def activity(self) -> Activity: ...

    def trainer(self) -> Thread | None:
        """The thread that the phases follow, once it has begun a step. Asking costs next to nothing."""

    def phase_seconds(self) -> Sequence[float]:
        """Host seconds by phase, so far."""

    def models(self) -> list["Module"]:
        """The outermost modules that were called and are still alive. Do not keep them."""

    def optimizers(self) -> list["Optimizer"]:
        """The optimizers that have stepped and are still alive. Do not keep them."""

    def loader_workers(self) -> dict[int, int]:
        """Worker id by PID, for the live workers of the job's loaders."""

    def shared(self, kind: Callable[[], T]) -> T:
        """The job's one object of this class, for monitors that work together. Ask when the monitor is made."""

    def history(self) -> Process | None:
        """This process's own snapshots and events, thinned to a bounded number. None before the first snapshot."""

    def emit(self, event: Event, urgent: bool = False) -> None:
        """Queue an event, which gets the step number if it has none. Urgent: send it, and all metrics, at once."""

    def folder(self) -> Path | None:
        """The run folder, made if need be, for files such as captures. None if it cannot be written."""

    def refresh(self) -> None:
        """Tick, collect findings and export now, without waiting for it."""

    def wake(self) -> None:
        """A probe's `due` was brought forward from outside its own callbacks."""

    def soon(self, errand: Callable[[], object]) -> None:
        """Have a training thread call `errand` at its next hooked call. It must not raise."""

    def wall_time(self, now: float) -> float:
        """Seconds since the epoch for a `time.perf_counter()` reading."""


class Monitor:
    """Made on a thread of ours when the job first does something, never in a launcher or loader worker.

    A monitor that raises is switched off, with one line. None may block: they share one background thread.
    """

    name = "a monitor"

    def __init__(self, job: Job) -> None:
        self.job = job

    def probes(self) -> Iterable[StepProbe]:
        return ()

    def tick(self, now: float) -> None:
        """On the background thread: every second or two, more often at first, and once more at exit."""

    def points(self) -> Iterable[Point]:
        """Current values, from what `tick` and the probes stored. Called after a tick, on the same thread."""
        return ()

    def findings(self) -> Iterable[Finding]:
        """The findings that hold now. The session turns changes into events and `torch.finding.active`."""
        return ()

    def error(self, error: BaseException) -> None:
        """On the thread that raised: an exception left a hooked call, or ended the process. Once per exception."""

    def close(self) -> None:
        """The session is ending, on the thread that ends it. `points` and `findings` are read once more."""
