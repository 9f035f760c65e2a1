"""Read single numbers from tensors without making the host wait for a GPU.

A number on the host is read at once. One on a GPU is copied, without blocking, over a mark in pinned memory. Another
thread sees when the mark is gone, and makes no call to CUDA.
Call all but `only` and `collect` with torch functions disabled.
"""

import ctypes
import struct
from collections import deque
from typing import Any

import torch

from torchvitals.hooks.cuda import events_allowed

SLOTS = 8192
_MARK = 0x7FC5A5A5  # a NaN that no arithmetic gives
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHECKSUM_BITS = 24  # which a float32 holds exactly
_dispatch_modes, _transforms = torch._C._len_torch_dispatch_stack, torch._C._are_functorch_transforms_active
_Tensor, _function_modes = torch.Tensor, torch._C._is_torch_function_mode_enabled
_profiling = torch._C._autograd._profiler_enabled  # our operators would show in the job's trace
_float_at, _float32, _strided = ctypes.c_float.from_address, torch.float32, torch.strided
_DOUBLE = struct.Struct("d")

Later = bytearray
"""Room for a number that is on its way from the GPU. An object of our own for each would set off the job's garbage
collections, which do not count these."""

Reading = float | Later | None


def number(reading: Reading) -> float | None:
    """Once it has been collected."""
    return _DOUBLE.unpack(reading)[0] if isinstance(reading, Later) else reading


def local(tensor: Any) -> Any:
    """This rank's part of it, or None if there is nothing that can be read harmlessly."""
    if type(tensor) not in _PLAIN:
        tensor = vars(tensor).get("_local_tensor") if type(tensor).__name__ == "DTensor" else None
    readable = type(tensor) in _PLAIN and tensor.layout is _strided and not tensor.is_nested and tensor.numel()
    if not readable or _dispatch_modes() or _transforms():  # our operators would join the job's graph
        return None
    # FSDP frees the storage of a weight between its uses.
    return tensor if (tensor.is_cpu or tensor.is_cuda) and tensor.untyped_storage().nbytes() else None


def _operand(tensor: Any) -> Any:
    if (tensor := local(tensor)) is None or _profiling():
        return None
    return None if tensor.is_cuda and torch.cuda.is_current_stream_capturing() else tensor.detach()


def _floats(tensor: Any) -> Any:
    tensor = _operand(tensor)
    return tensor if tensor is not None and tensor.is_floating_point() and tensor.element_size() > 1 else None


class Scalars:
    def __init__(self) -> None:
        self.asked = self.collected = 0  # numbers on a GPU
        self._pinned: Any = None
        self._free: list[tuple[Any, int]] = []  # a view of one slot, and its address
        self._waiting: deque[Any] = deque()  # flat: a slot, its `Later`, and a reading to add to it
        self._made = 0

    def only(self, tensor: Any, plus: Reading = None) -> Reading:
        """Its one element, or `plus` if it is no such tensor. This runs at every step, so it asks little of torch."""
        if type(tensor) is not _Tensor:  # a rank's part of a sharded one is not the whole
            return plus
        if plus is None and not _function_modes() and tensor.is_cpu and tensor.dtype is _float32 and not tensor.ndim:
            return None if _transforms() else _float_at(tensor.data_ptr()).value
        with torch._C.DisableTorchFunction():
            return self.first(tensor, plus) if tensor.numel() == 1 else plus

    def first(self, tensor: Any, plus: Reading = None) -> Reading:
        """The first element."""
        if (tensor := local(tensor)) is None:
            return None
        if tensor.is_cpu and tensor.dtype is _float32:
            value = _float_at(tensor.data_ptr()).value
        elif tensor.is_complex() or _profiling():
            return None
        elif tensor.is_cpu:
            value = float(tensor.detach().as_strided((), ()))
        else:
            return self._copy(tensor.detach().as_strided((), ()), plus)
        return value + plus if isinstance(plus, float) else value

    def total(self, tensor: Any) -> Reading:
        """Finite only if every element is."""
        tensor = _floats(tensor)
        return None if tensor is None else self.first(tensor.sum(dtype=_float32))

    def largest(self, tensor: Any) -> Reading:
        tensor = _floats(tensor)
        return None if tensor is None else self.first(torch.linalg.vector_norm(tensor, float("inf")))

    def checksum(self, tensor: Any, elements: int) -> Reading:
        """Of the bits of its first elements, so that the least change shows."""
        tensor = _operand(tensor)
        if tensor is None or not tensor.is_contiguous() or tensor.is_complex() or tensor.is_quantized:
            return None
        kind = _INTEGERS[tensor.element_size()]
        total = tensor.view(-1)[:elements].view(kind).sum(dtype=kind)
        if kind in (torch.int32, torch.int64):
            total = total % (2**_CHECKSUM_BITS - 3)
        return self.first(total.float())

    def collect(self, most: int) -> None:
        """On any one thread."""
        waiting = self._waiting
        for _ in range(min(len(waiting) // 3, most)):
            if (bits := ctypes.c_uint32.from_address(waiting[0][1])).value == _MARK:
                return
            slot, later, plus = waiting.popleft(), waiting.popleft(), waiting.popleft()
            _DOUBLE.pack_into(later, 0, _float_at(slot[1]).value + (number(plus) or 0.0))
            bits.value = _MARK
            self._free.append(slot)
            self.collected += 1

    def _copy(self, scalar: Any, plus: Reading) -> Later | None:
        with events_allowed() as allowed:  # in a capture, the copy would become a part of the graph
            if not allowed or not (self._free or self._add_slot()):
                return None
            slot, later = self._free.pop(), Later(_DOUBLE.size)
            slot[0].copy_(scalar, non_blocking=True)
        self._waiting.extend((slot, later, plus))
        self.asked += 1
        return later

    def _add_slot(self) -> bool:
        if self._made == SLOTS:
            return False
        with torch.inference_mode(False):
            if self._pinned is None:
                self._pinned = torch.empty(SLOTS, dtype=_float32, device="cpu", pin_memory=True)
            view = self._pinned[self._made]
        ctypes.c_uint32.from_address(view.data_ptr()).value = _MARK
        self._made += 1
        self._free.append((view, view.data_ptr()))
        return True
