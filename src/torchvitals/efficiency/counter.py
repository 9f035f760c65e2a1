"""See each operator of one step, through a dispatch mode that passes it on unchanged.

torch's `FlopCounterMode` will not do: it decomposes operators, which changes results, and it turns compilation off.
"""

import functools
import sys
from time import perf_counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchvitals.efficiency import shield, tally
from torchvitals.efficiency.formulas import ATTENTION, BATCHED, FORMULAS, LOOKS_LARGE, PRODUCTS
from torchvitals.guard import attempt
from torchvitals.hooks import dynamo
from torchvitals.hooks.autograd_graph import next_node_number, walk
from torchvitals.hooks.module import graph_task_id

PART = "counting FLOPs"
MAX_OPERATORS = 100_000

_OWN_PRODUCTS = ("triton_tem_", "cutlass_", "cutedsl_")  # how Inductor names the kernels that it writes for them
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_depth, _push, _pop = (
    torch._C._len_torch_dispatch_stack,
    torch._C._push_on_torch_dispatch_stack,
    torch._C._pop_torch_dispatch_stack,
)


def in_anothers_mode() -> bool:
    return _depth() > 0


def hidden_by_inductor() -> str | None:
    """Why compiled code may run matrix products that are no operators."""
    trees, cache = (sys.modules.get(f"torch._inductor.{name}") for name in ("cudagraph_trees", "codecache"))
    if any(
        each.tree_manager for each in getattr(getattr(trees, "local", None), "tree_manager_containers", {}).values()
    ):
        return "a CUDA graph hides its operators"
    modules = getattr(getattr(cache, "PyCodeCache", None), "modules", ())
    if any(name.startswith(_OWN_PRODUCTS) for module in list(modules) for name in vars(module)):
        return "Inductor runs matrix products or attention as kernels of its own"
    return None


class OperatorCounter(TorchDispatchMode):
    """While it is a thread's `detail`, the module and backward hooks call it too."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operators: list[tally.Operator] = []
        self.devices: set[Any] = set()
        self.calls = 0
        self._uncounted: set[str] = set()
        self._functions: set[str] = set()  # autograd functions in Python that must show some FLOPs
        self._nodes: set[str] = set()  # in which some were counted
        self._made: set[int] = set()  # the numbers of the nodes whose forward was counted
        self._handles: list[Any] = [
            shield.Shield(self, lambda *call: attempt(PART, self._count, "aten::matmul", *call))
        ]

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default would import dynamo, which takes seconds

    @property
    def uncounted(self) -> str | None:
        return min(self._uncounted | (self._functions - self._nodes), default=None)

    def switch_on(self) -> None:
        """Not `__enter__`, which tells every thread that it is in a mode."""
        if not _depth():
            _push(self)

    def switch_off(self) -> None:
        """On this thread. The job may have entered modes of its own since."""
        for mode in reversed([_pop(None) for _ in range(_depth())]):
            if mode is not self:
                _push(mode)

    def enter(self, *module_call: object) -> None:
        pass

    def leave(self) -> None:
        pass

    def before_backward(self, tensors: Any) -> None:
        roots = tensors if isinstance(tensors, list | tuple) else [tensors]
        for node in walk(getattr(root, "grad_fn", None) for root in roots):
            name = node.name()
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                self._functions |= {name} if LOOKS_LARGE.search(name) else set()
            elif shield.NODES.match(name):  # the engine puts the mode back after each node
                self._handles.append(node.register_prehook(dynamo.opaque(lambda gradients: self.switch_off())))

    def release(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    @dynamo.opaque
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        subclasses = [kind.__name__ for kind in types if kind not in _PLAIN] if types else ()
        if "DTensor" in subclasses:
            return NotImplemented  # it comes back as operators on this rank's part
        result = func(*args, **kwargs or {})
        self.calls += 1
        if (name := _if_large(func)) and "FakeTensor" not in subclasses:
            attempt(PART, self._count, name, args, result)
        return result

    def _count(self, name: str, args: tuple[Any, ...], result: Any) -> None:
        with torch._C.DisableTorchFunction():
            tensors = [value for value in args[:3] if isinstance(value, torch.Tensor)]
            if any(tensor.is_meta for tensor in tensors):
                return
            dense = all(tensor.layout is torch.strided and not tensor.is_nested for tensor in tensors)
            if name not in FORMULAS or not dense or len(self.operators) == MAX_OPERATORS:
                self._uncounted.add(name)
                return
            factors = tensors[-2:] if name in PRODUCTS and "add" in name else tensors[:2]
            shapes = [tensor.shape for tensor in factors]
            quadratic = name in ATTENTION or (name in BATCHED and len({*shapes[0][1:], *shapes[1][1:]}) < 3)
            operands = (name in PRODUCTS or name, *shapes, *(tensor.stride() for tensor in factors))
            flops, precision = FORMULAS[name](args, result), _precision(name, factors[0])
            self.devices.add(factors[0].device)
        node = torch._C._current_autograd_node() if graph_task_id() != -1 else None
        where, unseen = tally.FORWARD, 0
        if node is None or torch.is_grad_enabled():  # in backward, that is a checkpoint or `create_graph`
            newest = next_node_number()
            self._made.update(range(newest - (8 if name == "aten::matmul" else 1), newest))
        if node is not None:
            self._nodes.add(node.name())
            compiled = node.name() == "CompiledFunctionBackward"
            where = tally.WITH_GRADIENTS if torch.is_grad_enabled() else tally.COMPILED if compiled else tally.BACKWARD
            if where != tally.WITH_GRADIENTS and node._sequence_nr() not in self._made:
                unseen = self._forward_of(node, name, args, flops)
        self.operators.append(
            tally.Operator(perf_counter(), name, operands, flops, quadratic, precision, where, unseen)
        )

    def _forward_of(self, node: Any, name: str, args: tuple[Any, ...], flops: int) -> int:
        """Of a node that was made outside any module, as a loss's are, from an operator of its backward."""
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return flops // 2
        self._made.add(node._sequence_nr())
        if name == "aten::convolution_backward":
            return flops // max(1, int(sum(args[10][:2])))
        return flops if name in PRODUCTS else flops // 2


@functools.lru_cache(maxsize=2048)
def _if_large(func: Any) -> str | None:
    name: str = func.name().partition(".")[0]
    return name if name in FORMULAS or (LOOKS_LARGE.search(name) and "flatten_weight" not in name) else None


def _precision(name: str, tensor: Any) -> str:
    precision = str(tensor.dtype).removeprefix("torch.")
    if precision == "float32" and tensor.is_cuda and torch.cuda.get_device_capability(tensor.device)[0] >= 8:
        cudnn = torch.backends.cudnn
        backend: Any = cudnn.conv if "conv" in name else cudnn.rnn if "rnn" in name else torch.backends.cuda.matmul  # type: ignore[attr-defined]
        return "tf32" if backend.fp32_precision == "tf32" else precision
    return "float8" if precision.startswith("float8") else precision
