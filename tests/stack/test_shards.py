"""Real jobs send to a gateway, which shares their runs out between two Prometheus, with Thanos Query over them."""

import hashlib
import time

import pytest
import urllib3

from tests.stack import grafana
from tests.stack.conftest import Jobs
from tests.stack.programs import TOKEN, Stack
from tests.stack.test_collectors import send
from tests.support.launch import wait_for

SHARD_OF = {run: hashlib.sha256(run.encode()).digest()[0] // 128 for run in ("nan-a", "nan-b", "pair")}
OUTAGE_SECONDS = 60


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    with Stack(folder, shards=2) as stack:
        stack.gateway = stack.add_gateway(folder)
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"https://127.0.0.1:{stack.gateway.http_port}",
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{TOKEN}",
            "OTEL_EXPORTER_OTLP_CERTIFICATE": folder / "cert.pem",
        }
        jobs = Jobs(stack, folder)
        try:
            for run in ("nan-a", "nan-b"):
                jobs.start(run, "nan.py", "", **env)
            jobs.start("pair", "ranks.py", "slow", ranks=2, **env)
            wait_for(lambda: stack.value("sum(torch:run:ranks)") == 4, 300)
            yield stack
        finally:
            jobs.close()


def test_every_series_of_a_run_is_on_one_shard(sharded):
    assert {SHARD_OF["nan-a"], SHARD_OF["nan-b"]} == {0, 1}
    for shard, url in enumerate(sharded.shard_urls):
        runs = sharded.ask_prometheus("label/torch_run_id/values", url)
        assert runs == [run for run in SHARD_OF if SHARD_OF[run] == shard]


def test_a_shard_that_is_away_for_a_minute_loses_nothing(sharded):
    client = {"client": urllib3.PoolManager(ca_certs=sharded.folder / "cert.pem"), "scheme": "https"}
    client["headers"] = {"Authorization": f"Bearer {TOKEN}"}
    shard = sharded.shards[SHARD_OF["pair"]]
    shard.stop()
    for _ in range(OUTAGE_SECONDS):
        for run in SHARD_OF:
            assert send(sharded.gateway, "metrics", "outage", run=run, **client) == 200
        time.sleep(1)
    back = time.time()
    shard.start()
    shard.wait_until_ready()

    def stored(query):
        return [float(series["value"][1]) for series in sharded.query(query)]

    wait_for(lambda: stored('count_over_time(probe{job="outage"}[1h])') == [OUTAGE_SECONDS] * 3)
    reports = f'count_over_time(torch_oom_errors_total{{torch_run_id!=""}}[{OUTAGE_SECONDS}s] @ {back})'
    wait_for(lambda: len(stored(reports)) == 4 and min(stored(reports)) >= 3)
    assert sharded.gateway.total("otelcol_exporter_send_failed") == 0


def test_each_shard_pages_for_its_own_runs(sharded):
    for run in ("nan-a", "nan-b"):
        alert = wait_for(lambda run=run: sharded.webhook.about(run, "TorchNonFinite"))[0]
        assert alert["annotations"]["dashboard"].startswith(
            f"https://grafana.example.org/d/torchvitals-job?var-run={run}&"
        )
        assert not {"shard", "grafana"} & set(alert["labels"])
    assert [set(sharded.webhook.pages(run)) for run in SHARD_OF] == [{"TorchNonFinite"}] * 2 + [set()]


def test_the_fleet_dashboard_sees_all_runs_through_thanos(sharded):
    queries = {}
    for title, target in grafana.targets("fleet", "prometheus"):
        sharded.query_range(queries.setdefault(title, grafana.fill(target["expr"], {})), sharded.started)
    wait_for(lambda: sharded.value(queries["Runs"]) == 3)
    assert {series["metric"]["torch_run_id"] for series in sharded.query(queries["Running"])} == set(SHARD_OF)
    findings = sharded.events(grafana.event_queries("fleet", "")["Current findings"])
    assert {row["torch.run.id"] for row in findings if "NaN" in row["_msg"]} == {"nan-a", "nan-b"}
