"""`torchvitals.measure`, in a process of its own."""

import json

import pytest

import torchvitals
from tests.support.emulator import emulated
from tests.support.launch import launch

MIB = 2**20

SCRIPT = """
import dataclasses, json, os, subprocess, sys, threading, time
import torchvitals

def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

found = {}
burn(0.3)
with torchvitals.measure() as found["idle"]:
    time.sleep(0.5)
with torchvitals.measure() as found["outer"]:
    with torchvitals.measure(interval=60) as found["spike"]:
        bytearray(b"x") * (200 * 2**20)
    with torchvitals.measure() as found["child"]:
        subprocess.run([sys.executable, "-S", "-c", "import time\\nwhile time.process_time() < 0.4: pass"])
try:
    with torchvitals.measure() as found["raised"]:
        burn(0.005)
        raise KeyError("the user's")
except KeyError as error:
    assert error.args == ("the user's",)
with torchvitals.measure() as used:
    child = os.fork()
if not child:
    os._exit(7 if used.seconds is None else 1)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
while threading.active_count() > 1:
    time.sleep(0.01)
assert not {"torch", "numpy", "matplotlib", "opentelemetry"} & set(sys.modules)
print(json.dumps({name: dataclasses.asdict(used) for name, used in found.items()}))
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return launch(SCRIPT, tmp_path_factory.mktemp("measure"), instrument=False)


def cpu_seconds(used):
    return used["mean_cpu_cores"] * used["seconds"]


def test_an_idle_block_uses_no_cpu_whatever_came_before(result):
    assert result.printed["idle"]["seconds"] >= 0.5
    assert cpu_seconds(result.printed["idle"]) < 0.05


def test_a_child_that_has_ended_counts(result):
    assert cpu_seconds(result.printed["child"]) == pytest.approx(0.4, abs=0.1)


def test_a_spike_shows_in_the_blocks_around_it_and_in_no_later_one(result):
    base = result.printed["idle"]["peak_memory_bytes"]
    for name, extra in (("spike", 200), ("outer", 200), ("raised", 0)):
        assert result.printed[name]["peak_memory_bytes"] == pytest.approx(base + extra * MIB, abs=15 * MIB), name


def test_a_short_block_that_raises_is_measured(result):
    assert cpu_seconds(result.printed["raised"]) > 0


def test_it_leaves_no_file_and_says_nothing(result):
    assert result.stderr == ""
    assert not result.runs.exists()


def test_gpu_memory_is_this_processes_own(tmp_path):
    script = """
        import json, os, pathlib, time, torchvitals
        with torchvitals.measure() as used:
            pathlib.Path("draft").write_text(f"* processes {os.getpid()}:{3 * 2**30}:50 1:{2**30}:10\\n")
            os.replace("draft", "nvml")
            time.sleep(0.5)
        print(json.dumps([used.peak_gpu_memory_bytes, used.gpu_whole_device]))
    """
    (tmp_path / "nvml").touch()
    result = launch(script, tmp_path, instrument=False, env=emulated(CUDAEMU_NVML=tmp_path / "nvml"))
    assert json.loads(result.stdout) == [3 * 2**30, False]


@pytest.mark.parametrize("interval", [0, -1, float("nan"), float("inf")])
def test_a_bad_interval_is_refused(interval):
    with pytest.raises(ValueError, match="interval"), torchvitals.measure(interval):
        pass
