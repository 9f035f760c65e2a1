"""Every monitor. Each is loaded and run under a guard of its own, so they are listed by name."""

from importlib import import_module

from torchvitals.monitor import Job, Monitor

MONITORS = (
    "speed.compile_monitor.CompileMonitor",
    "speed.debug_monitor.DebugMonitor",
    "lines.monitor.LinesMonitor",
    "host.monitor.HostMonitor",
    "host.scheduling.SchedulingMonitor",
    "gpu.monitor.GpuMonitor",
    "gpu.device_time.DeviceTimeMonitor",
    "memory.device_risk.DeviceRiskMonitor",
    "memory.host_monitor.HostRiskMonitor",
    "memory.oom_monitor.OomMonitor",
    "hangs.monitor.StallMonitor",
    "health.monitor.HealthMonitor",
    "session.live_rules.RulesMonitor",
    "modules.monitor.DetailMonitor",
    "profiler.capture.CaptureMonitor",
    "efficiency.monitor.FlopsMonitor",  # after the probes that it gives way to
    "efficiency.setup_monitor.SetupMonitor",
)


def make_monitor(path: str, job: Job) -> Monitor:
    module, name = path.rsplit(".", 1)
    monitor: Monitor = getattr(import_module(f"torchvitals.{module}"), name)(job)
    return monitor
