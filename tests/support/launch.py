"""Run real jobs under the real launcher, and the real command on what they leave."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).resolve().parents[2]
FOREIGN = ("OTEL_", "SLURM_", "KUBERNETES_", "TORCHELASTIC_", "CUDA", "PYTORCH_", "_TORCHVITALS")


def environment(**extra):
    """This process's environment, without anything that would steer a job, plus `extra`. None removes a variable."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    env |= {"PATH": f"{BIN}{os.pathsep}{env['PATH']}", "OMP_NUM_THREADS": "1", "_TORCHVITALS_STRICT": "1"}
    env["_TORCHVITALS_STAT"] = os.devnull  # or the other tests would be reported as busy neighbours
    return {name: str(value) for name, value in (env | extra).items() if value is not None}


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def runs(self):
        return self.folder / "torchvitals-runs"

    @property
    def printed(self):
        """The JSON on the last line of stdout."""
        return json.loads(self.stdout.splitlines()[-1])

    def run(self):
        from torchvitals.runs.reader import read_run

        return read_run(self.runs)

    def report(self):
        return json.loads(cli("report", self.runs, "--json").stdout)


def start(script, folder, *arguments, env=None, instrument=True, ranks=None):
    """Start `script`, a path or source text, in `folder`. With `ranks`, it runs under torchrun."""
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not isinstance(script, Path):
        (folder / "train.py").write_text(textwrap.dedent(script))
        script = folder / "train.py"
    command = [BIN / "opentelemetry-instrument"] if instrument else []
    command.append(sys.executable)
    if ranks:
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += ["-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={ranks}"]
    return subprocess.Popen(
        [str(part) for part in (*command, script, *arguments)],
        cwd=folder,
        env=environment(**{"GLOO_SOCKET_IFNAME": "lo", **(env or {})}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, folder, *, status=0, faults=False, timeout=400):
    """Wait for a job. Unless `faults` are expected, a part of ours that switched itself off fails the test."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert status is None or process.returncode == status, f"exit status {process.returncode}\n{stderr[-6000:]}"
    fault = stderr.find("the job is not affected")
    assert faults or fault < 0, stderr[max(fault - 1000, 0) : fault + 5000]
    return Result(process.returncode, stdout, stderr, Path(folder))


def launch(script, folder, *arguments, status=0, faults=False, timeout=400, **options):
    process = start(script, folder, *arguments, **options)
    return finish(process, folder, status=status, faults=faults, timeout=timeout)


def cli(*arguments, status=0, env=None, cwd=None):
    command = [str(BIN / "torchvitals"), *map(str, arguments)]
    done = subprocess.run(command, env=environment(**(env or {})), cwd=cwd, capture_output=True, text=True)
    assert status is None or done.returncode == status, f"exit status {done.returncode}\n{done.stderr[-6000:]}"
    return done


def wait_for(condition, timeout=180):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out waiting"
        time.sleep(0.05)
    return value
