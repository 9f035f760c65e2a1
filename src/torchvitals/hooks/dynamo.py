"""Keep `torch.compile` from seeing our frames, so that graphs, breaks and recompiles stay as they are.

All of this is private to torch. Where a part is missing, the caller switches its hook off rather than risk a graph.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def _eval_frame() -> Any:
    import torch

    return torch._C._dynamo.eval_frame  # loaded with torch; importing torch._dynamo itself takes seconds


def _skip(function: Callable[..., Any], callees_too: bool) -> bool:
    """Tell dynamo not to compile `function`. Returns whether it can be told about callees too."""
    api = _eval_frame()
    if not hasattr(api, "set_code_exec_strategy"):  # before torch 2.7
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
    if _skip(function, callees_too=True):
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
