"""Time the outermost optimizer step.

We wrap each class's `step` just after torch does. Global step hooks vanish under a compiled step and miss exceptions,
and patching an instance trips the learning-rate scheduler's warning.
"""

import functools
import gc
from typing import Any

import torch

from torchvitals.guard import attempt
from torchvitals.hooks import census, thread
from torchvitals.hooks.patch import Hook, Token, end_in_error
from torchvitals.timeline.steps import OPTIMIZER, Call

_MARK = "_torchvitals_hook"


def install(hook: Hook, late: bool) -> None:
    patch_step_function = torch.optim.Optimizer._patch_step_function

    @functools.wraps(patch_step_function)
    def on_new_optimizer(self: Any) -> None:
        patch_step_function(self)
        if not torch.compiler.is_dynamo_compiling() and hook.on:
            attempt(hook.name, _adopt, hook, self)

    hook.replace(torch.optim.Optimizer, "_patch_step_function", on_new_optimizer)
    # A step that the scaler skips never reaches the optimizer, but is a step all the same.
    hook.wrap(torch.amp.GradScaler, "step", _begin_scaled, _end)
    if late:
        for thing in gc.get_objects():
            if issubclass(type(thing), torch.optim.Optimizer) and hasattr(type(thing).step, "hooked"):
                _adopt(hook, thing)


def _adopt(hook: Hook, optimizer: Any) -> None:
    kind = type(optimizer)
    if id(optimizer) not in census.optimizers.facts:
        census.optimizers.add(optimizer, False)
    if getattr(kind.step, _MARK, None) is not hook:
        hook.wrap(kind, "step", _begin, _end)
        setattr(kind.step, _MARK, hook)
    # A scheduler that was made before us calls the class's old `step`, which it holds in a closure.
    scheduled = vars(optimizer).get("step")
    for cell in getattr(scheduled, "__closure__", None) or ():
        if cell.cell_contents is getattr(scheduled, "__wrapped__", None):
            cell.cell_contents = kind.step


def _begin(args: tuple[Any, ...], kwargs: dict[str, Any], scaled: bool = False) -> Token | None:
    tracker = thread.tracker()
    if tracker is None or not args:
        return None
    optimizer = args[0]
    outer: Call | None = tracker.current
    while outer is not None:
        if outer.phase == OPTIMIZER:  # under a scaler, ZeRO or `super().step()`
            outer.info = (outer.info[0], False)
            return None
        outer = outer.outer
    key, known = id(optimizer), census.optimizers.facts
    if known.get(key) is False:
        known[key] = True
    tracker.live_optimizers = len(known)
    groups = getattr(optimizer, "param_groups", None)
    rate = groups[0].get("lr") if groups else None
    info = (rate if isinstance(rate, (float, int)) else None, scaled)  # reading a tensor's value would synchronise
    return (tracker, tracker.begin_optimizer(key, type(optimizer).__name__, info), key)


def _begin_scaled(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Token | None:
    return _begin(args[1:2] or (kwargs.get("optimizer"),), kwargs, scaled=True)


def _end(token: Token, result: object, error: BaseException | None) -> None:
    tracker, call, key = token
    if error is None:
        tracker.end_optimizer(call, key)
    else:
        end_in_error(tracker, call, error)
