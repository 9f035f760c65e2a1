"""Look at one optimizer's weights and gradients at a few updates, the same on every rank, on the training thread."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from torchvitals.health import modules
from torchvitals.health.bugs import Suspects
from torchvitals.health.scalars import Reading, Scalars, local
from torchvitals.hooks import alive
from torchvitals.hooks.health import replicated

EARLY = (1, 2, 3, 8, 20, 40, 64, 96)
MAX_GAP = 10_000
SAMPLED = 12
ELEMENTS = 2**17  # of a tensor that is read
MAX_BACKWARDS = 64
MIN_SHARE = 0.02
_UNUSED_BY_DESIGN = ("pooler",)


class _Gradient(NamedTuple):
    weight: Callable[[], Any]
    tensor: Callable[[], Any]
    version: int
    sizes: list[Reading]  # before each backward, until it is found cleared

    def if_kept(self) -> Any:
        tensor = self.tensor()
        return tensor if tensor is getattr(self.weight(), "grad", None) else None


def next_inspection(update: int) -> int:
    due = EARLY[-1]
    while due <= update and due < MAX_GAP:
        due *= 2
    if due <= update:
        return (update // MAX_GAP + 1) * MAX_GAP
    return next((early for early in EARLY if early > update), due)


def _spread(items: Sequence[Any], count: int) -> list[Any]:
    return list(items) if len(items) <= count else [items[i * (len(items) - 1) // (count - 1)] for i in range(count)]


def _size(weights: Iterable[Any]) -> int:
    return sum(weight.numel() for weight in weights)


def _called() -> set[int]:
    """The weights of the models that were called."""
    return {key for model in list(alive.models.facts.values()) if model and model.has_trained for key in model.sizes}


class Inspector:
    def __init__(self, scalars: Scalars) -> None:
        self.in_graph: set[int] = set()  # the modules that a visit found to run with gradients on
        self._scalars = scalars
        self._idle: set[int] | None = None  # weights that have had no gradient at any look
        self._sampled: dict[int, tuple[Callable[[], Any], int]] = {}  # some weights' gradients, with their versions
        self._unfed: set[int] = set()  # those that have had no new gradient since the look before
        self._gradients: list[_Gradient] = []

    @property
    def wants_visit(self) -> bool:
        return bool(self._idle) and not self.in_graph

    def look(self, optimizer: Any) -> list[Any]:
        """Returns the weights that should train."""
        weights = [weight for weight in all_weights(optimizer) if weight.requires_grad and weight.is_leaf]
        if self._idle is None or self._idle:
            idle = {id(weight) for weight in weights if weight.grad is None}
            self._idle = idle if self._idle is None else idle & self._idle
        before, self._sampled, self._unfed = self._sampled, {}, set()
        for weight in _spread(weights, SAMPLED):
            gradient, (earlier, version) = weight.grad, before.get(id(weight), (lambda: None, 0))
            if gradient is None or (gradient is earlier() and gradient._version == version):
                self._unfed.add(id(weight))
            if gradient is not None:
                self._sampled[id(weight)] = weakref.ref(gradient), gradient._version
        return weights

    def inspect(self, optimizer: Any, weights: list[Any], names: bool) -> tuple[list[Reading], Suspects | None]:
        """Without `names`, suspects are not looked for, which takes a walk of the models."""
        small = [weight for weight in weights if weight.numel() <= ELEMENTS]
        called = _called()
        live = [weight for weight in small if id(weight) in called and weight.grad is not None]
        self._gradients = [
            _Gradient(weakref.ref(w), weakref.ref(w.grad), w.grad._version, []) for w in _spread(live, 2)
        ]
        suspects, chosen = (self._suspects(weights) if names and (self._idle or self._unfed) else None) or (None, [])
        if suspects is None:  # each group has a rate of its own, and an expert may have had no batch
            lasts = [group["params"][-1] for group in optimizer.param_groups[:SAMPLED] if group["params"]]
            moving = [weight for weight in small if id(weight) not in (self._idle or ())]
            chosen = [*_spread(moving, SAMPLED), *lasts] if moving or len(self._idle or ()) == len(weights) else []
        return [self._scalars.checksum(weight, ELEMENTS) for weight in chosen], suspects

    def before_backward(self) -> None:
        for gradient in self._gradients:
            sizes = gradient.sizes
            if not sizes or sizes[-1]:
                sizes.append(self._scalars.largest(gradient.if_kept()) if len(sizes) < MAX_BACKWARDS else None)

    def leftovers(self) -> list[list[Reading]]:
        """At the next update: the sizes of those gradients that were kept and added to."""
        kept = ((gradient, gradient.if_kept()) for gradient in self._gradients)
        return [
            gradient.sizes for gradient, tensor in kept if tensor is not None and tensor._version > gradient.version
        ]

    def replicas(self, weights: list[Any]) -> tuple[str, list[Reading]] | None:
        """A process group in which these weights should be equal, and checksums of some from each of its models."""
        own, groups = set(map(id, weights)), dict[str, list[Any]]()
        for model in replicated.things()[:SAMPLED]:
            shared = [w for w in vars(model).get("_module_parameters", ()) if id(w) in own and local(w) is w]
            hooks = " ".join(getattr(hook, "__name__", "") for hook, _ in vars(model).get("_comm_hooks", ()))
            # Ranks that have joined make fewer updates, and local SGD lets the replicas drift.
            apart = model._join_config.enable or "localSGD" in hooks or "model_averag" in hooks
            if shared and not apart and model.process_group.size() > 1:
                groups.setdefault(model.process_group.group_name, []).extend(_spread(shared, SAMPLED // 2))
        for group, chosen in groups.items():
            return group, [self._scalars.checksum(weight, ELEMENTS) for weight in chosen]
        return None

    def _suspects(self, weights: list[Any]) -> tuple[Suspects, list[Any]] | None:
        idle, owned = self._idle or set(), {id(w) for each in alive.optimizers.things() for w in all_weights(each)}
        found = [(path, module, modules.weights(module)) for path, module in modules.named()]
        in_models = {id(weight) for _, _, own in found for weight in own}
        # Leaving a backbone out of the optimizer is a way to freeze it. Holding tensors that are in no model is not.
        orphans = {
            path: left
            for path, _, own in found
            if (left := [w for w in own if id(w) not in owned and w.is_leaf and w.grad is not None])
        }
        strays = [weight for weight in weights if id(weight) not in in_models]
        unfed = idle | self._unfed  # unlike master copies, which are given their gradients
        if orphans and unfed & set(map(id, strays)) and (len(strays) == len(weights) or _alike(strays, orphans)):
            suspects, chosen = _blame("other_tensors", orphans, _size(weights) - _size(strays))
            return suspects._replace(always=all(id(weight) in idle for weight in strays)), chosen
        if len(idle) == len(weights):
            return Suspects("no_gradient", (), 1.0), _spread(weights, SAMPLED)
        cut = {
            path: left
            for path, module, own in found
            if id(module) in self.in_graph and not any(word in path for word in _UNUSED_BY_DESIGN)
            if (left := [weight for weight in own if id(weight) in idle])
        }
        size = _size(weight for left in cut.values() for weight in left)
        return _blame("cut", cut, _size(weights) - size) if cut and size >= MIN_SHARE * _size(weights) else None


def all_weights(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _alike(strays: list[Any], orphans: dict[str, list[Any]]) -> bool:
    """A layer that replaces another keeps its last dimension. An unused tensor beside a frozen backbone need not."""
    sizes = {weight.shape[-1:] for weight in strays if weight.dim() > 1}
    return any(weight.shape[-1:] in sizes for left in orphans.values() for weight in left if weight.dim() > 1)


def _blame(reason: str, by_module: dict[str, list[Any]], others: int) -> tuple[Suspects, list[Any]]:
    weights = [weight for left in by_module.values() for weight in left]
    return Suspects(reason, tuple(by_module), _size(weights) / (_size(weights) + others)), _spread(weights, SAMPLED)
