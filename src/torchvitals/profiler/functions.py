"""Python functions by the time that no operator, runtime call or other function accounts for."""

import numpy as np

from torchvitals.profiler.intervals import Cover, Forest, Groups, lookup, total_by
from torchvitals.profiler.rows import largest_first, rows_of, texts
from torchvitals.profiler.steps import Steps
from torchvitals.profiler.trace import Row, Trace

MAX_FUNCTIONS = 1000
# A built-in has no file, so its time is its caller's.
_NO_FUNCTION = r"^nn\.Module: |^<built-in "


def function_rows(trace: Trace, steps: Steps) -> list[Row]:
    """Of the threads that ran operators, within the steps: another thread's waiting costs nothing."""
    operators = trace.operators.take(trace.operators.is_annotation == 0)
    threads = np.unique(operators.thread)
    frames = trace.frames.take(~trace.named(trace.frames, _NO_FUNCTION) & np.isin(trace.frames.thread, threads))
    if not len(frames):
        return []
    start, end = (times.clip(steps.start[0], steps.end[-1]) for times in (frames.start, frames.end))
    python = end - start
    for thread in threads.tolist():
        own = frames.thread == thread
        native = Cover.where(operators, operators.thread == thread) | Cover.where(
            trace.calls, trace.calls.thread == thread
        )
        python[own] -= native.within(start[own], end[own])
    parent, groups = Forest(frames).parent, Groups(frames.name)
    self_time = groups.total(np.maximum(python - total_by(parent, python, len(frames)), 0))
    outermost = lookup(frames.name, parent) != frames.name
    return rows_of(
        largest_first(self_time)[:MAX_FUNCTIONS],
        name=texts(trace.names, frames.name[groups.first]),
        calls=groups.sizes(),
        self_host_us=self_time,
        host_us=groups.total((end - start) * outermost),
    )
