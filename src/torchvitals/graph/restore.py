"""Put back whatever a trial run of a model changes."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

_FSDP_MARKS = ("_is_fsdp_managed_module", "_fsdp_wrapped_module")


class Originals:
    """Remembers each thing before its first change. Of large tensors, only those that the run writes are copied."""

    def __init__(self) -> None:
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._storages: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        self._gradients: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}

    def keep_module(self, root: torch.nn.Module) -> None:
        # FSDP swaps parameters in and out, and keeps track of that elsewhere: putting them back would confuse it.
        sharded = any(name in vars(module) for module in root.modules() for name in _FSDP_MARKS)
        for module in () if sharded else root.modules():
            self._keep_container(vars(module))
            for value in vars(module).values():  # the tables of parameters and buffers, and the user's own caches
                if isinstance(value, dict | list | set):
                    self._keep_container(value)
        for buffer in root.buffers():  # batch norm writes its statistics without declaring it
            self.keep_values(buffer)
        for parameter in root.parameters():
            self.keep_gradient(parameter)

    def keep_values(self, tensor: torch.Tensor) -> None:
        storage = storage_of(tensor)
        if storage is not None and not tensor.is_meta and storage._cdata not in self._storages:
            self._storages[storage._cdata] = storage, storage.clone()

    def keep_gradient(self, leaf: torch.Tensor) -> None:
        if leaf.is_leaf and id(leaf) not in self._gradients:
            self._gradients[id(leaf)] = leaf, leaf.grad
            leaf.grad = None
            if hooks := getattr(leaf, "_post_accumulate_grad_hooks", None):  # may be an optimizer's step
                self._keep_container(hooks)
                hooks.clear()

    def _keep_container(self, container: Any) -> None:
        if id(container) not in self._containers:
            copy = list(container.items() if isinstance(container, dict) else container)
            self._containers[id(container)] = container, copy

    def restore(self) -> None:
        for storage, copy in self._storages.values():
            if storage.nbytes() == copy.nbytes():
                storage.copy_(copy)
        for leaf, gradient in self._gradients.values():
            leaf.grad = gradient
        for container, copy in self._containers.values():
            if _differs(container, copy):
                container.clear()
                refill = container.extend if isinstance(container, list) else container.update
                refill(dict(copy) if isinstance(container, dict) else copy)


def _differs(container: Any, copy: list[Any]) -> bool:
    """By identity, as tensors have no truth value. A container that is unchanged may well be read-only."""
    if len(container) != len(copy):
        return True
    if isinstance(container, dict):
        return any(key not in container or container[key] is not value for key, value in copy)
    return any(now is not before for now, before in zip(container, copy, strict=True))


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None for tensors with no memory of their own: sparse ones, and wrappers such as DTensor."""
    if tensor.layout != torch.strided or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return None
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return None


@contextlib.contextmanager
def random_state_kept() -> Iterator[None]:
    numpy_random = sys.modules.get("numpy.random")
    python_state, numpy_state = random.getstate(), numpy_random.get_state() if numpy_random else None
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices=devices, device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        if numpy_random:
            numpy_random.set_state(numpy_state)
