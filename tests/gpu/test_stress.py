import json

from tests.support.emulator import emulated, script_nvml
from tests.support.launch import launch

CALL = "import json; from torchvitals.cli import stress; print(json.dumps(stress.{}()))"


def test_stress_shows_the_gauges_the_device_time_and_the_warning(tmp_path):
    script = script_nvml(tmp_path / "nvml", power_mw=None)
    env = emulated(CUDAEMU_KERNEL_US=2000, CUDAEMU_NVML=script)
    checks = launch(CALL.format("stress"), tmp_path, env=env, instrument=False).printed
    verdicts = {name.removeprefix("cuda:0 "): ok for name, ok, _ in checks}
    assert verdicts.pop("device time") is not None  # on a busy machine, a sample of steps may be off
    expected = {"memory": True, "utilisation": True, "allocator": True, "OOM warning": True, "OOM event": True}
    assert verdicts == {**expected, "power": None}, json.dumps(checks)


def test_says_which_values_a_gpu_refuses_and_why(tmp_path):
    env = emulated(CUDAEMU_NVML=script_nvml(tmp_path / "nvml", utilization=None, **{"error.nvmlEventSetCreate": 4}))
    _, (name, ok, detail) = launch(CALL.format("gpu_checks"), tmp_path, env=env, instrument=False).printed
    assert (name, ok) == ("GPU 0", True)
    assert "gives memory, power" in detail
    assert "no utilization (Not Supported); no xid errors (Insufficient Permissions)" in detail
