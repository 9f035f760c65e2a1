"""The questions that we put to NVML. Each stands alone, so that one that fails costs only its own values."""

import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

Values = dict[str, Any]

_THROTTLE_BITS = {"power_cap": 0x4, "hw_slowdown": 0x8, "thermal": 0x20 | 0x40, "power_brake": 0x80}
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_CORRECTED, _UNCORRECTED, _SINCE_DRIVER_LOAD = 0, 1, 0
_ALL_LINKS = 2**32 - 1
# Field values, since `nvmlDeviceGetPcieThroughput` blocks for 20 ms. Older bindings lack names for them.
_PCIE_FIELDS = [197, 198]
_NVLINK_FIELDS = [(138, _ALL_LINKS), (139, _ALL_LINKS)]
_ACTIVITIES = {"sm_activity": 2, "tensor_activity": 5}
_MAX_EVENTS_A_POLL = 100
_GPU_IS_LOST = 15
_PCIE_WRAP_BYTES = 2**32
_MOST_HASTE = 32.0  # enough for 128 GiB a second

HASTE = "haste"
"""The key of a value that says how many times more often than usual its query should be asked."""


class Device:
    """A GPU or a MIG instance. An instance has memory and processes of its own; the rest is its board's."""

    def __init__(self, nvml: Any, handle: Any, board: Any = None) -> None:
        self._nvml = nvml
        self._handle = handle
        self._board = board or handle
        self._counters: dict[str, tuple[int, int]] = {}  # the last reading, and the growth since the first
        self._event_set: Any = None
        self._samples: list[Any] = []
        self._sampled = False
        self._pcie_bytes, self._pcie_haste = 0, _MOST_HASTE
        self.xids: Counter[int] = Counter()
        self.new_ecc_errors = 0
        self.lost = False
        self._last_sample_us = 0
        self.uuid: str = nvml.nvmlDeviceGetUUID(handle)
        self.index: int = nvml.nvmlDeviceGetIndex(self._board)
        self.free = (0.0, 0)  # when it was last asked for, and the bytes

    def ask(self, query: "Query") -> Values:
        try:
            return query.ask(self)
        except self._nvml.NVMLError as error:
            self.lost |= error.value == _GPU_IS_LOST
            raise

    def name(self) -> Values:
        return {"name": self._nvml.nvmlDeviceGetName(self._handle)}

    def memory(self) -> Values:
        asked = time.monotonic()
        try:  # version 1 counts the driver's own reserve as used
            memory = self._nvml.nvmlDeviceGetMemoryInfo(self._handle, version=self._nvml.nvmlMemory_v2)
        except self._nvml.NVMLError:
            memory = self._nvml.nvmlDeviceGetMemoryInfo(self._handle)
        self.free = (asked, memory.free)
        return {"memory_total": memory.total, "memory_used": memory.used, "memory_free": memory.free}

    def utilization(self) -> Values:
        return {"utilization": self._nvml.nvmlDeviceGetUtilizationRates(self._board).gpu / 100}

    def activity(self) -> Values:
        """From two samples of the performance counters, which Hopper and later GPUs have."""
        nvml = self._nvml
        if not self._samples:
            if self._board is not self._handle or not nvml.nvmlGpmQueryDeviceSupport(self._board).isSupportedDevice:
                raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
            self._samples = [nvml.nvmlGpmSampleAlloc() for _ in range(2)]
        ready, self._sampled = self._sampled, False
        self._samples.reverse()
        nvml.nvmlGpmSampleGet(self._board, self._samples[1])
        self._sampled = True
        if not ready:
            return {HASTE: 8.0}
        request = nvml.c_nvmlGpmMetricsGet_t(nvml.NVML_GPM_METRICS_GET_VERSION, len(_ACTIVITIES), *self._samples)
        for metric, number in zip(request.metrics, _ACTIVITIES.values(), strict=False):
            metric.metricId = number
        nvml.nvmlGpmMetricsGet(request)
        answers = zip(_ACTIVITIES, request.metrics, strict=False)
        return {name: metric.value / 100 for name, metric in answers if not metric.nvmlReturn and metric.value >= 0}

    def power(self) -> Values:
        return {"power_watts": self._nvml.nvmlDeviceGetPowerUsage(self._board) / 1000}

    def power_limit(self) -> Values:
        return {"power_limit_watts": self._nvml.nvmlDeviceGetEnforcedPowerLimit(self._board) / 1000}

    def default_power_limit(self) -> Values:
        return {"default_power_limit_watts": self._nvml.nvmlDeviceGetPowerManagementDefaultLimit(self._board) / 1000}

    def energy(self) -> Values:
        millijoules = self._nvml.nvmlDeviceGetTotalEnergyConsumption(self._board)
        return {"energy_joules": self._growth("energy", millijoules) / 1000}

    def temperature(self) -> Values:
        return {"celsius": self._either("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature", 0)}

    def clocks(self) -> Values:
        return {"clock_hertz": self._by_clock(self._nvml.nvmlDeviceGetClockInfo)}

    def clock_limits(self) -> Values:
        return {"clock_limit_hertz": self._by_clock(self._nvml.nvmlDeviceGetMaxClockInfo)}

    def throttling(self) -> Values:
        mask = self._either("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
        return {"throttled": {reason: bool(mask & bits) for reason, bits in _THROTTLE_BITS.items()}}

    def ecc_errors(self) -> Values:
        read = self._nvml.nvmlDeviceGetTotalEccErrors
        uncorrected = read(self._board, _UNCORRECTED, _SINCE_DRIVER_LOAD)
        self.new_ecc_errors = self._growth("ecc", uncorrected)
        return {"ecc_corrected": read(self._board, _CORRECTED, _SINCE_DRIVER_LOAD), "ecc_uncorrected": uncorrected}

    def xid_errors(self) -> Values:
        nvml = self._nvml
        if self._event_set is None:
            event_set = nvml.nvmlEventSetCreate()
            try:
                nvml.nvmlDeviceRegisterEvents(self._board, nvml.nvmlEventTypeXidCriticalError, event_set)
            except nvml.NVMLError:
                nvml.nvmlEventSetFree(event_set)
                raise
            self._event_set = event_set
        with contextlib.suppress(nvml.NVMLError_Timeout):
            for _ in range(_MAX_EVENTS_A_POLL):
                self.xids[nvml.nvmlEventSetWait_v2(self._event_set, 0).eventData] += 1
        return {"xid_errors": self.xids.total()}

    def pcie(self) -> Values:
        """The counters wrap at 4 GiB, which a busy link moves in a tenth of a second. So it is read more often."""
        traffic = self._traffic("pcie", _PCIE_FIELDS, unit=1, wraps_at=_PCIE_WRAP_BYTES)
        moved, self._pcie_bytes = sum(traffic.values()) - self._pcie_bytes, sum(traffic.values())
        haste = self._pcie_haste * (4 if moved > _PCIE_WRAP_BYTES / 4 else 0.8 if moved < _PCIE_WRAP_BYTES / 16 else 1)
        self._pcie_haste = min(max(haste, 1.0), _MOST_HASTE)
        return {"pcie_bytes": traffic, HASTE: self._pcie_haste}

    def nvlink(self) -> Values:
        return {"nvlink_bytes": self._traffic("nvlink", _NVLINK_FIELDS, unit=1024)}

    def process_memory(self) -> Values:
        # The bindings give None where the driver cannot tell, as under WSL.
        processes = self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
        return {"process_memory": {process.pid: process.usedGpuMemory for process in processes}}

    def process_utilization(self) -> Values:
        shares = defaultdict(list)
        with contextlib.suppress(self._nvml.NVMLError_NotFound):  # nothing ran since the last sample
            for sample in self._nvml.nvmlDeviceGetProcessUtilization(self._handle, self._last_sample_us):
                self._last_sample_us = max(self._last_sample_us, sample.timeStamp)
                if sample.pid and sample.smUtil <= 100:
                    shares[sample.pid].append(sample.smUtil / 100)
        return {"process_utilization": {pid: fmean(values) for pid, values in shares.items()}}

    def _either(self, current: str, older: str, *arguments: int) -> Any:
        try:
            return getattr(self._nvml, current)(self._board, *arguments)
        except (AttributeError, self._nvml.NVMLError):
            return getattr(self._nvml, older)(self._board, *arguments)

    def _by_clock(self, read: Callable[[Any, int], int]) -> dict[str, float]:
        return {"sm": read(self._board, _SM_CLOCK) * 1e6, "memory": read(self._board, _MEMORY_CLOCK) * 1e6}

    def _traffic(self, link: str, fields: list[Any], unit: int, wraps_at: int = 0) -> dict[str, int]:
        totals = {}
        readings = self._nvml.nvmlDeviceGetFieldValues(self._board, fields)
        for direction, field in zip(("transmit", "receive"), readings, strict=True):
            if field.nvmlReturn:
                raise self._nvml.NVMLError(field.nvmlReturn)
            narrow = field.valueType == self._nvml.NVML_VALUE_TYPE_UNSIGNED_INT
            count = field.value.uiVal if narrow else field.value.ullVal
            totals[direction] = self._growth(f"{link} {direction}", count, wraps_at) * unit
        return totals

    def _growth(self, counter: str, reading: int, wraps_at: int = 0) -> int:
        """How far one of the driver's counters has moved since we first read it, through wraps and resets."""
        previous, total = self._counters.get(counter, (reading, 0))
        if reading >= previous:
            total += reading - previous
        elif previous < wraps_at:
            total += reading + wraps_at - previous
        self._counters[counter] = (reading, total)
        return total


class Query(NamedTuple):
    ask: Callable[[Device], Values]
    period: float  # in polling intervals

    @property
    def name(self) -> str:
        return self.ask.__name__


MEMORY = Query(Device.memory, 0.25)
FAULTS = (Query(Device.xid_errors, 4), Query(Device.ecc_errors, 10))
QUERIES = (
    MEMORY,
    Query(Device.name, 600),
    Query(Device.utilization, 1),
    Query(Device.power, 1),
    Query(Device.pcie, 1),
    Query(Device.process_memory, 5),
    Query(Device.throttling, 2),
    Query(Device.clocks, 2),
    Query(Device.temperature, 4),
    Query(Device.activity, 4),
    Query(Device.energy, 4),
    Query(Device.nvlink, 4),
    *FAULTS,
    Query(Device.power_limit, 30),
    Query(Device.default_power_limit, 600),
    Query(Device.clock_limits, 600),
)
# For watching from outside, where NVML is the only source of a process's share.
QUERIES_BY_PROCESS = (
    *(query for query in QUERIES if query.ask is not Device.process_memory),
    Query(Device.process_memory, 1),
    Query(Device.process_utilization, 1),
)


def every_device(nvml: Any) -> list[Device]:
    """Each GPU that answers; for one that is split by MIG, its instances."""
    devices = []
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):  # fallen off the bus, or not ours to see
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            devices += list(_instances(nvml, handle)) or [Device(nvml, handle)]
    return devices


def device_with(nvml: Any, uuid: str) -> Device:
    """The device that CUDA calls `uuid`. Never go by index: CUDA and NVML number devices differently."""
    try:
        handle = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except nvml.NVMLError:
        handle = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
        return Device(nvml, handle, nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle))
    instances = list(_instances(nvml, handle))
    if not instances:
        return Device(nvml, handle)
    # CUDA gave the board's UUID for an instance. The board's memory would be the wrong ceiling.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    for instance in instances:
        if len(instances) == 1 or instance.uuid in visible:
            return instance
    for instance in instances:
        if os.getpid() in instance.process_memory()["process_memory"]:
            return instance
    raise LookupError("cannot tell which MIG instance is ours; name it in CUDA_VISIBLE_DEVICES")


def _instances(nvml: Any, board: Any) -> Iterator[Device]:
    with contextlib.suppress(nvml.NVMLError):  # no MIG here
        for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(board)):
            with contextlib.suppress(nvml.NVMLError):  # an empty slot
                yield Device(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex(board, index), board)
