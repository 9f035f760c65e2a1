"""How a run was set up, as a `torch.setup` event, and back. It never holds the command line."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torchvitals import names
from torchvitals.records import Event, Process


class Setup(NamedTuple):
    """None means not known."""

    batch_size: int | None = None  # samples in a step of one rank
    learning_rate: float | None = None  # before any schedule
    precision: str | None = None
    compiled: bool | None = None
    device: str | None = None
    torch_version: str | None = None
    git_commit: str | None = None
    optimizer: str | None = None
    fused: bool | None = None  # None if the optimizer has no such option
    flops_left_out: str | None = None


def to_event(setup: Setup, time: float) -> Event:
    known = {f"{names.SETUP_EVENT}.{key}": value for key, value in setup._asdict().items() if value is not None}
    return Event(names.SETUP_EVENT, time, f"Training on {setup.device} with torch {setup.torch_version}", known)


def latest(processes: Iterable[Process]) -> Setup:
    events = [event for process in processes for event in process.events if event.name == names.SETUP_EVENT]
    values: list[Any] = [events[-1].attributes.get(f"{names.SETUP_EVENT}.{key}") for key in Setup._fields if events]
    return Setup(*values)
