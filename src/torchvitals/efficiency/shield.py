"""Hide a dispatch mode from the few operators that take another formula, which rounds differently, under any mode.

The lists come from comparing bits over torch's own samples of every operator, which `benchmarks.flops` repeats.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from torchvitals.hooks import dynamo

IS_POSSIBLE = hasattr(torch.library, "get_kernel")
NODES = re.compile(r"(Prod|Cumprod|MaskedFill|Linalg\w+|Det|Logdet|Slogdet)Backward")

_KEY = "PythonTLSSnapshot"  # the first key of a call under a mode, before a composite operator is taken apart
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _broadcasts(first: Any, second: Any) -> bool:
    return bool(first.dim() == second.dim() == 3 and first.shape[0] != second.shape[0])


_OPERATORS: dict[str, Callable[..., bool]] = {
    "matmul": _broadcasts,
    **dict.fromkeys(("linalg_svdvals", "linalg_eigvalsh", "linalg_eigvals"), lambda *args: True),
}


class Shield:
    """Until `remove`. `on_product` is told of the matrix products that the mode does not see."""

    def __init__(self, mode: Any, on_product: Callable[[tuple[Any, ...], Any], None]) -> None:
        self._mode, self._on_product = mode, on_product
        self._library = torch.library.Library("aten", "IMPL")
        for name in _OPERATORS:
            stock = torch.library.get_kernel(f"aten::{name}", _KEY)
            self._library.impl(name, functools.partial(self._call, name, stock), _KEY, with_keyset=True)

    def remove(self) -> None:
        self._library._destroy()

    @dynamo.opaque
    def _call(self, name: str, stock: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        alone = torch._C._len_torch_dispatch_stack() == 1 and torch._C._get_dispatch_stack_at(0) is self._mode
        plain = all(type(value) in _PLAIN for value in args if isinstance(value, torch.Tensor))
        if not (alone and plain and _OPERATORS[name](*args)):
            return stock.call_boxed(keys, *args, **kwargs)
        try:
            torch._C._pop_torch_dispatch_stack(None)
            result = getattr(torch.ops.aten, name).default(*args, **kwargs)
        finally:
            if not torch._C._len_torch_dispatch_stack():
                torch._C._push_on_torch_dispatch_stack(self._mode)
        if name == "matmul":
            self._on_product(args, result)
        return result
