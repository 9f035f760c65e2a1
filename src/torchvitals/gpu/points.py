"""A GPU's readings as metric points."""

from collections.abc import Iterator

from torchvitals import names
from torchvitals.gpu.nvml import Gpu
from torchvitals.records import Point, Scalar


def gpu_points(gpu: Gpu) -> Iterator[Point]:
    for name, value, attributes in _readings(gpu):
        if value is not None:
            yield Point(name, value, {names.HW_ID: gpu.uuid, **attributes})


def _readings(gpu: Gpu) -> Iterator[tuple[str, float | None, dict[str, Scalar]]]:
    hardware: dict[str, Scalar] = {names.HW_TYPE: "gpu"}
    if gpu.memory_total and gpu.memory_used is not None:
        yield names.GPU_MEMORY_USAGE, gpu.memory_used, {}
        yield names.GPU_MEMORY_LIMIT, gpu.memory_total, {names.HW_NAME: gpu.name} if gpu.name else {}
        yield names.GPU_MEMORY_UTILIZATION, gpu.memory_used / gpu.memory_total, {}
    yield names.GPU_UTILIZATION, gpu.utilization, {names.GPU_TASK: "general"}
    yield names.SM_ACTIVITY, gpu.sm_activity, {}
    yield names.TENSOR_ACTIVITY, gpu.tensor_activity, {}
    yield names.POWER, gpu.power_watts, hardware
    yield names.GPU_POWER_LIMIT, gpu.power_limit_watts, {}
    yield names.GPU_DEFAULT_POWER_LIMIT, gpu.default_power_limit_watts, {}
    yield names.ENERGY, gpu.energy_joules, hardware
    yield names.TEMPERATURE, gpu.celsius, hardware
    for number, times in gpu.xids.items():
        yield names.GPU_XIDS, times, {names.XID: number}
    errors = (gpu.ecc_corrected, gpu.ecc_uncorrected, gpu.xid_errors, int(gpu.lost))
    for kind, count in zip(names.GPU_ERROR_TYPES, errors, strict=True):
        yield names.HW_ERRORS, count, {**hardware, names.ERROR_TYPE: kind}
    for reason, active in gpu.throttled.items():
        yield names.GPU_THROTTLED, int(active), {names.THROTTLE_REASON: reason}
    for name, attribute, values in (
        (names.GPU_CLOCK, names.CLOCK_DOMAIN, gpu.clock_hertz),
        (names.GPU_CLOCK_LIMIT, names.CLOCK_DOMAIN, gpu.clock_limit_hertz),
        (names.GPU_IO, names.DIRECTION, gpu.pcie_bytes),
        (names.GPU_NVLINK_IO, names.DIRECTION, gpu.nvlink_bytes),
    ):
        for key, value in values.items():
            yield name, value, {attribute: key}
