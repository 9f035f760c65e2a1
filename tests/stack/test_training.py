"""Real jobs, through the real stack, with the rules' real waiting times. The tests are in the order of events."""

import gzip
import math
import shlex
import signal
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.stack import grafana
from tests.stack.conftest import JOBS, SHARINGS
from tests.stack.programs import CONFIG, Program
from tests.support.emulator import device_uuid
from tests.support.launch import launch, wait_for
from tools.build import build
from torchvitals import names

PATIENCE_SECONDS = 500
SLOW_STEP_SECONDS = 1.2  # of device work, in the endless jobs on NCCL


def alert(stack, run, name, status="firing"):
    return wait_for(lambda: stack.webhook.about(run, name, status), PATIENCE_SECONDS)[0]


def verdict(stack, run):
    return wait_for(lambda: stack.events(grafana.event_queries("job", run)["Verdict"]))


def current(stack, run):
    rows = stack.events(grafana.event_queries("fleet", run)["Current findings"])
    return [row["_msg"] for row in rows if row[names.RUN_ID] == run]


def tags(item):
    return {tag["key"]: tag["value"] for tag in item["tags"]}


@pytest.mark.parametrize("run", ["straggler", "hang"], ids=["http", "grpc"])
def test_jaeger_has_one_trace_for_a_step_of_both_ranks(stack, jobs, run):
    def step_with_both_ranks():
        found = stack.traces(f"{run}-job", {names.RUN_ID: run, names.STEP_NUMBER: "2"}, operation="train_step")
        return [trace for trace in found if sum(span["operationName"] == "backward" for span in trace["spans"]) == 2]

    (trace,) = wait_for(step_with_both_ranks)
    roots = [span for span in trace["spans"] if not span["references"]]
    assert [(span["operationName"], tags(span)[names.STEP_NUMBER]) for span in roots] == [("train_step", 2)] * 2
    assert {tags(trace["processes"][span["processID"]])[names.RANK] for span in roots} == {0, 1}
    assert {"data", "forward", "backward", "optimizer"} <= {tags(span).get(names.PHASE) for span in trace["spans"]}
    assert not trace["warnings"] and not any(span["warnings"] for span in trace["spans"])


def test_the_collector_reads_a_run_folder(stack, tmp_path):
    env = {"OTEL_SERVICE_NAME": "folder-job", "OTEL_PYTHON_TORCH_RUN_ID": "folder"}
    result = launch(JOBS / "plain.py", tmp_path, 12, env=env | {"OTEL_PYTHON_TORCH_KEEP_ALL_STEPS": "true"})
    (traces,) = result.runs.rglob("traces-*.jsonl*")
    lines = (gzip.decompress(traces.read_bytes()) if traces.suffix == ".gz" else traces.read_bytes()).splitlines(True)
    traces.unlink()  # As in a longer run: a closed segment, and an open one that starts with the same resource.
    traces.with_name("traces-000001.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[:6])))
    traces.with_name("traces-000002.jsonl").write_bytes(b"".join(lines[6:]))
    env = {"RUN_FOLDER": result.run().folder, "OTLP_ENDPOINT": f"http://127.0.0.1:{stack.collector.http_port}"}
    command = [build("collector") / "otelcol", f"--config={CONFIG / 'run-folder.yaml'}"]
    reader = stack.add(Program(tmp_path / "reader.log", command, env))
    wait_for(lambda: stack.value('torch_steps_total{torch_run_id="folder", torch_mode="train"}') == 12)
    wait_for(lambda: len(stack.traces("folder-job", {}, operation="train_step")) == 12)
    reader.kill()
    assert "\terror\t" not in reader.log.read_text()


@pytest.mark.parametrize(("run", "cause"), [("hang", "is stuck outside any collective"), ("gil", "holds the GIL")])
def test_a_hang_names_its_rank_and_clears_when_the_job_ends(stack, jobs, run, cause):
    stalled = alert(stack, run, "TorchStalled")
    print(f"{stalled['received'] - float((jobs.folder / run / 'hung').read_text()) - 30:.0f} s after the limit")
    assert f"rank 1 of {run}-job" in stalled["annotations"]["description"]
    assert cause in stalled["annotations"]["description"]
    first = verdict(stack, run)[0]
    assert ("Rank 1 has been stuck" if run == "hang" else "Rank 0 has been stuck") in first["_msg"]
    assert (
        "has been stuck" in current(stack, run)[0] and "ranks.py:" in first["where"] and first["torch.finding.advice"]
    )
    if run == "gil":  # it has been silent for so long that it has vanished too
        assert alert(stack, run, "TorchRunVanished")["labels"]["severity"] == "warning"
    jobs.stop(run)
    alert(stack, run, "TorchStalled", "resolved")
    wait_for(lambda: not current(stack, run))


def test_a_nan_pages_and_no_loss_is_sent(stack, jobs):
    assert alert(stack, "nan", "TorchNonFinite")["labels"]["severity"] == "critical"
    assert "NaN or infinite since step 60" in current(stack, "nan")[0]
    jobs.stop("nan")
    assert "NaN or infinite since step 60" in verdict(stack, "nan")[0]["_msg"]
    log = stack.collector.log.read_text()
    assert "NaN or infinite since step 60" in log and "7319.5" not in log
    assert not stack.query_range('{torch_run_id="nan"} == 7319.5', stack.started)


def test_a_leak_reaches_the_webhook_before_the_job_dies(stack, jobs):
    died = jobs.finish("leak", status=1).printed
    warning = alert(stack, "leak", "TorchOOMRisk|TorchOOMSoon")
    print(f"warned {died - warning['received']:.0f} s ahead")
    assert warning["received"] < died
    assert warning["annotations"]["description"].endswith(f"device memory, {device_uuid()}.")
    alert(stack, "leak", "TorchOOMHappened")
    assert not stack.webhook.about("leak", "TorchGPUError")  # its XID is an application's
    rows = verdict(stack, "leak")
    assert "ran out of" in rows[0]["_msg"].lower() and any("gpu.py:" in row.get("where", "") for row in rows)
    for mark, text in {"Out of memory": "out of memory", "Checkpoints": "saved"}.items():
        assert text in stack.events(grafana.event_queries("job", "leak")[mark])[0]["_msg"].lower()


def test_an_alert_links_to_its_run_at_that_time(stack, jobs):
    found = alert(stack, "nan", "TorchNonFinite")
    link = urlsplit(found["annotations"]["dashboard"])
    query = dict(parse_qsl(link.query))
    assert (link.netloc, link.path, query["var-run"]) == ("localhost:3000", f"/d/{grafana.BOARDS['job']['uid']}", "nan")
    assert int(query["from"]) < 1000 * found["received"] < int(query["to"])


def test_a_killed_job_vanishes(stack, jobs):
    jobs.finish("killed", status=-signal.SIGKILL)
    assert "rank 0 of killed-job" in alert(stack, "killed", "TorchRunVanished")["annotations"]["description"]


def test_a_straggler_fires_one_alert_that_names_it(stack, jobs):
    assert "rank 1 of straggler-job" in alert(stack, "straggler", "TorchStraggler")["annotations"]["description"]
    assert len(stack.webhook.about("straggler")) == 1


@pytest.mark.parametrize("kind", SHARINGS)
def test_a_gpu_at_half_speed_is_named_under_nccl(stack, jobs, kind):
    assert f"rank 1 of {kind}-job" in alert(stack, kind, "TorchStraggler")["annotations"]["description"]


def test_goodput_is_the_share_of_the_time_that_the_device_works(stack, jobs):
    def rate(metric):
        return stack.value(f'sum(rate({metric}, torch_run_id="manual", dl_rank="1"}}[2m]))')

    busy = rate('torch_steps_total{torch_mode="train"') * SLOW_STEP_SECONDS
    goodput = rate('torch_goodput_time_seconds_total{job!=""')
    print(f"goodput {goodput:.1%}, device busy {busy:.1%}")
    assert goodput == pytest.approx(busy, abs=0.05)
    for kind in SHARINGS:
        jobs.stop(kind)


def test_a_full_cache_fires_nothing_and_clean_ends_clear_everything(stack, jobs):
    assert stack.value('hw_gpu_memory_utilization_ratio{torch_run_id="full"}') > 0.9
    for run in ("full", "straggler", "watched"):
        jobs.stop(run)
    wait_for(lambda: stack.value('count(torch:run:finished{torch_run_id=~"full|straggler|watched"})') == 3)
    wait_for(lambda: not stack.query('ALERTS{torch_run_id=~"full|straggler|hang|watched|folder"}'))
    assert not stack.query_range('ALERTS{torch_run_id=~"full|folder", alertstate="firing"}', stack.started)
    assert not stack.webhook.about("full")


def test_slow_code_is_told_with_its_line(stack, jobs):
    alert(stack, "slow", "TorchSlowCode")
    [row] = [row for row in verdict(stack, "slow") if "compute_metrics" in row["_msg"]]
    assert row["where"].endswith("slow.py:10") and "compute_metrics" in " ".join(current(stack, "slow"))
    assert not stack.events(grafana.event_queries("job", 'slow") or * | "')["Verdict"])
    jobs.stop("slow")
    assert len(stack.webhook.about("slow", "TorchSlowCode")) == 1


def test_each_incident_has_paged_once(stack, jobs):
    pages = {run: stack.webhook.pages(run) for run in ("hang", "gil", "nan", "killed", "slow")}
    stalled = ["TorchStalled"]
    assert list(pages.values()) == [stalled, stalled, ["TorchNonFinite"], ["TorchRunVanished"], []]
    assert stack.webhook.pages("leak") in (["TorchOOMSoon"], ["TorchOOMHappened"])


def test_the_fleet_ranks_waste_and_names_the_culprits(stack, jobs):
    queries = [(title, grafana.fill(target["expr"], {})) for title, target in grafana.targets("fleet", "prometheus")]
    [lost] = [query for title, query in queries if title.startswith("GPU hours") and "stragglers" in query]
    hours = {series["metric"]["torch_run_id"]: float(series["value"][1]) for series in stack.query(lost)}
    assert {run for run in hours if hours[run]} == set(SHARINGS)
    [gpu] = stack.query(dict(queries)["GPUs at fault"])
    assert (gpu["metric"]["hw_id"], gpu["value"][1]) == (device_uuid(), "3")  # each rank has an emulator of its own


@pytest.mark.parametrize("board", grafana.BOARDS)
def test_every_query_of_a_dashboard_returns_data(stack, jobs, board):
    choices = [grafana.variables(stack, board, run) for run in ("leak", "watched", "hang", "nan")]

    def has_data(target):
        queries = (grafana.fill(target["expr"], variables) for variables in choices)
        found = (series for query in queries for series in stack.query_range(query, stack.started))
        return any(math.isfinite(float(value)) for series in found for _, value in series["values"])

    targets = grafana.targets(board, "prometheus")
    assert targets and [(title, target["expr"]) for title, target in targets if not has_data(target)] == []


def test_the_job_dashboard_finds_traces(stack, jobs):
    variables = grafana.variables(stack, "job", "straggler")
    targets = grafana.targets("job", "jaeger")
    assert targets
    for title, target in targets:
        wanted = dict(pair.split("=") for pair in shlex.split(grafana.fill(target["tags"], variables)))
        assert stack.traces(grafana.fill(target["service"], variables), wanted, operation=target["operation"]), title


def test_prometheus_names_each_metric_as_the_table_says(stack, jobs):
    found = stack.ask_prometheus("label/__name__/values", **{"match[]": '{torch_run_id=~"leak|watched|hang|nan"}'})
    missing = {metric.prometheus_name for metric in names.METRICS.values()} - {n.removesuffix("_sum") for n in found}
    assert missing == set()


def test_no_rule_failed(stack, jobs):
    (group,) = stack.ask_prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert "Evaluating rule failed" not in stack.shards[0].log.read_text()
