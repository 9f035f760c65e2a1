"""Run a function when the process ends."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable

from torchvitals.guard import attempt


def at_exit(function: Callable[[], None]) -> None:
    """It runs once, before those registered earlier, and only in this process."""
    waiting = {os.getpid()}

    def run() -> None:
        if os.getpid() in waiting:
            waiting.clear()
            with contextlib.suppress(KeyboardInterrupt):  # someone who will not wait needs no traceback of ours
                attempt("the flush at exit", function)

    atexit.register(run)
    # A forked child of multiprocessing skips atexit, but runs these.
    if in_multiprocessing_child():
        sys.modules["multiprocessing.util"].Finalize(None, run, exitpriority=1000)


def in_multiprocessing_child() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return process is not None and process.parent_process() is not None and "multiprocessing.util" in sys.modules
