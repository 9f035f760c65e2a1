import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.stack.programs import Stack
from tests.support.emulator import emulated, script_nvml
from tests.support.launch import BIN, environment, finish, start

SHARINGS = ("ddp", "fsdp", "manual")
JOBS = Path(__file__).parent / "jobs"
KERNEL_US = 12000  # Steps of about 0.2 s, so the leak takes over a minute to go from half of the device to all.


class Jobs:
    """Real jobs, by run id. The rules wait minutes before they fire, so the jobs all run at once."""

    def __init__(self, stack, folder):
        self.stack, self.folder, self.processes = stack, folder, {}

    def start(self, run, script, argument, protocol="http/protobuf", ranks=None, **env):
        env = self.stack.job_environment(run, protocol) | {"OTEL_SERVICE_NAME": f"{run}-job"} | env
        self.processes[run] = start(JOBS / script, self.folder / run, argument, env=env, ranks=ranks)

    def start_on_nccl(self, kind):
        """Rank 1's GPU runs at half speed."""
        env = emulated() | self.stack.job_environment(kind) | {"OTEL_SERVICE_NAME": f"{kind}-job"}
        arguments = JOBS.parents[1] / "gpu/jobs/ranks.py", self.folder / kind, f"{kind}:slow:endless"
        self.processes[kind] = start(*arguments, env=env)

    def watch(self, run, script):
        folder = self.folder / run
        folder.mkdir()
        env = environment(**emulated(CUDAEMU_NVML=script_nvml(folder / "nvml")), **self.stack.job_environment(run))
        command = [BIN / "torchvitals", "watch", "--", sys.executable, JOBS / script]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.processes[run] = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **pipes)

    def finish(self, run, status=0):
        return finish(self.processes[run], self.folder / run, status=status)

    def stop(self, run):
        (self.folder / run / "stop").touch()
        return self.finish(run)

    def close(self):
        for run, process in self.processes.items():
            (self.folder / run / "stop").touch()
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)  # Not SIGKILL: torchrun must pass it on to its ranks.


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture(scope="session")
def jobs(stack, tmp_path_factory):
    jobs = Jobs(stack, tmp_path_factory.mktemp("jobs"))
    gpu = emulated(CUDAEMU_KERNEL_US=KERNEL_US)
    jobs.start("slow", "slow.py", "")
    jobs.start("straggler", "ranks.py", "slow", ranks=2)
    jobs.start("hang", "ranks.py", "hang", "grpc", ranks=2, OTEL_PYTHON_TORCH_EXPORT_VALUES=1)
    jobs.start("gil", "ranks.py", "gil", ranks=2)
    applications_xid = script_nvml(jobs.folder / "nvml", xid_errors=1, xid=31)
    peak = {"OTEL_PYTHON_TORCH_PEAK_FLOPS": "1e9"}
    jobs.start("leak", "gpu.py", "leak", **gpu, **peak, CUDAEMU_NVML=applications_xid, _TORCHVITALS_STAT=None)
    for kind in SHARINGS:
        jobs.start_on_nccl(kind)
    jobs.start("nan", "nan.py", "")
    jobs.start("full", "gpu.py", "full", **gpu)
    jobs.start("killed", "plain.py", 500, KILL_AT_END=1)
    jobs.watch("watched", "no_torch.py")
    yield jobs
    jobs.close()


@pytest.fixture(scope="session", autouse=True)
def _start_jobs_first(request):
    """So that the other tests run while the jobs do."""
    if any("jobs" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("jobs")
