"""Take another thread's stack at moments that do not depend on what it is doing.

A thread that waits for the GIL gets it when the holder lets go, or after Python's switch interval of 5 ms. Pure Python
that runs for less would never be seen. So the interval is short for a few milliseconds before each sample. It is the
job's setting: the job always reads its own value, and a value that it sets stands.
"""

import functools
import os
import random
import sys
import time
from typing import NamedTuple

from torchvitals.stacks import Stack, stack_of
from torchvitals.steps.tape import Thread

_SHORT_MICROSECONDS = 7
_LEAD_SECONDS = 0.006  # enough to get the GIL under the usual interval

_get, _set = sys.getswitchinterval, sys.setswitchinterval
_borrowed: list[float] = []  # the job's value


class Sample(NamedTuple):
    time: float
    seconds: float  # that it stands for
    phase: int
    stack: Stack


def is_possible() -> bool:
    """With no GIL, nothing would hold the thread still while its frames are read."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


class Sampler:
    def __init__(self) -> None:
        self._random = random.Random()
        if sys.getswitchinterval is _get:
            sys.getswitchinterval = _jobs_interval

    def take(self, thread: Thread, mean_gap_seconds: float) -> Sample:
        """Sleeps for a random gap first. A call that holds the GIL makes the sample late, and is owed that time too."""
        gap = self._random.expovariate(1 / mean_gap_seconds)
        due = time.perf_counter() + gap
        if gap > _LEAD_SECONDS:
            time.sleep(gap - _LEAD_SECONDS)
        _borrow()
        try:
            if (left := due - time.perf_counter()) > 0:
                time.sleep(left)
        finally:
            give_back()
        now = time.perf_counter()
        return Sample(now, mean_gap_seconds + max(now - due, 0.0), thread.phase, stack_of(thread.id))


def _borrow() -> None:
    if (theirs := _get()) * 1e6 > _SHORT_MICROSECONDS + 1:
        _borrowed[:] = [theirs]
        _set((_SHORT_MICROSECONDS + 0.5) / 1e6)  # Python keeps whole microseconds, and rounds down


def give_back() -> None:
    if _borrowed and round(_get() * 1e6) == _SHORT_MICROSECONDS:
        _set(_borrowed[0] + 0.5e-6)


@functools.wraps(_get)
def _jobs_interval() -> float:
    value = _get()
    return _borrowed[0] if _borrowed and round(value * 1e6) == _SHORT_MICROSECONDS else value


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=give_back)
