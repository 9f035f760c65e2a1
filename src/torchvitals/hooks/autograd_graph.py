"""Walk autograd's graph without running or changing it."""

from collections.abc import Iterable, Iterator
from typing import Any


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
