"""A background thread that does its work at intervals, or at once when asked."""

import math
import queue
import threading
import time
from collections.abc import Callable

from torchvitals.guard import attempt


class Worker:
    """`work(reason)` returns the seconds until it should run again. The reason is None when only time has passed.

    Asking takes no lock that the caller could already hold, so a signal handler may ask.
    """

    def __init__(self, name: str, part: str, work: Callable[[object], float], first_seconds: float) -> None:
        self._part, self._work = part, work
        self._requests: queue.SimpleQueue[tuple[object, threading.Lock | None]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(first_seconds,), name=name, daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # the interpreter is exiting; whoever asks will do the work
            return

    def ask(self, reason: object, wait_seconds: float = 0.0) -> bool:
        """Returns whether the work was done in time."""
        if threading.current_thread() is self._thread or (not wait_seconds and self._thread.is_alive()):
            self._requests.put((reason, None))
            return False
        if not self._thread.is_alive():
            return self._thread.ident is None and attempt(self._part, self._work, reason) is not None
        done = threading.Lock()
        done.acquire()
        self._requests.put((reason, done))
        return done.acquire(timeout=max(0.0, wait_seconds))

    def _run(self, pause_seconds: float | None) -> None:
        while pause_seconds is not None and pause_seconds < math.inf:
            try:
                reason, done = self._requests.get(timeout=max(0.0, pause_seconds))
            except queue.Empty:
                reason, done = None, None
            pause_seconds = attempt(self._part, self._work, reason)
            if done is not None:
                done.release()


def seconds_until(deadline: float) -> float:
    """Never 0, which to `Worker.ask` means not to wait."""
    return max(0.001, deadline - time.monotonic())
