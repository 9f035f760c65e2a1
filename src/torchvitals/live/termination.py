"""Flush on SIGTERM, and then do just what would have happened without us.

SIGINT needs nothing: it raises `KeyboardInterrupt`, and the flush at exit follows.
"""

import contextlib
import ctypes
import faulthandler
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from torchvitals.guard import attempt
from torchvitals.hooks import dynamo
from torchvitals.live import deadman

FLUSH_SECONDS = 0.8
PATIENCE_SECONDS = 0.1  # for the main thread to take the signal itself


class _Bell:
    """A pipe that gets bytes when SIGTERM arrives, even if the main thread is in native code.

    `faulthandler` rings it. Unlike the wake-up descriptor, which asyncio needs, that is for this one signal, and a
    handler that the job installs later replaces it along with ours.
    """

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.on_ring: Callable[[], None] | None = None
        # One descriptor for both ends: a reader then never sees the end of the file, whatever the job closes.
        reader, writer = os.pipe()
        self.descriptor = os.open(f"/proc/self/fd/{reader}", os.O_RDWR)
        os.close(reader)
        os.close(writer)
        if deadman.supported():
            attempt("prompt death on SIGTERM", deadman.arm, self.descriptor)
        threading.Thread(target=self._listen, name="torchvitals-sigterm", daemon=True).start()

    def _listen(self) -> None:
        poll = select.poll()
        poll.register(self.descriptor, select.POLLIN)
        if poll.poll()[0][1] == select.POLLIN:
            time.sleep(PATIENCE_SECONDS)
            if self.on_ring is not None:
                self.on_ring()


_bell: _Bell | None = None


class Termination:
    def __init__(self, flush: Callable[[float], None], end: Callable[[float], None]) -> None:
        """`flush` and `end` each take the seconds that they may use. Neither is called in a forked child."""
        self._flush, self._end, self._pid = flush, end, os.getpid()
        self._previous: Any = signal.getsignal(signal.SIGTERM)
        self._dying = threading.RLock()  # a second SIGTERM interrupts the flush, and kills at once
        self._handler = dynamo.opaque(lambda number, frame: self._on_signal(number, frame))
        self._rings = False
        # Ignored stays ignored, and so does the default in a container's first process. A native handler is not ours to move.
        default = self._previous == signal.SIG_DFL and os.getpid() != 1 and not _caught_natively()
        if threading.current_thread() is not threading.main_thread() or not (default or callable(self._previous)):
            return
        signal.signal(signal.SIGTERM, self._handler)
        if default and sys.platform == "linux":
            attempt("SIGTERM during native code", self._connect_bell)

    def remove(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if signal.getsignal(signal.SIGTERM) is self._handler:
            if self._rings:
                faulthandler.unregister(signal.SIGTERM)
            signal.signal(signal.SIGTERM, self._previous)
        elif self._rings:  # unregistering puts back the native handler that it found, so the job's is set again after
            current = signal.getsignal(signal.SIGTERM)
            faulthandler.unregister(signal.SIGTERM)
            signal.signal(signal.SIGTERM, current)
        self._rings = False

    def _connect_bell(self) -> None:
        global _bell
        if _bell is None or _bell.pid != os.getpid():
            _bell = _Bell()
        _bell.on_ring = self._die
        faulthandler.register(signal.SIGTERM, _bell.descriptor, all_threads=False, chain=True)
        self._rings = True

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # If another handler is in place, it has called ours, and the decision to exit is its own.
        if self._previous == signal.SIG_DFL and signal.getsignal(signal.SIGTERM) is self._handler:
            self._die()
            return
        if os.getpid() == self._pid:
            attempt("the flush on SIGTERM", self._flush, FLUSH_SECONDS)
        if callable(self._previous):
            self._previous(number, frame)

    def _die(self) -> None:
        with self._dying if os.getpid() == self._pid else contextlib.nullcontext():
            if os.getpid() == self._pid:
                attempt("the flush on SIGTERM", self._end, FLUSH_SECONDS)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            else:
                ctypes.CDLL(None).signal(signal.SIGTERM, None)
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(FLUSH_SECONDS)  # another thread may be the one to take the signal


def _caught_natively() -> bool:
    try:
        mask = Path("/proc/self/status").read_text().partition("SigCgt:")[2].split()[0]
    except (OSError, IndexError):
        return False
    return bool(int(mask, 16) >> (signal.SIGTERM - 1) & 1)
