"""Grow the list of nodes as operators run."""

import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from torchvitals.graph.format import OUTSIDE, Node
from torchvitals.graph.restore import storage_of


@dataclass(eq=False)
class Scope:
    """One call of a module."""

    label: str
    path: str
    parent: "Scope | None"


@dataclass
class _Memory:
    node: Node  # what it holds now
    watcher: object  # a weak reference, whose callback notes the end
    foreign: bool  # no operator that we saw made it


class Builder:
    """A tensor node stands for one content of one piece of memory: views share it, and a write in place succeeds it.

    So the graph has no cycle, and the sizes of the tensors alive at any time add up to the memory in use.
    The clock runs only inside operators, which keeps the cost of recording out of the times.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.clock_us = 0
        self._groups: dict[tuple[str, Scope | None], Node] = {}
        self._memory: dict[int, _Memory] = {}
        self._names: dict[int, str] = {}
        self._class_counts: Counter[str] = Counter()

    def scope(self, class_name: str, path: str, parent: Scope | None) -> Scope:
        self._class_counts[class_name] += 1
        return Scope(f"nn.Module: {class_name}_{self._class_counts[class_name] - 1}", path, parent)

    def name(self, tensor: torch.Tensor, name: str) -> None:
        key = _key(tensor)
        if key in self._memory:
            self._memory[key].node["info"].setdefault("name", name)
        else:
            self._names.setdefault(key, name)

    def returned(self, scope: Scope, tensor: torch.Tensor) -> None:
        """It may be a view, which has no node of its own."""
        if group := self._groups.get(("forward", scope)):
            group["info"]["shape"] = _shape(tensor)

    def knows(self, tensor: torch.Tensor) -> bool:
        return _key(tensor) in self._memory

    def is_foreign(self, tensor: torch.Tensor) -> bool:
        return not self.knows(tensor) or self._memory[_key(tensor)].foreign

    def operator(
        self,
        label: str,
        where: tuple[str, Scope | None],
        microseconds: int,
        inputs: list[torch.Tensor],
        results: Iterable[torch.Tensor],
    ) -> Node:
        group = self._group(*where)
        sources = {id(node): node for node in (self.existing(tensor) for tensor in inputs)}
        node = self._add(label, group, is_leaf=True, info={"inputs": " ".join(map(_shape, inputs))})
        for source in sources.values():
            source["next_nodes"].append(node["id"])
        for tensor in {_key(tensor): tensor for tensor in results}.values():
            node["next_nodes"].append(self._tensor(tensor, group)["id"])
        self.clock_us = node["end_time"] = self.clock_us + max(1, microseconds)
        while True:
            group["end_time"] = self.clock_us
            if group["parent"] is None:
                return node
            group = self.nodes[group["parent"] - 1]

    def existing(self, tensor: torch.Tensor) -> Node:
        """The node of a tensor that an operator reads. If it is new to us, it was there before the recording."""
        key = _key(tensor)
        if key not in self._memory:
            self._tensor(tensor, None)["start_time"] = OUTSIDE
            self._memory[key].foreign = True
        return self._memory[key].node

    def finish(self) -> list[Node]:
        self._memory.clear()  # drops the watchers, so that what is alive now keeps an open end
        return self.nodes

    def _tensor(self, tensor: torch.Tensor, group: Node | None) -> Node:
        key, storage = _key(tensor), storage_of(tensor)
        info = {"device": f"{tensor.device.type}:{tensor.device.index}", "shape": _shape(tensor)}
        node = self._add(info["shape"], group, is_leaf=True, is_tensor=True, info=info)
        node["info"] |= {"dtype": str(tensor.dtype), "size": _bytes(tensor) if storage is None else storage.nbytes()}
        if memory := self._memory.get(key):
            memory.node["end_time"] = self.clock_us
            name, memory.node = memory.node["info"].get("name"), node
        else:
            name = self._names.pop(key, None)
            watcher = weakref.ref(tensor if storage is None else storage, lambda _: self._freed(key))
            self._memory[key] = _Memory(node, watcher, foreign=False)
        if name:
            node["info"]["name"] = name
        return node

    def _freed(self, key: int) -> None:
        if memory := self._memory.pop(key, None):
            memory.node["end_time"] = self.clock_us

    def _group(self, direction: str, scope: Scope | None) -> Node:
        if (direction, scope) not in self._groups:
            if scope is None:
                group = self._add(f"[{direction}]", None)
            else:
                group = self._add(scope.label, self._group(direction, scope.parent), info={"path": scope.path})
            self._groups[direction, scope] = group
        return self._groups[direction, scope]

    def _add(self, label: str, parent: Node | None, **fields: object) -> Node:
        node: Node = {
            "id": len(self.nodes) + 1,
            "start_time": self.clock_us,
            "end_time": OUTSIDE,
            "is_tensor": False,
            "is_leaf": False,
            "label": label,
            "parent": parent and parent["id"],
            "children": [],
            "next_nodes": [],
            **fields,
        }
        self.nodes.append(node)
        if parent:
            parent["children"].append(node["id"])
        return node


def _key(tensor: torch.Tensor) -> int:
    storage = storage_of(tensor)
    return id(tensor) if storage is None else int(storage._cdata)


def _shape(tensor: torch.Tensor) -> str:
    return "[nested]" if tensor.is_nested else f"[{','.join(map(str, tensor.shape))}]"


def _bytes(tensor: torch.Tensor) -> int:
    if tensor.layout == torch.sparse_coo:
        return tensor._indices().nbytes + tensor._values().nbytes
    return tensor.numel() * tensor.element_size()
