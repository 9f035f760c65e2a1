"""A collector that is away or busy never holds the job up, and what it missed can be sent later, once."""

import json
import time

import pytest

from tests.support.collector import Collector
from tests.support.launch import cli
from torchvitals import names

JOB = """
    import random
    from tests.support import tiny

    state = random.getstate()
    tiny.train_until("go")
    assert random.getstate() == state
    print(tiny.steps)
"""
ENV = {
    "OTEL_METRIC_EXPORT_INTERVAL": 200,
    "OTEL_BSP_SCHEDULE_DELAY": 200,
    "OTEL_PYTHON_TORCH_KEEP_ALL_STEPS": "true",
    "OTEL_PYTHON_TORCH_SUMMARY": "false",
}
REASONS = {
    ("http/protobuf", "refuse"): "connection refused",
    ("http/protobuf", "hang"): "no answer",
    ("http/protobuf", 429): "HTTP 429",
    ("http/protobuf", 503): "HTTP 503",
    ("grpc", "refuse"): "connection refused",
    ("grpc", "hang"): "no answer",
    ("grpc", 429): "gRPC RESOURCE_EXHAUSTED",
    ("grpc", 503): "gRPC UNAVAILABLE",
}


def step_numbers(collector):
    return sorted(span["attributes"][names.STEP_NUMBER] for span in collector.spans() if span["name"] == "train_step")


def replay(result, collector, status=0):
    return json.loads(cli("replay", result.runs, "--json", env=collector.env, status=status).stdout)


@pytest.mark.parametrize(("protocol", "fault"), REASONS)
def test_an_outage_costs_one_line_and_no_data(warm, tmp_path, protocol, fault):
    with Collector(protocol) as collector:
        if fault == "refuse":
            collector.stop()
        collector.answer = fault
        # A request that hangs is given an hour: a job that waited for it would time this test out.
        job = warm.start(JOB, tmp_path, env=collector.env | ENV | {"OTEL_EXPORTER_OTLP_TIMEOUT": 3_600_000})
        job.wait_until(lambda: collector.headers if fault == "hang" else "cannot send" in job.output("stderr"))
        time.sleep(1.2)
        (tmp_path / "go").touch()
        result = job.finish()
    recording, outage = result.stderr.splitlines()
    assert recording == f"torchvitals: recording to {collector.url} ({protocol})"
    assert REASONS[protocol, fault] in outage and f"torchvitals replay {result.runs}" in outage

    with Collector(protocol) as collector:
        assert replay(result, collector)["left"] == 0
    assert step_numbers(collector) == list(range(1, result.printed + 1))
    assert (collector.snapshots()[-1].steps(), collector.snapshots()[-1].state) == (result.printed, "finished")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_restart_costs_two_lines_and_replay_fills_the_gap_once(warm, tmp_path, protocol):
    with Collector(protocol) as collector:
        job = warm.start(JOB, tmp_path, env=collector.env | ENV)
        job.wait_until(collector.spans)
        collector.stop()
        job.wait_until(lambda: list(tmp_path.glob("*/*/*/spool/traces-*")))
        collector.start()
        job.wait_to_print("is taking data again", "stderr")
        (tmp_path / "go").touch()
        result = job.finish()
        assert [line.split()[1] for line in result.stderr.splitlines()] == ["recording", "cannot", collector.url]
        assert len(set(step_numbers(collector))) < result.printed
        report = result.report()
        assert "killed" not in [finding["kind"] for finding in report["findings"]]

        collector.answer = 503
        refused = replay(result, collector, status=2)
        collector.answer = 200
        assert refused["sent"] == 0 < refused["left"] == replay(result, collector)["sent"]
        # A request whose answer the restart cut off may have arrived twice.
        assert sorted(set(before := step_numbers(collector))) == list(range(1, result.printed + 1))
        assert replay(result, collector) == {"sent": 0, "left": 0, "damaged": 0}
        assert step_numbers(collector) == before
