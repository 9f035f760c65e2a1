"""Run a model once under a dispatch mode, which sees every operator of forward and backward, on any device."""

import bisect
import contextlib
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from torchvitals.errors import TorchVitalsError
from torchvitals.graph.builder import Builder, Scope
from torchvitals.graph.document import OpGraph
from torchvitals.graph.format import is_collective
from torchvitals.graph.restore import Originals, random_state_kept
from torchvitals.hooks.autograd_graph import next_node_number, walk
from torchvitals.steps.tape import unobserved


def record(model: Callable[..., Any], inputs: tuple[Any, ...], keyword_inputs: dict[str, Any]) -> OpGraph:
    if not callable(model):
        raise TypeError(f"visualize needs a module or a function, not {type(model).__name__}")
    model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    if isinstance(model, torch.nn.Module) and any(map(torch.nn.parameter.is_lazy, model.parameters())):
        raise TorchVitalsError("the model has lazy parameters, which a run would create: call it once first")
    originals = Originals()
    recorder = _Recorder(originals)
    # Detached, so that backward stops at the inputs and leaves their own graphs and gradients alone.
    inputs, keyword_inputs = tree_map_only(torch.Tensor, _detached, (inputs, keyword_inputs))
    for name, value in (*enumerate(inputs), *keyword_inputs.items()):
        for tensor in _tensors(value):
            recorder.builder.name(tensor, f"input {name}")
    try:
        with unobserved(), random_state_kept(), _eager(), recorder.following_modules():
            if isinstance(model, torch.nn.Module):
                recorder.adopt(model)
            with recorder:
                output = model(*inputs, **keyword_inputs)  # kept through backward, as a training loop keeps it
            roots = _backward_roots(output, recorder.builder)
            for node in walk(root.grad_fn for root in roots):
                if hasattr(node, "variable"):  # a leaf, perhaps one that no module owns
                    originals.keep_gradient(node.variable)
            if roots:
                recorder.start_backward()
                with recorder:
                    torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
        nodes = recorder.finish()
    finally:
        originals.restore()
    if not nodes:
        raise TorchVitalsError("the model ran no operator, so there is nothing to draw")
    return OpGraph(nodes, getattr(model, "__name__", type(model).__name__))


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, originals: Originals) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.builder = Builder()
        self._originals = originals
        self._thread = threading.get_ident()
        self._lock = threading.RLock()  # backward has a thread for each device
        self._paths: dict[int, str] = {}
        self._parameters: dict[str, torch.Tensor] = {}
        self._direction = "forward"
        self._scope: Scope | None = None
        # Autograd numbers its nodes as forward makes them, so a node's number tells which module made it.
        self._numbers: list[int] = []
        self._scopes: list[Scope | None] = []
        self._enter_scope(None)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled during the run, and the default would spend seconds importing dynamo

    def adopt(self, root: torch.nn.Module) -> None:
        prefix = type(root).__name__ if self._paths else ""
        with _disable_current_modes():
            self._originals.keep_module(root)
        for path, module in root.named_modules(prefix=prefix):
            self._paths.setdefault(id(module), path)
        self._parameters.update(root.named_parameters(prefix))
        for name, tensor in (*root.named_parameters(prefix), *root.named_buffers(prefix)):
            self.builder.name(tensor, name)

    @contextlib.contextmanager
    def following_modules(self) -> Iterator[None]:
        # Global hooks, because hooks on the modules themselves would turn off the transformer's fused path.
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
            yield

    def start_backward(self) -> None:
        self._direction = "backward"
        self._enter_scope(None)

    def finish(self) -> list[dict[str, Any]]:
        for name, parameter in self._parameters.items():
            if parameter.is_leaf and parameter.grad is not None:
                self.builder.name(parameter.grad, f"{name}.grad")
        return self.builder.finish()

    def _enter(self, module: torch.nn.Module, _: object) -> None:
        if self._direction == "forward" and threading.get_ident() == self._thread:
            if id(module) not in self._paths:
                self.adopt(module)
            self._enter_scope(self.builder.scope(type(module).__name__, self._paths[id(module)], self._scope))

    def _leave(self, module: object, inputs: object, output: object) -> None:
        if self._direction == "forward" and threading.get_ident() == self._thread and self._scope:
            for tensor in _tensors(output)[:1]:
                self.builder.returned(self._scope, tensor)
            self._enter_scope(self._scope.parent)

    def _enter_scope(self, scope: Scope | None) -> None:
        self._scope = scope
        self._numbers.append(next_node_number())
        self._scopes.append(scope)

    def _current_scope(self) -> Scope | None:
        if self._direction == "backward":
            node = torch._C._current_autograd_node()
            if node is None:
                self._scope = None
            elif self._numbers[0] <= (number := node._sequence_nr()) < self._numbers[-1]:
                self._scope = self._scopes[bisect.bisect_right(self._numbers, number) - 1]
            # Otherwise it stores a gradient or recomputes a checkpoint, on behalf of the node before it.
        return self._scope

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind.__name__ in ("DTensor", "AsyncCollectiveTensor") for kind in types):
            return NotImplemented  # it comes back as operators on local tensors, and collectives
        label = func.name().partition(".")[0]
        written = _written(func, label, args, kwargs)
        for tensor in written:
            if self.builder.is_foreign(tensor):
                self._originals.keep_values(tensor)
        start = time.perf_counter_ns()
        result = func(*args, **kwargs)
        microseconds = (time.perf_counter_ns() - start) // 1000
        inputs, outputs = _tensors((args, kwargs)), _tensors(result)
        with self._lock:
            if label == "aten::lift_fresh":  # torch.tensor(...) announces what it has just made
                inputs = []
            for tensor in inputs:
                self.builder.existing(tensor)
            results = written + [tensor for tensor in outputs if not self.builder.knows(tensor)]
            is_view = outputs and not results
            if is_collective(label) or ((inputs or results) and not is_view):
                where = self._direction, self._current_scope()
                node = self.builder.operator(label, where, microseconds, inputs, results)
                if autograd_node := torch._C._current_autograd_node():
                    node["info"]["name"] = autograd_node.name().rpartition("::")[2]
        return result


def _written(func: Any, label: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    if label.startswith("c10d::") and label.endswith("_"):  # their schemas do not say so
        return _tensors(args[0])
    if not hasattr(func, "_schema") or not func._schema.is_mutable or torch.Tag.inplace_view in func.tags:
        return []
    return _tensors(
        [
            args[position] if position < len(args) else kwargs.get(argument.name)
            for position, argument in enumerate(func._schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]
    )


def _tensors(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _detached(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.requires_grad:
        return tensor
    leaf = tensor.detach().requires_grad_()
    return leaf if tensor.is_leaf else leaf.clone()  # the model may write to a non-leaf in place


def _backward_roots(output: Any, builder: Builder) -> list[torch.Tensor]:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, torch.Tensor):
        builder.name(loss, "loss")
        tensors = [loss]
    else:
        tensors = _tensors(output) or _tensors(getattr(output, "__dict__", None))  # a dataclass
        for tensor in tensors:
            builder.name(tensor, "output")
    return [tensor for tensor in tensors if tensor.grad_fn is not None]


def _eager() -> contextlib.AbstractContextManager[object]:
    """Run compiled parts eagerly, so that their operators show and their caches stay as they are."""
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        stance: contextlib.AbstractContextManager[object] = torch.compiler.set_stance("force_eager")
        return stance
    return contextlib.nullcontext()
