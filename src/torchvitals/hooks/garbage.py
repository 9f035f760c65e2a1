"""Time Python's garbage collections, which stop every thread."""

import gc
from time import perf_counter

from torchvitals.hooks import dynamo
from torchvitals.hooks.patch import Hook
from torchvitals.hooks.thread import link


def install(hook: Hook) -> None:
    started = 0.0

    def on_collection(stage: str, info: dict[str, int]) -> None:
        nonlocal started
        if stage == "start":
            started = perf_counter()
        elif link.ledger is not None and link.ledger.lead is not None and started:
            link.ledger.lead.note_gc(started, perf_counter())

    callback = dynamo.opaque(on_collection)
    gc.callbacks.append(callback)
    hook.targets.append("gc.callbacks")
    hook.on_remove = lambda: gc.callbacks.remove(callback)
