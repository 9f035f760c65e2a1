"""A signal does to the job what it would do without us, and the data is flushed first where it can be."""

import os
import time
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM

import pytest

from tests.support.collector import Collector
from tests.support.launch import ROOT, launch
from torchvitals.runs.reader import kept_steps, read_run

JOB = Path(__file__).parent / "jobs" / "signals.py"
DEADMAN_SECONDS = 1.5


def signalled(warm, folder, situation, number=SIGTERM, **options):
    job = warm.start(JOB, folder, situation, **options)
    job.wait_to_print("ready")
    os.kill(job.pid, number)
    return job


def last(result):
    snapshot = result.run().processes[0].last
    return snapshot.steps(), snapshot.state


def eventually(attempt):
    """A flush has under a second, which a loaded machine can miss. Everything else must hold every time."""
    assert any(attempt(number) for number in range(4))


@pytest.mark.parametrize("situation", ["sleeping", "gil_released", "instrumented_again"])
def test_sigterm_flushes_and_kills(warm, tmp_path, situation):
    def attempt(number):
        result = signalled(warm, tmp_path / str(number), situation).finish(-SIGTERM)
        assert "Traceback" not in result.stderr and "Stack" not in result.stderr
        return flushed(result)

    eventually(attempt)


def flushed(result):
    if not list(result.runs.glob("*/*/traces-*")):
        return False
    return last(result) == (5, "failed") and len(list(kept_steps(result.run()))) >= 4


@pytest.mark.parametrize("situation", ["gil_held", "uninstrumented"])
def test_sigterm_kills_a_job_that_is_stuck_with_the_gil(warm, tmp_path, situation):
    signalled(warm, tmp_path, situation).finish(-SIGTERM)


def test_lightning_takes_sigterm_during_fit_and_afterwards_it_kills_again(warm, tmp_path):
    assert signalled(warm, tmp_path, "lightning_then_gil_held").finish(-SIGTERM).stdout == "stopped after 1\nready\n"


def test_under_submitit_sigterm_flushes_and_the_job_goes_on(tmp_path):
    def attempt(number):
        result = launch(JOB.with_name("submitted.py"), tmp_path / str(number), env={"PYTHONPATH": ROOT})
        assert "Bypassing signal SIGTERM" in result.printed["log"]
        assert last(result) == (10, "finished")
        return result.printed["steps_after_sigterm"] >= 4

    eventually(attempt)


def test_a_job_that_kills_itself_goes_no_further(warm, tmp_path):
    assert warm.launch(JOB, tmp_path, "kills_itself", status=-SIGTERM).stdout == ""


def test_the_jobs_handler_sets_the_exit_status(warm, tmp_path):
    result = signalled(warm, tmp_path, "exiting_handler").finish(7)
    assert result.stdout.split() == ["ready", "handled"]
    assert last(result)[0] == 5


def test_a_job_whose_own_handler_takes_sigterm_lives_on(warm, tmp_path):
    situations = ["earlier_handler", "later_handler", "chaining_handler", "asyncio_handler", "ignored"]
    jobs = {situation: signalled(warm, tmp_path / situation, situation) for situation in situations}
    for job in jobs.values():
        job.wait_to_print("handled")
    time.sleep(DEADMAN_SECONDS)
    for situation, job in jobs.items():
        (job.folder / "go").touch()
        result = job.finish()
        assert result.stdout.count("handled") == 1, situation
        assert last(result) == (10, "finished"), situation
    assert "most recent call first" in jobs["earlier_handler"].output("stderr"), "the native handler was lost"


def test_a_handler_that_chains_ours_gets_a_flush(warm, tmp_path):
    def attempt(number):
        with Collector() as collector:
            env = collector.env | {"OTEL_METRIC_EXPORT_INTERVAL": 10**7}
            job = warm.start(JOB, tmp_path / str(number), "chaining_handler", env=env)
            job.wait_until(collector.snapshots)
            job.wait_to_print("ready")
            before = len(collector.snapshots())
            os.kill(job.pid, SIGTERM)
            job.wait_to_print("handled")
            fresh = collector.snapshots()[before:]
            return fresh and fresh[-1].steps() >= 4 and fresh[-1].state == "running"

    eventually(attempt)


def test_a_handler_that_must_wait_for_native_code_is_not_overruled(warm, tmp_path):
    result = warm.launch(JOB, tmp_path, "handler_in_slow_native_call")
    assert (result.stdout, last(result)) == ("handled\n", (10, "finished"))


def test_sigterm_to_a_new_child_kills_the_child_and_not_the_job(warm, tmp_path):
    result = warm.launch(JOB, tmp_path, "terminates_children")
    assert (result.printed, last(result)) == ([-SIGTERM], (10, "finished"))


def test_a_job_that_closes_our_pipe_is_not_killed(warm, tmp_path):
    job = signalled(warm, tmp_path, "closes_every_descriptor", SIGSTOP)
    time.sleep(0.2)
    os.kill(job.pid, SIGCONT)  # which makes our threads read from the descriptor anew
    time.sleep(DEADMAN_SECONDS)
    (tmp_path / "go").touch()
    job.finish(faults=True)


def test_sigint_flushes_and_leaves_the_traceback_and_status(warm, tmp_path):
    def attempt(number):
        result = signalled(warm, tmp_path / str(number), "sleeping", SIGINT).finish(-SIGINT)
        assert result.stderr.count("Traceback") == 1 and "KeyboardInterrupt" in result.stderr
        return flushed(result)

    eventually(attempt)


def test_a_job_that_catches_sigint_finishes(warm, tmp_path):
    assert last(signalled(warm, tmp_path, "catches_interrupt", SIGINT).finish()) == (10, "finished")


def test_sigterm_during_an_outage_spools(warm, tmp_path):
    def attempt(number):
        with Collector() as collector:
            collector.answer = "hang"
            job = warm.start(JOB, tmp_path / str(number), "sleeping", env=collector.env)
            job.wait_to_print("ready")
            job.wait_until(lambda: collector.headers)
            os.kill(job.pid, SIGTERM)
            result = job.finish(-SIGTERM)
        return list(result.runs.glob("*/*/spool/traces-*")) and last(result)[1] == "failed"

    eventually(attempt)


def test_after_sigkill_the_folder_opens_torn_line_included(warm, tmp_path):
    job = warm.start("from tests.support.tiny import *; train_until('never')", tmp_path)
    job.wait_until(lambda: any(path.read_text().count("train_step") > 1 for path in tmp_path.glob("*/*/*/traces-*")))
    os.kill(job.pid, SIGKILL)
    result = job.finish(-SIGKILL)
    steps = last(result)[0]
    for path in result.runs.glob("*/*/*.jsonl"):
        data = path.read_bytes()
        path.write_bytes(data + data[: data.index(b"\n") // 2])
    run = read_run(result.runs)
    assert (run.processes[0].last.steps(), run.processes[0].alive, run.warnings) == (steps, False, [])
    assert steps > 0 and next(kept_steps(run))[1].children
    assert "killed" in [finding["kind"] for finding in result.report()["findings"]]
