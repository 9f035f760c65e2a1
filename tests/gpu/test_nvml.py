"""The NVML sensor, through the real pynvml and the stand-in library. None of this imports torch."""

import textwrap

import pytest

from tests.gpu.recordings import recorded_devices
from tests.support.emulator import device_uuid, emulated, script_nvml
from tests.support.launch import ROOT, launch
from torchvitals import names
from torchvitals.records import Point, Snapshot

PREAMBLE = f"""
import dataclasses, json, os, sys, threading, time
sys.path.append({str(ROOT)!r})
from tests.support.emulator import script_nvml
from tests.support.launch import wait_for
from torchvitals.gpu.nvml import NvmlPoller
from torchvitals.gpu.points import gpu_points

def script(by_device=None, **keys):
    script_nvml(os.environ["CUDAEMU_NVML"], by_device, **keys)

def polling(**options):
    poller = NvmlPoller(**{{"every_device": True, "interval": 0.02, **options}})
    assert poller.wait(120)
    return poller

def show(value):
    print(json.dumps(value, default=dataclasses.asdict))
"""


def run(folder, code, by_device=None, env=None, **keys):
    script = script_nvml(folder / "nvml", by_device, **keys)
    env = emulated(CUDAEMU_NVML=script, CUDAEMU_DEVICES=len(by_device or [0]), **(env or {}))
    return launch(PREAMBLE + textwrap.dedent(code), folder, env=env, instrument=False).printed


def snapshot_of(points):
    snapshot = Snapshot(0)
    for point in points:
        snapshot.add(Point(*point))
    return snapshot


def scaled(value, factor):
    return None if value is None else pytest.approx(value * factor)


def test_reports_each_recorded_gpu_and_omits_what_it_lacks(corpus, tmp_path):
    seen = {}
    for path in sorted((corpus / "nvidia-smi").iterdir()):
        devices = recorded_devices(path)
        reported = run(tmp_path, "show([list(gpu_points(gpu)) for gpu in polling(interval=1).read()])", devices)
        split = {device.get("mig_parent") for device in devices.values()}
        expected = [
            {**devices[device.get("mig_parent", index)], **{k: v for k, v in device.items() if "mhz" not in k}}
            for index, device in devices.items()
            if index not in split
        ]
        seen[path.name] = snapshots = [snapshot_of(points) for points in reported]
        for snapshot, keys in zip(snapshots, expected, strict=True):
            # A driver that records no reserve has only version 1, which works out what is used.
            used = (
                keys["memory_total"] - keys["memory_free"] if keys["memory_reserved"] is None else keys["memory_used"]
            )
            assert snapshot.value(names.GPU_MEMORY_USAGE) == used, path
            assert snapshot.value(names.GPU_MEMORY_LIMIT) == keys["memory_total"], path
            for metric, where, key, factor in (
                (names.GPU_UTILIZATION, {}, "utilization", 0.01),
                (names.POWER, {}, "power_mw", 0.001),
                (names.GPU_POWER_LIMIT, {}, "power_limit_mw", 0.001),
                (names.TEMPERATURE, {}, "temperature", 1),
                (names.GPU_CLOCK, {names.CLOCK_DOMAIN: "sm"}, "sm_mhz", 1e6),
                (names.GPU_CLOCK, {names.CLOCK_DOMAIN: "memory"}, "memory_mhz", 1e6),
                (names.GPU_CLOCK_LIMIT, {names.CLOCK_DOMAIN: "sm"}, "max_sm_mhz", 1e6),
                (names.HW_ERRORS, {names.ERROR_TYPE: "ecc_uncorrected"}, "ecc_uncorrected", 1),
                (names.ENERGY, {}, "energy_mj", 1),
                (names.GPU_IO, {}, "pcie_tx_bytes", 1),
            ):
                assert snapshot.value(metric, where) == scaled(keys[key], factor), (path, metric)
            assert (snapshot.value(names.GPU_THROTTLED) is None) == (keys["throttle_reasons"] is None), path

    # Read off the files by eye, so that a fault in parsing them cannot hide on both sides.
    assert len(seen) == 21 and len(seen["nvidia-qx-h100.xml"]) == 8
    a100 = seen["nvidia-qx-a100.xml"][0]
    assert (a100.value(names.POWER), a100.value(names.TEMPERATURE), a100.value(names.GPU_THROTTLED)) == (49.68, 33, 0)
    instances = seen["linux-x86_64__nvidia-h100-mig__590.48.01.txt"]
    assert [each.value(names.GPU_MEMORY_LIMIT) / 2**20 for each in instances] == [40448, 20096, 9984, 9984]
    assert (instances[0].value(names.POWER), instances[0].value(names.GPU_UTILIZATION)) == (432.21, None)
    assert seen["telegraf-gtx-1070-ti.xml"][0].value(names.POWER) is None


@pytest.mark.parametrize(("gpm", "expected"), [(1, [0.7, 0.3]), (0, [None, None])])
def test_activity_is_given_where_the_gpu_has_the_counters(tmp_path, gpm, expected):
    code = """
        poller = polling()
        while poller.read()[0].sm_activity is None and int(os.environ["GPM"]):
            time.sleep(0.02)
        show(list(gpu_points(poller.read()[0])))
    """
    found = snapshot_of(run(tmp_path, code, env={"GPM": gpm}, gpm=gpm, sm_activity=70, tensor_activity=30))
    assert [found.value(names.SM_ACTIVITY), found.value(names.TENSOR_ACTIVITY)] == expected


def test_counters_start_at_zero_and_survive_wraps_and_resets(tmp_path):
    code = """
        poller = polling()
        first = poller.read()[0]
        script(pcie_tx_bytes=50, nvlink_rx_kib=12, energy_mj=7000, xid_errors=2, throttle_reasons=0x44,
               processes=[(7, 100, 30), (8, 2**64 - 1, 0)])
        def moved():
            gpu = poller.read()[0]
            return all((gpu.pcie_bytes["transmit"], gpu.nvlink_bytes["receive"], gpu.energy_joules, gpu.xid_errors,
                        gpu.throttled["thermal"], gpu.process_memory, gpu.process_utilization)) and gpu
        second = wait_for(moved)
        script(energy_mj=1000, pcie_tx_bytes=50, nvlink_rx_kib=12, temperature=99)
        wait_for(lambda: poller.read()[0].celsius == 99)
        show([first, second, poller.read()[0]])
    """
    first, second, third = run(tmp_path, code, pcie_tx_bytes=2**32 - 100, nvlink_rx_kib=10, energy_mj=5000)
    assert (first["pcie_bytes"]["transmit"], first["energy_joules"], first["xid_errors"]) == (0, 0, 0)
    assert (second["pcie_bytes"]["transmit"], second["nvlink_bytes"]["receive"]) == (150, 2048)
    assert (second["energy_joules"], second["xid_errors"], third["energy_joules"]) == (2, 2, 2)
    assert second["throttled"] == {"power_cap": True, "thermal": True, "hw_slowdown": False, "power_brake": False}
    assert (second["process_memory"], second["process_utilization"]["7"]) == ({"7": 100, "8": None}, 0.3)


def test_older_calls_stand_in_for_newer_ones(tmp_path):
    newer = ("GetMemoryInfo_v2", "GetTemperatureV", "GetCurrentClocksEventReasons")
    (gpu,) = run(tmp_path, "show(polling().read())", **{f"error.nvmlDevice{name}": 13 for name in newer})
    assert gpu["missing"] == {} and gpu["celsius"] == 45


def test_a_lost_gpu_costs_only_itself(tmp_path):
    gpus = run(tmp_path, "show(polling().read())", {0: {"error": 15}, 1: {}})
    assert [gpu["uuid"] for gpu in gpus] == [device_uuid(1)]


@pytest.mark.parametrize("asked", [0, 2], ids=["by the board's UUID", "by its own"])
def test_a_mig_instance_has_its_own_memory_and_its_boards_power(tmp_path, asked):
    instance = device_uuid(2).replace("GPU", "MIG")
    code = f"""
        poller = polling(every_device=False)
        poller.follow({device_uuid(asked)[4:]!r})
        wait_for(lambda: poller.read() and poller.wait(1))
        show(poller.read())
    """
    devices = {0: {"power_mw": 123000}, 1: {"mig_parent": 0}, 2: {"mig_parent": 0, "memory_total": 2**34}}
    (gpu,) = run(tmp_path, code, devices, env={"CUDA_VISIBLE_DEVICES": instance})
    assert (gpu["uuid"], gpu["memory_total"], gpu["power_watts"]) == (instance, 2**34, 123)


def test_a_hung_call_costs_only_its_value(tmp_path):
    code = """
        poller = polling()
        script(**{"delay_ms.nvmlDeviceGetPowerUsage": 10**9})
        wait_for(lambda: "power" in poller.read()[0].missing)
        script(temperature=77)
        gpu = wait_for(lambda: (gpu := poller.read()[0]).celsius == 77 and gpu)
        poller.close()
        show([gpu, threading.active_count()])
    """
    gpu, threads = run(tmp_path, code)  # and the process exits with the call still in flight
    assert gpu["power_watts"] is None and gpu["missing"]["power"] == "NVML is slow or hung"
    assert gpu["memory_total"] and threads <= 6


def test_a_hung_driver_costs_few_threads_and_leaves_no_stale_value(tmp_path):
    code = """
        poller = polling()
        script(shared_lock=1, delay_ms=10**9)
        gpu = wait_for(lambda: (gpu := poller.read()[0]).memory_total is None and gpu.power_watts is None and gpu)
        show([gpu, threading.active_count()])
    """
    gpu, threads = run(tmp_path, code)
    assert gpu["missing"]["memory"] == "NVML is slow or hung" and threads <= 6


def test_a_hung_start_blocks_nobody(tmp_path):
    code = "poller = NvmlPoller(every_device=True); show([poller.wait(0.2), poller.read(), poller.problem])"
    assert run(tmp_path, code, **{"delay_ms.nvmlInit": 10**9}) == [False, [], "NVML has not answered yet"]


def test_children_forked_during_polling_can_use_nvml_and_do_not_poll(tmp_path):
    code = """
        import pynvml, signal
        from torchvitals.gpu import nvml
        nvml._FORK_WAIT_SECONDS = 60  # a loaded machine must not look like a slow driver
        nvml._REST_PER_SECOND_SPENT = 0
        poller, statuses = polling(interval=0.001), []
        for _ in range(200):
            if not (pid := os.fork()):
                signal.alarm(30)
                poller.read()
                os._exit(0 if pynvml.nvmlDeviceGetCount() == 1 and threading.active_count() == 1 else 1)
            statuses.append(os.waitpid(pid, 0)[1])
            assert not any(statuses)
        script(temperature=77)
        wait_for(lambda: poller.read()[0].celsius == 77)
        show(statuses)
    """
    assert run(tmp_path, code, shared_lock=1, delay_ms=1) == [0] * 200


def test_a_busy_link_is_read_before_its_counter_can_wrap(tmp_path):
    code = """
        import pynvml
        from torchvitals.gpu.nvml_queries import HASTE, Device
        pynvml.nvmlInit()
        device, sent, seen = Device(pynvml, pynvml.nvmlDeviceGetHandleByIndex(0)), 0, []
        for gib_a_second in [0] * 20 + [3] * 10 + [9] * 10 + [25] * 10:
            sent += int(gib_a_second * 2**30 / (seen[-1] if seen else 1))
            script(pcie_tx_bytes=sent % 2**32)
            values = device.pcie()
            seen.append(values[HASTE])
        show([seen[19], values["pcie_bytes"]["transmit"] == sent])
    """
    assert run(tmp_path, code) == [1, True]
