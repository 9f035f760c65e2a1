"""The job's models, optimizers and loaders, held weakly."""

import weakref
from typing import Any, Generic, TypeVar

from torchvitals.hooks.dynamo import opaque

T = TypeVar("T")


class Census(Generic[T]):
    """Facts about live objects, by identity: modules need not be hashable, and we add no attribute to them."""

    def __init__(self) -> None:
        self.facts: dict[int, T] = {}
        self.additions = 0
        self._references: dict[int, weakref.ref[Any]] = {}

    def add(self, thing: object, fact: T) -> T:
        key = id(thing)

        def forget(_: object) -> None:
            self.facts.pop(key, None)
            self._references.pop(key, None)

        self._references[key] = weakref.ref(thing, opaque(forget))  # it can fire inside a compiled function
        self.facts[key] = fact
        self.additions += 1
        return fact

    def alive(self) -> list[Any]:
        """The objects whose fact is true."""
        pairs = [(key, reference()) for key, reference in self._references.copy().items()]
        return [thing for key, thing in pairs if thing is not None and self.facts.get(key)]


models: Census[Any] = Census()  # outermost modules; None for those without parameters
optimizers: Census[bool] = Census()  # whether it has stepped
iterators: Census[Any] = Census()  # loader iterators, each with its pass
