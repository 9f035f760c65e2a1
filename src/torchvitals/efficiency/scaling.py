"""From the FLOPs of a few steps to those of all, each at its own size."""

from typing import NamedTuple

from torchvitals.efficiency.tally import Count


class Work(NamedTuple):
    """The sizes of some steps, added up."""

    steps: int = 0
    elements: int = 0  # of the models' first inputs
    squares: int = 0  # those elements, each times the length of its sample

    def since(self, earlier: "Work") -> "Work":
        return Work(*(now - then for now, then in zip(self, earlier, strict=True)))


class Scale:
    def __init__(self) -> None:
        self._counted: list[tuple[Count, Work]] = []

    @property
    def is_known(self) -> bool:
        return bool(self._counted)

    def add(self, count: Count, work: Work) -> None:
        self._counted = [*self._counted[-7:], (count, work)]

    def flops(self, work: Work) -> float:
        counts, sizes = zip(*self._counted, strict=True)
        steps, elements, squares = map(sum, zip(*sizes, strict=True))
        linear, quadratic = sum(count.linear for count in counts), sum(count.quadratic for count in counts)
        if not (elements and squares and work.elements):  # the inputs are hidden, or no plain tensors
            return float((linear + quadratic) * work.steps / steps)
        return float(linear * work.elements / elements + quadratic * work.squares / squares)
