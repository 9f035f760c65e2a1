"""Time `torch.autograd.backward`, which `Tensor.backward` calls, and the wait for other ranks at its end."""

import sys
from typing import Any

import torch

from torchvitals.guard import attempt
from torchvitals.hooks import dynamo, models, thread
from torchvitals.hooks.module import DETAIL, graph_task_id
from torchvitals.hooks.patch import Hook, Token, end_in_error
from torchvitals.hooks.thread import local
from torchvitals.timeline.steps import BACKWARD, COMMUNICATION, DATA
from torchvitals.timeline.tracker import Tracker

GRADIENT_WAIT = "timing the wait for gradients"


def install(hook: Hook) -> None:
    hook.wrap(torch.autograd, "backward", _begin, _end)


def _begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Token | None:
    # A reentrant checkpoint calls backward inside backward, on a GPU from the engine's own thread.
    tracker = thread.tracker() if graph_task_id() == -1 else None
    if tracker is None or tracker.phase in (BACKWARD, DATA):
        return None
    call = tracker.begin_backward()
    detail, handle = local.detail, None
    if detail is not None or models.seen.data_parallel:
        tensors = args[0] if args else kwargs.get("tensors")
        if detail is not None:
            attempt(DETAIL, detail.before_backward, tensors)
        if models.seen.data_parallel:
            handle = attempt(GRADIENT_WAIT, _time_gradient_wait, tracker, tensors)
    return (tracker, call, detail, handle)


def _end(token: Token, result: object, error: BaseException | None) -> None:
    tracker, call, detail, handle = token
    if handle is not None:
        handle.remove()
        if tracker.current is not call and tracker.current is not None:
            tracker.leave(tracker.current)
    if detail is not None:
        attempt(DETAIL, detail.after_backward)
    if error is None:
        tracker.leave(call)
    else:
        end_in_error(tracker, call, error)


def _time_gradient_wait(tracker: Tracker, tensors: Any) -> Any:
    """DDP waits for its all-reduces in an engine callback. One that is queued from the loss's node runs just before."""
    loss = tensors[0] if isinstance(tensors, (list, tuple)) and tensors else tensors
    node = loss.grad_fn if type(loss) is torch.Tensor else None
    compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
    if node is None or getattr(compiled_autograd, "compiled_autograd_enabled", False):  # it would trace our hook
        return None

    def gradients_are_ready() -> None:
        if tracker.phase == BACKWARD:
            attempt(GRADIENT_WAIT, tracker.enter, COMMUNICATION, "gradients")

    def on_first_node(gradients: object) -> None:
        queue = torch.autograd.Variable._execution_engine.queue_callback
        attempt(GRADIENT_WAIT, queue, dynamo.opaque(gradients_are_ready))

    return node.register_prehook(dynamo.opaque(on_first_node))
