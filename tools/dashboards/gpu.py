"""GPU and memory: how close one run is to each ceiling, and the health of its devices."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from tools.dashboards.parts import ALERT_RISK, RANKS, Column, Panel, board, chart, now, ranking, rate, run_variables

BY_POOL = "{{torch_memory_pool}}"
BY_DEVICE = "rank {{dl_rank}} {{hw_id}}"


def _devices(expr: str, pick: str = "topk") -> dict[str, str]:
    """The 16 highest or lowest devices: a chart of a thousand lines shows nothing."""
    return {BY_DEVICE: f"{pick}(16, max by (dl_rank, hw_id) ({expr}))"}


def _pool(title: str, pool: str) -> Panel:
    where = f'torch_memory_pool="{pool}"'
    lines = {
        "highest usage": f"max({now('torch_memory_usage_bytes', where)})",
        "lowest limit": f"min({now('torch_memory_limit_bytes', where)})",
    }
    return chart(title, "bytes", lines, "Caches that can be given back are left out.")


def _risk() -> list[Panel]:
    def worst(aggregate: str, metric: str) -> dict[str, str]:
        return {BY_POOL: f"{aggregate} by (torch_memory_pool) ({now(metric)})"}

    return [
        chart("OOM risk", "percentunit", worst("max", "torch_oom_risk_ratio"), "The worst rank.", red_from=ALERT_RISK),
        chart("Time to OOM", "s", worst("min", "torch_oom_eta_seconds"), "Only while memory is growing."),
        chart(
            "Unsaved work",
            "s",
            {"since the last checkpoint": f"min({now('torch_checkpoint_age_seconds')})"},
            "What an OOM would cost now.",
        ),
        chart("Headroom", "bytes", worst("min", "torch_memory_headroom_bytes"), "What is left at the recent peak."),
        _pool("Device memory", "device"),
        _pool("Host memory", "host"),
        _pool("Shared memory", "shm"),
    ]


def _allocator() -> list[Panel]:
    kinds = ("reserved_peak", "reserved", "peak", "active", "allocated")
    sizes = {kind: f"max({now(f'torch_allocator_{kind}_bytes')})" for kind in kinds}
    sizes["all processes"] = f"max({now('hw_gpu_memory_usage_bytes')})"
    host = {
        "with its children": f"max({now('torch_tree_memory_usage_bytes')})",
        "peak with its children": f"max({now('torch_tree_memory_peak_bytes')})",
        "training process": f"max({now('process_memory_usage_bytes')})",
    }
    workers = f"max by (torch_loader_worker_id) ({now('torch_loader_worker_memory_bytes')})"
    cache = "PyTorch keeps freed memory in a cache, so a full device is no sign of risk."
    return [
        chart("PyTorch's allocator, highest rank", "bytes", sizes, cache),
        chart("Fragmentation", "percentunit", _devices(now("torch_allocator_fragmentation_ratio"))),
        chart("Allocator retries a second", "short", _devices(rate("torch_allocator_retries_total"))),
        chart("Device memory in use", "percentunit", _devices(now("hw_gpu_memory_utilization_ratio")), cache),
        chart("Host memory, highest rank", "bytes", host, "Shared pages are counted once."),
        chart("Memory of loader workers", "bytes", {"worker {{torch_loader_worker_id}}": workers}),
    ]


def _health() -> list[Panel]:
    def once(expr: str, by: str) -> str:
        """A sum over devices, in which a device that ranks share counts once."""
        return f"sum by ({by}) (max by (hw_id, {by}) ({expr}))"

    def over_range(function: str, metric: str) -> str:
        return f"{function}({metric}{{{RANKS}}}[$__range])"

    power = _devices(now("hw_power_watts")) | {"lowest limit": f"min({now('torch_gpu_power_limit_watts')})"}
    power["default limit"] = f"min({now('torch_gpu_power_default_limit_watts')})"
    errors = {
        "{{error_type}}": once(now("hw_errors_total"), "error_type"),
        "XID {{torch_gpu_xid}}": once(now("torch_gpu_xids_total"), "torch_gpu_xid"),
    }
    clocks = {
        "{{torch_gpu_clock_domain}}": f"min by (torch_gpu_clock_domain) ({now('torch_gpu_clock_hertz')})",
        "{{torch_gpu_clock_domain}} limit": f"min by (torch_gpu_clock_domain) ({now('torch_gpu_clock_limit_hertz')})",
    }
    throttled = {"{{torch_gpu_throttle_reason}}": once(now("torch_gpu_throttled"), "torch_gpu_throttle_reason")}
    traffic = {
        "PCIe {{network_io_direction}}": once(rate("hw_gpu_io_bytes_total"), "network_io_direction"),
        "NVLink {{network_io_direction}}": once(rate("torch_gpu_nvlink_io_bytes_total"), "network_io_direction"),
    }
    columns = [
        Column("Idle", "percentunit", f"1 - {over_range('avg_over_time', 'hw_gpu_utilization_ratio')}"),
        Column("Memory", "bytes", over_range("max_over_time", "hw_gpu_memory_limit_bytes")),
        Column("Hottest", "celsius", over_range("max_over_time", "hw_temperature_celsius")),
        Column("Energy", "watth", f"{over_range('increase', 'hw_energy_joules_total')} / 3600"),
    ]
    return [
        chart("Utilisation, 16 lowest", "percentunit", _devices(now("hw_gpu_utilization_ratio"), "bottomk")),
        chart(
            "Multiprocessors at work, 16 lowest", "percentunit", _devices(now("torch_gpu_sm_activity_ratio"), "bottomk")
        ),
        chart(
            "Tensor cores at work, 16 lowest",
            "percentunit",
            _devices(now("torch_gpu_tensor_activity_ratio"), "bottomk"),
        ),
        chart("Power", "watt", power, width=12),
        chart("Temperature", "celsius", _devices(now("hw_temperature_celsius")), width=12),
        chart("Lowest clocks", "hertz", clocks, width=6),
        chart("Throttled GPUs", "none", throttled, width=6),
        chart("Errors", "none", errors, width=6),
        chart("Traffic", "Bps", traffic, width=6),
        ranking("Devices", ["dl_rank", "host_name", "hw_id"], columns, "Over the dashboard's time range."),
    ]


def _watched() -> list[Panel]:
    def members(expr: str) -> dict[str, str]:
        by = "process_executable_name, process_pid"
        return {"{{process_executable_name}} {{process_pid}}": f"topk(16, sum by ({by}) ({expr}))"}

    memory = members(now("torch_tree_process_gpu_memory_usage_bytes")) | {
        "all": f"sum({now('torch_tree_gpu_memory_usage_bytes')})",
        "peak of all": f"max({now('torch_tree_gpu_memory_peak_bytes')})",
    }
    busy = members(now("torch_tree_process_gpu_utilization_ratio"))
    busy["all"] = f"sum({now('torch_tree_gpu_utilization_ratio')})"
    return [
        chart("Resident memory by process", "bytes", members(now("torch_tree_process_memory_usage_bytes"))),
        chart("CPU cores by process", "short", members(rate("torch_tree_process_cpu_time_seconds_total"))),
        chart("Processes", "none", {"processes": f"sum({now('torch_tree_processes')})"}),
        chart("GPU memory by process", "bytes", memory, width=12),
        chart("GPU utilisation by process", "percentunit", busy, width=12),
    ]


def build() -> Dashboard:
    rows = {"Running out": _risk(), "What holds the memory": _allocator(), "Devices": _health()}
    rows["Processes, only under torchvitals watch"] = _watched()
    return board("gpu", "GPU and memory", run_variables(), rows).build()
