"""Public traces from NVIDIA and AMD GPUs, against other tools' figures where the corpus says to trust them."""

import gzip
import json
from collections import Counter

import pytest

from tests.profiler.traces import by_name
from torchvitals.profiler.analysis import analyse

RESNET = "kineto_resnet50_workers0/worker0.pt.trace.json.gz"
PLUGIN_ORDER = ("Kernel", "Memcpy", "Memset", "Communication", "Runtime", "DataLoader", "CpuOp", "Other")


@pytest.fixture(scope="module")
def expected(corpus):
    return json.loads((corpus / "traces/expected.json").read_text())


@pytest.fixture(scope="module")
def workers(corpus):
    """The whole folder at once, so that unrelated jobs also have to stay apart."""
    profile = analyse([corpus / "traces"], for_page=True)
    assert [warning for warning in profile.warnings if "expected.json is not" not in warning] == []
    return by_name(json.loads(json.dumps(profile.json, allow_nan=False))["workers"])


def test_every_trace_opens_and_its_steps_add_up(workers, expected):
    assert workers.keys() == expected["files"].keys()
    for worker in workers.values():
        for step in worker["steps"]:
            assert min(step["breakdown_us"].values()) >= 0
            assert sum(step["breakdown_us"].values()) == pytest.approx(step["duration_us"])
            assert step["duration_us"] > 0


def test_the_plugins_published_resnet50_figures(workers, expected):
    worker, known = workers[RESNET], expected["files"][RESNET]
    assert round(worker["mean_step"]["duration_us"]) == known["upstream_golden"]["avg_step_us"] == 177_592
    for ours, theirs in zip(worker["steps"], known["tb_stock"]["per_step_us"], strict=True):
        assert list(ours["breakdown_us"].values()) == [theirs[key] for key in PLUGIN_ORDER]
    for row, golden in zip(worker["operators"], known["upstream_golden"]["top_ops"], strict=False):
        assert (row["name"], row["calls"], row["self_device_us"], row["self_host_us"]) == tuple(golden.values())
    by_host = sorted(worker["operators"], key=lambda row: -row["self_host_us"])[:5]
    assert [(row["name"], row["calls"], row["self_host_us"]) for row in by_host] == [
        tuple(row.values()) for row in known["tb_stock"]["top_ops_self_host"]
    ]
    (gpu,) = worker["gpus"]
    assert (gpu["name"], gpu["compute_capability"], gpu["tensor_core_share"]) == ("Tesla V100-DGXS-32GB", "7.0", 0)
    assert [round(gpu[key] * 100, 2) for key in ("utilization", "sm_efficiency", "occupancy")] == [55.51, 54.68, 49.13]
    assert any("resnet50_profiler_api.py" in row["stack"][-1] for row in worker["operators_by_stack"])


def test_top_kernels_and_memory_peaks(workers, expected):
    for name, known in expected["files"].items():
        top, worker = known["tb_stock"]["top_kernels"] or [], workers[name]
        for ours, theirs in zip(worker["kernels"][: len(top)], top, strict=True):
            assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=0.01)
        peaks = [memory["peak_allocated_bytes"] for memory in worker["memory"] if memory["peak_allocated_bytes"]]
        assert sorted(peaks) == sorted((known["tb_stock"]["peak_allocated_bytes"] or {}).values()), name


def test_steps_and_gpu_figures_match_the_corrected_plugin(workers, expected):
    for name, known in expected["files"].items():
        worker, patched = workers[name], known["tb_patched"]
        if worker["steps"][0]["name"] == "all":
            continue  # the plugin then spans only the operators, and we the whole trace
        complete = [step for step in worker["steps"] if not step["partial"]]
        assert [step["name"] for step in complete] == patched["steps"]
        for ours, theirs in zip(complete, patched["per_step_us"], strict=True):
            assert ours["duration_us"] == pytest.approx(theirs["Total"], abs=0.01)
            if not any(row["name"].startswith("nccl") for row in worker["kernels"]):
                assert list(ours["breakdown_us"].values()) == pytest.approx([theirs[k] for k in PLUGIN_ORDER], abs=0.2)
        for gpu in worker["gpus"]:
            ours = [gpu["utilization"], gpu["sm_efficiency"], gpu["occupancy"]]
            utilization, efficiency, occupancy = patched["gpu"][str(gpu["id"])].values()
            assert ours == pytest.approx([utilization, efficiency, occupancy and occupancy / 100], abs=1e-4), name


def test_loader_time_is_what_torch_said(workers):
    steps = workers["torch213_cpu/rank0.pt.trace.json.gz"]["steps"]
    assert round(sum(step["breakdown_us"]["dataloader"] for step in steps)) == 58_607
    assert round(sum(step["duration_us"] for step in steps)) == 81_095


def test_a_trace_with_only_gpu_activity_has_a_real_length(workers):
    worker = workers["tracelens_mi210_gpu_only/rank0.pt.trace.json.gz"]
    assert 5000 < worker["mean_step"]["breakdown_us"]["kernel"] < worker["mean_step"]["duration_us"] < 7000


@pytest.mark.parametrize("name", ["hta_nccl_2of128/rank0", "hta_nccl_2of128/rank1"])
def test_nccl_time_and_overlap_match_holistic_trace_analysis(workers, expected, name):
    """It drops the last step, so its figures are those of the first."""
    known = expected["files"][f"{name}.pt.trace.json.gz"]["hta"]
    first = workers[f"{name}.pt.trace.json.gz"]["distributed"]["steps"][0]
    kinds = known["kernel_breakdown"]["by_type"]
    talking = first["overlap_us"] + first["communication_us"]
    assert talking == sum(kind["sum"] for kind in kinds if "COMMUNICATION" in kind["kernel_type"])
    assert round(100 * first["overlap_us"] / talking, 2) == known["comm_comp_overlap_pct"]


def test_gloo_transfer_and_waiting_match_the_plugin(workers, expected):
    known = expected["distributed"]["torch213_gloo/"]["tb_patched"]
    for rank in ("rank0", "rank1"):
        distributed = workers[f"torch213_gloo/{rank}.pt.trace.json.gz"]["distributed"]
        for step in distributed["steps"]:
            ours = [step[f"{key}_us"] for key in ("computation", "overlap", "communication", "other")]
            assert ours == pytest.approx(known["overlap"]["data"][step["name"]][rank], abs=0.2)
            ours = [step["transfer_us"], step["waiting_us"]]
            assert ours == pytest.approx(known["wait"]["data"][step["name"]][rank], abs=0.01)
        (row,) = distributed["collectives"]
        assert [row["name"], row["calls"], row["bytes"]] == known["comm_ops"][rank][0][:3]


@pytest.mark.parametrize(
    "name",
    [
        "hta_a100_ddp/rank0",
        "hta_alexnet_nosteps/rank0",
        "hta_amd_mi250/rank0",
        "hta_nccl_2of128/rank0",
        "hta_triton/rank0",
        "tracelens_b200/rank0",
        "tracelens_h100_qwen/rank0",
        "tracelens_mi300_qwen/rank0",
    ],
)
def test_device_time_goes_to_the_operator_that_was_running_at_the_launch(corpus, workers, name):
    """No other tool gets this right on these, so the reference is a plain sweep over the raw events."""
    events = json.loads(gzip.decompress((corpus / f"traces/{name}.pt.trace.json.gz").read_bytes()))["traceEvents"]
    device_us = Counter()
    for event in events:
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset"):
            device_us[event["args"]["correlation"]] += event["dur"]
    host = [event for event in events if event.get("cat") in ("cpu_op", "cuda_runtime", "cuda_driver")]
    running, totals = [], Counter()
    for event in sorted(host, key=lambda e: (e["tid"], e["ts"], e["cat"] != "cpu_op", -e["dur"])):
        running = [op for op in running if op["tid"] == event["tid"] and op["ts"] + op["dur"] > event["ts"]]
        if event["cat"] == "cpu_op":
            running.append(event)
        elif running:
            totals[running[-1]["name"]] += device_us.pop(event["args"]["correlation"], 0)
    worker = workers[f"{name}.pt.trace.json.gz"]
    ours = {row["name"]: row["self_device_us"] for row in worker["operators"] if row["self_device_us"]}
    assert ours
    assert ours == pytest.approx(dict(+totals), abs=0.01)
    kernels = [event for event in events if event.get("cat") == "kernel"]
    nccl_us = sum(e["dur"] for e in kernels if e["name"].startswith("nccl") or "multimem_all_reduce" in e["name"])
    collectives = (worker["distributed"] or {"collectives": []})["collectives"]
    assert sum(row["total_us"] for row in collectives) == pytest.approx(nccl_us)
