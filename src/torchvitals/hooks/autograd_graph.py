"""Walk autograd's graph without running or changing it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

next_node_number: Callable[[], int] = torch._C._autograd._get_sequence_nr
"""The number that this thread's next node will get, which `node._sequence_nr()` gives back."""


def walk(roots: Iterable[Any]) -> Iterator[Any]:
    """Each node that backward would reach from `roots`, once."""
    seen = {root for root in roots if root is not None}
    pending = list(seen)
    while pending:
        node = pending.pop()
        yield node
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                pending.append(following)
