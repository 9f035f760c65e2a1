import json

import pytest

from tests.support.collector import Collector
from tests.support.launch import cli
from torchvitals.cli import checks


def test_doctor_says_what_is_hooked_measurable_and_reachable(tmp_path):
    with Collector() as collector:
        result = json.loads(cli("doctor", "--json", env=collector.env, cwd=tmp_path).stdout)
    details = {check["name"]: check["detail"] for check in result["checks"]}
    assert result["ok"]
    assert "Module.__call__" in details["module hook"]
    assert "in use" in details["host memory"]
    assert details["metrics endpoint"].endswith("(http/protobuf) answers")
    assert collector.resources() == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("protocol", "answer", "reason"),
    [
        ("http/protobuf", None, "connection refused"),
        ("http/protobuf", 401, "HTTP 401"),
        ("http/protobuf", "hang", "no answer in 0.2 s"),
        ("grpc", 401, "UNAUTHENTICATED"),
    ],
)
def test_it_says_why_an_endpoint_does_not_answer(monkeypatch, protocol, answer, reason):
    with Collector(protocol) as collector:
        timeout = "0.2" if answer == "hang" else "10"
        for name, value in (collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": timeout}).items():
            monkeypatch.setenv(name, value)
        collector.answer = answer
        if answer is None:
            collector.stop()
        traces = next(checks.destinations())
    assert traces.ok is False
    assert reason in traces.detail


def test_a_bad_setting_fails_the_check(tmp_path):
    (tmp_path / "file").touch()
    env = {"OTEL_PYTHON_TORCH_STEP_OFFSET": "\x1b[2J", "OTEL_PYTHON_TORCH_RUN_DIR": tmp_path / "file" / "runs"}
    text = cli("doctor", env=env, status=1).stdout
    assert "FAIL settings: ignoring OTEL_PYTHON_TORCH_STEP_OFFSET" in text
    assert "FAIL run folder" in text
    assert "\x1b" not in text
