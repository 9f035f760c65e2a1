"""What PyTorch's device allocators say of themselves.

Nothing here synchronises, resets a statistic, or touches a device that the job has not put a tensor on.
"""

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import psutil

from torchvitals import background
from torchvitals.guard import ignoring
from torchvitals.hooks.cuda import emptying_cache, events_allowed


class Usage(NamedTuple):
    """None is what this allocator does not count."""

    allocated: int
    reserved: int
    peak: int | None = None  # falls when the job resets its statistics
    active: int | None = None
    stranded: int | None = None  # free, but inside a split block, so neither released nor merged
    retries: int | None = None
    turnover: int = 0  # all that has ever been allocated
    returned: int = 0  # all that has ever gone back to the driver
    reserved_peak: int | None = None


class Accelerator:
    """A device whose part of torch is shaped like `torch.cuda`. Ask it nothing unless `may_ask`."""

    has_nvml = False
    name = "GPU"

    def __init__(self, torch: Any, kind: str, index: int) -> None:
        self.kind, self.index = kind, index
        self.api = getattr(torch, kind)
        properties = self.api.get_device_properties(index)
        self.total_bytes: int = properties.total_memory
        self._unified = bool(getattr(properties, "is_integrated", False))
        self.name = str(getattr(properties, "name", kind))
        self.uuid = str(getattr(properties, "uuid", "") or "")

    def usage(self) -> Usage:
        # `memory_allocated` and `memory_stats` flatten and sort these, at five times the cost.
        return self.usage_in(self.api.memory_stats_as_nested_dict(self.index))

    def usage_in(self, stats: dict[str, Any]) -> Usage:
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        active, returned = stats["active_bytes"]["all"]["current"], reserved.get("freed", 0)
        usage = Usage(allocated["current"], reserved["current"], allocated["peak"], active)
        return usage._replace(returned=returned, reserved_peak=reserved.get("peak"))

    def cap_bytes(self) -> int:
        """What `set_per_process_memory_fraction` allows. Before torch 2.6 it cannot be read back."""
        fraction = 1.0
        with ignoring(AttributeError, RuntimeError):
            fraction = self.api.get_per_process_memory_fraction(self.index)
        return int(fraction * self.total_bytes) if 0 < fraction < 1 else self.total_bytes

    def free_bytes(self) -> int | None:
        """The driver's figure, for when NVML has none. It may wait on the driver, so call it seldom."""
        with ignoring(AttributeError, RuntimeError), events_allowed() as allowed:
            if allowed:
                free = int(self.api.mem_get_info(self.index)[0])
                # Where the GPU uses the host's memory, the driver leaves out the file cache, which would give way.
                return max(free, psutil.virtual_memory().available) if self._unified else free
        return None


def may_ask() -> bool:
    """A question waits for the allocator's lock with the GIL held, which stops every Python thread.

    The lock is held for long only by a thread that is returning memory to a busy device. So only the job's own threads
    ask, between their calls, and not while another is in `empty_cache`.
    """
    return not emptying_cache and not background.is_ours()


def indices_in_use(torch: Any, kind: str, known: Container[str]) -> Iterator[int]:
    api: Any = getattr(torch, kind, None)
    if getattr(api, "_initialized", False):  # most of the API would initialise it
        has_context = getattr(torch._C, f"_{kind}_hasPrimaryContext", None)
        for index in range(api.device_count()):
            if f"{kind}:{index}" not in known and (has_context is None or has_context(index)) and may_ask():
                used = has_context is not None
                with ignoring(RuntimeError):  # a plug-in allocator keeps no statistics
                    used = bool(api.memory_stats_as_nested_dict(index)["reserved_bytes"]["all"]["peak"])
                if used:
                    yield index
