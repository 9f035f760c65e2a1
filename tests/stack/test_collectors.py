"""The agent and the gateway, and what the Collector does with one bad sender."""

import json
import time

import pytest
import urllib3

from tests.stack.programs import HTTP, TOKEN, Collector
from tests.support.launch import wait_for


def request(signal, name, age_seconds, run):
    """One item of OTLP JSON from the service `name`."""
    now = time.time_ns() - age_seconds * 10**9
    item = {
        "metrics": {"name": "probe", "gauge": {"dataPoints": [{"timeUnixNano": now, "asInt": 1}]}},
        "traces": {"name": "probe", "traceId": f"{now:032x}", "spanId": "1" * 16, "startTimeUnixNano": now},
        "logs": {"body": {"stringValue": f"event from {name}"}},
    }[signal]
    kind, items = {"metrics": ("Metrics", "metrics"), "traces": ("Spans", "spans"), "logs": ("Logs", "logRecords")}[
        signal
    ]
    if signal == "traces":
        item["endTimeUnixNano"] = now + 1000
    texts = {"service.name": name, "torch.run.id": run}
    resource = {"attributes": [{"key": key, "value": {"stringValue": text}} for key, text in texts.items() if text]}
    return json.dumps({f"resource{kind}": [{"resource": resource, f"scope{kind}": [{items: [item]}]}]})


def send(collector, signal, name, age_seconds=0, *, run=None, client=HTTP, scheme="http", headers=None):
    url = f"{scheme}://127.0.0.1:{collector.http_port}/v1/{signal}"
    headers = {"Content-Type": "application/json", **(headers or {})}
    return client.request("POST", url, body=request(signal, name, age_seconds, run), headers=headers).status


@pytest.fixture
def gateway(stack, tmp_path):
    gateway = stack.add_gateway(tmp_path)
    yield gateway
    gateway.kill()


def test_the_gateway_wants_tls_and_the_token(gateway, tmp_path):
    tls = {"client": urllib3.PoolManager(ca_certs=tmp_path / "cert.pem"), "scheme": "https"}
    assert send(gateway, "metrics", "direct", **tls, headers={"Authorization": f"Bearer {TOKEN}"}) == 200
    assert send(gateway, "metrics", "direct", **tls, headers={"Authorization": "Bearer mistyped"}) == 401
    assert send(gateway, "metrics", "direct", **tls) == 401
    assert send(gateway, "metrics", "direct", headers={"Authorization": f"Bearer {TOKEN}"}) == 400


def test_an_agent_keeps_its_queue_through_an_outage_and_its_own_death(stack, gateway, tmp_path):
    gateway.kill()
    env = {"GATEWAY_ENDPOINT": f"https://127.0.0.1:{gateway.http_port}", "QUEUE_DIR": tmp_path / "agent"}
    env |= {"TLS_CA_FILE": tmp_path / "cert.pem", "TOKEN_FILE": tmp_path / "token"}
    agent = stack.add(Collector("agent.yaml", tmp_path, **env))
    agent.wait_until_ready()
    assert [send(agent, signal, "queued") for signal in ("metrics", "traces", "logs")] == [200] * 3
    agent.kill()

    for program in (gateway, agent):
        program.start()
        program.wait_until_ready()
    wait_for(lambda: stack.query('probe{job="queued"}'))
    wait_for(lambda: stack.traces("queued", {}))
    wait_for(lambda: stack.events('"event from queued"'))
    agent.kill()


def test_an_agent_starts_with_the_systems_authorities(stack, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    env = {"GATEWAY_ENDPOINT": "https://127.0.0.1", "QUEUE_DIR": tmp_path, "TOKEN_FILE": tmp_path / "token"}
    agent = stack.add(Collector("agent.yaml", tmp_path, **env))
    agent.wait_until_ready()
    assert agent.total("otelcol_exporter_queue_capacity") == 3 * 2**28
    agent.kill()


def test_with_no_log_store_events_go_to_the_log_alone(stack, tmp_path):
    collector = stack.add(Collector("collector.yaml", tmp_path, **stack.backends | {"LOGS_ENDPOINT": None}))
    collector.wait_until_ready()
    assert send(collector, "logs", "unstored") == 200
    assert "event from unstored" in collector.log.read_text()
    assert collector.total("otelcol_processor_filter_logs") == 1
    collector.kill()


def test_a_node_with_a_wrong_clock_costs_only_its_own_metrics(stack):
    assert send(stack.collector, "metrics", "first") == 200
    wait_for(lambda: stack.query('probe{job="first"}'))
    for name, age_seconds in [("before", 0), ("day-old", 86400), ("late", 600), ("after", 0)]:
        assert send(stack.collector, "metrics", name, age_seconds) == 200
    wait_for(lambda: stack.value('count(last_over_time(probe{job=~"before|late|after"}[1h]))') == 3)
    wait_for(lambda: stack.collector.total("otelcol_exporter_send_failed_metric_points") == 1)
