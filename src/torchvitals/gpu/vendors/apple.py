"""Apple's GPU."""

import sys
from collections.abc import Container, Iterator
from typing import Any

from torchvitals.gpu.allocator import Accelerator, Usage
from torchvitals.hooks import alive


class AppleGpu(Accelerator):
    def __init__(self, torch: Any) -> None:
        self.kind, self.index, self.uuid, self.name = "mps", 0, "", "Apple GPU"
        self.api = torch.mps
        self.total_bytes = self.api.recommended_max_memory()

    def usage(self) -> Usage:
        return Usage(self.api.current_allocated_memory(), self.api.driver_allocated_memory())


def in_use(torch: Any, known: Container[str]) -> Iterator[Accelerator]:
    """Asking MPS would start it, so this goes by where the weights are."""
    used = "darwin" in sys.platform and "mps:0" not in known and any(map(_is_on_mps, alive.models.things()))
    return iter([AppleGpu(torch)] if used else [])


def _is_on_mps(model: Any) -> bool:
    return bool(getattr(next(model.parameters(), None), "is_mps", False))
