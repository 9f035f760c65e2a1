"""Real leaks are warned of in time, under the real launcher."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.emulator import emulated
from tests.support.launch import finish, launch, start
from torchvitals import names

JOB = Path(__file__).parent / "jobs" / "leaks.py"
MIB = 2**20


def findings(result, kind):
    return [event for event in result.run().processes[0].events if event.attributes.get(names.FINDING_KIND) == kind]


def steps_ahead(result, cause):
    warning = findings(result, "oom_risk")[0].attributes
    assert warning["torch.finding.cause"] == cause
    return result.printed - warning[names.STEP_NUMBER]


def test_a_device_leak_with_millisecond_steps(tmp_path):
    env = emulated(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")  # which has no observer
    result = launch(JOB, tmp_path, "device", env=env, status=1)
    assert 20 <= steps_ahead(result, "leak") <= result.printed / 2 + 8  # not while half is free
    assert "cuda:0" in findings(result, "memory_leak")[0].body
    (oom,) = (event for event in result.run().processes[0].events if event.name == names.OOM_EVENT)
    assert (oom.attributes["torch.oom.cause"], oom.attributes["torch.oom.requested"]) == ("leak", 32 * MIB)


@pytest.fixture
def killed_at_its_limit(tmp_path):
    """TORCHVITALS_TEST_CGROUP names a memory cgroup in which the test may make one; without it, a folder stands in."""
    if parent := os.environ.get("TORCHVITALS_TEST_CGROUP"):
        group = Path(parent, f"torchvitals-test-{os.getpid()}")
        group.mkdir()
        try:
            version_2 = (group / "memory.max").exists()
            (group / ("memory.max" if version_2 else "memory.limit_in_bytes")).write_text(str(1500 * MIB))
            job = start(JOB, tmp_path, "host")
            (group / "cgroup.procs").write_text(str(job.pid))
            return finish(job, tmp_path, status=-signal.SIGKILL)
        finally:
            group.rmdir()
    (tmp_path / "memory.max").write_text(str(800 * MIB))
    (tmp_path / "memory.current").write_text("0")
    return launch(JOB, tmp_path, "host", env={"_TORCHVITALS_CGROUP": tmp_path}, status=-signal.SIGKILL)


def test_a_host_leak_before_the_kill(killed_at_its_limit):
    assert steps_ahead(killed_at_its_limit, "host_leak") >= 20
    assert findings(killed_at_its_limit, "memory_leak")[0].attributes["torch.finding.cause"] == "host"
    last = killed_at_its_limit.run().processes[0].last
    assert last.value(names.OOM_RISK, {names.POOL: "host"}) >= 0.8
    assert last.value(names.OOM_ETA, {names.POOL: "host"}) is not None
    assert last.value(names.HEADROOM, {names.POOL: "shm"}) > 0


def test_a_leaking_loader_worker_is_named(tmp_path):
    report = launch(JOB, tmp_path, "worker").report()
    (leak,) = (finding for finding in report["findings"] if finding["kind"] == "memory_leak")
    assert "loader worker 1 keeps growing" in leak["summary"]
