"""Submit a job through submitit, whose own handler lets SIGTERM pass, as when Slurm is about to preempt."""

import json
import os
import signal

import submitit


def task():
    from tests.support.tiny import train
    from torchvitals.runs.reader import read_run

    train()
    os.kill(os.getpid(), signal.SIGTERM)
    snapshots = read_run("torchvitals-runs").processes[0].snapshots
    train()
    return snapshots[-1].steps()


executor = submitit.LocalExecutor("logs")
executor.update_parameters(timeout_min=10)
job = executor.submit(task)
print(json.dumps({"steps_after_sigterm": job.result(), "log": job.stderr()}))
