"""Keep `torch.compile` from seeing our frames, so that graphs, breaks and recompiles stay as they are.

All of this is private to torch, so each part is detected.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def _eval_frame() -> Any:
    import torch

    # Loaded with torch; importing torch._dynamo itself takes seconds.
    return getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)


def _has(*names: str) -> bool:
    return all(hasattr(_eval_frame(), name) for name in names)


def _has_strategies() -> bool:
    return _has("set_code_exec_strategy", "_FrameAction", "_FrameExecStrategy")  # from torch 2.7


def can_hide() -> bool:
    return _has_strategies() or _has("skip_code", "set_eval_frame")


def _skip(function: Callable[..., Any], callees_too: bool) -> bool:
    """Tell dynamo not to compile `function`. Returns whether it can be told about callees too."""
    api = _eval_frame()
    if not _has_strategies():
        if can_hide():
            api.skip_code(function.__code__)
        return False
    action = api._FrameAction
    callees = action.SKIP if callees_too else action.DEFAULT
    api.set_code_exec_strategy(function.__code__, api._FrameExecStrategy(action.SKIP, callees))
    return True


def transparent(function: F) -> F:
    """For a wrapper: it runs as plain Python, and what it calls is compiled as if it were not there."""
    _skip(function, callees_too=False)
    return function


def opaque(function: F) -> F:
    """For bookkeeping: neither it nor anything that it calls is compiled."""
    if _skip(function, callees_too=True) or not can_hide():
        return function
    set_eval_frame = _eval_frame().set_eval_frame

    @functools.wraps(function)
    def without_dynamo(*args: Any) -> Any:
        before = set_eval_frame(None)
        try:
            return function(*args)
        finally:
            set_eval_frame(before)

    return cast(F, transparent(without_dynamo))
