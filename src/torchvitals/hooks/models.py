"""What the module hook needs to know about an outermost module. It is worked out once for each."""

from typing import Any

import torch

from torchvitals.hooks import census

_WRAPPERS = ("OptimizedModule", "DistributedDataParallel", "DataParallel")
MAX_COUNTED = 1024  # a job that copies its model at every step should not pay for counting each copy


class _Seen:
    data_parallel = False  # a DistributedDataParallel model has been called


seen = _Seen()


class Model:
    def __init__(self, label: str, batch_first: bool) -> None:
        self.label = label
        self.batch_first = batch_first
        self.sizes: dict[int, int] | None = None  # of its parameters, by identity


def is_passing(module: Any) -> bool:
    """Not worth remembering: a loss that is made for one call, or one of DataParallel's replicas for one batch."""
    return "_is_replica" in vars(module) or type(module).__module__ == "torch.nn.modules.loss"


def describe(module: Any) -> Model | None:
    """None for a module with no weights, such as a loss or a transform."""
    scripted = isinstance(module, getattr(torch.jit, "ScriptModule", ()))
    if "_modules" not in vars(module) and not scripted:
        return None
    parts = _parts(module)
    weights = any(len(part._parameters) or "quantized" in type(part).__module__ for part in parts)
    if not weights and not scripted:
        return None
    seen.data_parallel |= any(isinstance(part, torch.nn.parallel.DistributedDataParallel) for part in parts)
    inner = module
    while type(inner).__name__ in _WRAPPERS and inner._modules:
        inner = next(iter(inner._modules.values()))
    return Model(type(inner).__name__, all(vars(part).get("batch_first", True) for part in parts))


def count_parameters(module: Any, model: Model) -> int | None:
    """The parameters of all live models, now that `module` has joined them. Shared ones count once."""
    model.sizes = {}
    if census.models.additions > MAX_COUNTED:
        return None
    parameters = [
        p for part in _parts(module) for _, p in part._parameters.items() if isinstance(p, torch.nn.Parameter)
    ]
    with torch._C.DisableTorchFunction():
        model.sizes = {id(parameter): parameter.size().numel() for parameter in parameters}
    sizes: dict[int, int] = {}
    for other in list(census.models.facts.values()):
        sizes |= (other and other.sizes) or {}
    return sum(sizes.values())


def _parts(module: Any) -> list[Any]:
    """Not `modules()`, which a model may override and which hashes what it yields."""
    parts, visited = [module], {id(module)}
    for part in parts:
        fresh = {
            id(child): child for _, child in part._modules.items() if child is not None and id(child) not in visited
        }
        visited.update(fresh)
        parts.extend(fresh.values())
    return parts
