"""Each definition, on a trace that is small enough to work out by hand."""

import pytest

from tests.profiler import traces
from tests.profiler.traces import allocation, annotation, by_name, flow, frame, launch, operator, span, step, write
from torchvitals.profiler.analysis import analyse
from torchvitals.report.profile import compare_traces


@pytest.fixture
def figures(tmp_path):
    return lambda *events: traces.figures(write(tmp_path / "trace.json", *events))


def test_an_instant_goes_to_the_first_activity_under_way(figures):
    (only,) = figures(
        step(1, 0, 100),
        span("gpu_user_annotation", "ProfilerStep#1", 20, 70, pid=0, tid=7),
        annotation("enumerate(DataLoader)#Iter.__next__", 0, 10),
        operator("aten::stack", 2, 3),
        operator("aten::mm", 10, 30),
        launch("gemm", 11, 20, 10),
        launch("Memcpy HtoD", 12, 25, 10, category="gpu_memcpy", stream=8),
        launch("Memset", 13, 34, 3, category="gpu_memset"),
        launch("ncclDevKernel_AllReduce", 14, 28, 92, stream=9),
    )["steps"]
    assert only["duration_us"] == 120
    assert only["breakdown_us"] == {
        "kernel": 10,
        "memcpy": 5,
        "memset": 2,
        "communication": 83,
        "runtime": 4,
        "dataloader": 10,
        "cpu_op": 6,
        "other": 0,
    }


def test_steps_follow_the_device_and_a_cut_one_is_left_out_of_the_mean(figures):
    worker = figures(
        [step(number, number * 100, 100) for number in range(3)],
        *(launch("gemm", at, start, 50) for at, start in [(1, 50), (2, 100), (101, 150), (102, 230), (201, 280)]),
    )
    assert [(row["duration_us"], row["partial"]) for row in worker["steps"]] == [(150, False), (130, False), (50, True)]
    assert worker["mean_step"]["duration_us"] == 140


def test_an_empty_last_step_is_partial_on_the_cpu_too(figures):
    worker = figures(step(0, 0, 100), operator("aten::mm", 1, 50), step(1, 100, 2))
    assert [row["partial"] for row in worker["steps"]] == [False, True]


def test_an_external_id_counts_only_if_its_operator_was_running(figures):
    operators = by_name(
        figures(
            operator("aten::to", 0, 10, args={"External id": 5}),
            operator("aten::mm", 100, 10, args={"External id": 6}),
            operator("aten::add", 200, 10, args={"External id": 7}),
            launch("gemm", 101, 120, 30, external_id=5),
            launch("add", 201, 220, 4, external_id=7, tid=999),
        )["operators"]
    )
    times = {name: (row["self_host_us"], row["self_device_us"]) for name, row in operators.items()}
    assert times == {"aten::mm": (9, 30), "aten::add": (9, 4), "aten::to": (10, 0)}


def test_a_sole_child_with_its_parents_name_merges_into_it(figures):
    worker = figures(operator("aten::sum", 0, 10), operator("aten::sum", 1, 8), launch("reduce", 2, 20, 5))
    (row,) = worker["operators"]
    assert [row[key] for key in ("calls", "host_us", "self_host_us", "device_us")] == [1, 10, 9, 5]


def test_gpu_figures(figures):
    def geometry(blocks, occupancy):
        return {"blocks per SM": blocks, "est. achieved occupancy %": occupancy}

    (gpu,) = figures(
        step(0, 0, 100),
        launch("ampere_fp16_s16816gemm", 1, 10, 30, args=geometry(0.75, 20)),
        launch("sm80_xmma_gemm_f32f32_ffma", 2, 30, 20, stream=8, args=geometry(0.5, 70)),
    )["gpus"]
    assert gpu["utilization"] == 0.4
    assert gpu["sm_efficiency"] == (20 * 0.75 + 10 * 1 + 10 * 0.5) / 100
    assert (gpu["occupancy"], gpu["tensor_core_share"]) == (0.4, 0.6)
    (unrated,) = figures(launch("Cijk_Alik_MT64x64_MI16x16x1", 1, 10, 30))["gpus"]
    assert (unrated["sm_efficiency"], unrated["occupancy"], unrated["tensor_core_share"]) == (None, None, 1)


def test_memory_at_the_peak(figures):
    high = 0xFF00_0000_0000_0000  # more bits than a float holds
    (memory,) = figures(
        frame("nn.Module: Linear_0", 0, 30),
        operator("aten::mm", 0, 10),
        operator("aten::empty", 1, 2),
        allocation(2, high, 100, 600),
        operator("aten::add", 20, 5),
        allocation(21, high + 512, 50, 650),
        allocation(22, high + 512, -50, 600),
        allocation(23, 64, -200, 400),
        operator("aten::mul", 40, 5),
        allocation(41, high + 512, 400, 800),
        allocation(50, high, -100, 700),
    )["memory"]
    assert (memory["peak_allocated_bytes"], memory["peak_growth_bytes"], memory["peak_time_us"]) == (800, 300, 41)
    alive = [(row["operator"], row["module"], row["bytes"]) for row in memory["alive_at_peak"]]
    assert alive == [("aten::mul", None, 400), ("aten::mm", "Linear_0", 100)]
    assert memory["older_than_trace_bytes"] == 300
    totals = by_name(memory["operators"])
    assert (totals["aten::mm"]["allocated_bytes"], totals["aten::mm"]["self_allocated_bytes"]) == (100, 0)
    assert (totals["aten::add"]["allocated_bytes"], totals["aten::add"]["net_bytes"]) == (50, -200)


def test_backward_reaches_its_module_through_the_flow(figures):
    forward = [frame("nn.Module: Net_0", 0, 50), frame("nn.Module: Linear_0", 10, 20), operator("aten::mm", 11, 10)]
    net, linear = figures(
        forward,
        launch("gemm", 12, 30, 7),
        operator("autograd::engine::evaluate_function: MmBackward0", 100, 25, tid=2),
        operator("MmBackward0", 101, 20, tid=2),
        launch("gemm", 105, 130, 15, tid=2),
        flow(1, 11, 101),
    )["modules"]
    keys = ("path", "self_host_us", "self_device_us", "device_us", "backward_host_us", "backward_device_us")
    assert [net[key] for key in keys] == ["Net_0", 30, 0, 7, 25, 15]
    assert [linear[key] for key in keys] == ["Net_0/Linear_0", 20, 7, 7, 25, 15]
    assert figures(forward)["modules"][0]["backward_host_us"] is None


def reductions(number, *durations):
    args = {"Collective name": "allreduce", "In msg nelems": 10, "dtype": "BFloat16"}
    kernels = [launch("ncclDevKernel", i + 1, 100 * (i + 1), length, args=args) for i, length in enumerate(durations)]
    return [step(number, 0, 500), *kernels]


def test_the_shortest_rank_is_transfer_within_each_capture(tmp_path):
    for rank, number, durations in [(0, 1, (10, 50)), (1, 1, (30, 20)), (0, 9, (5,)), (1, 9, (8,))]:
        write(tmp_path / f"rank{rank}/step{number}.json", *reductions(number, *durations), rank=rank)
    rows = {w["name"]: w["distributed"]["collectives"][0] for w in analyse([tmp_path]).json["workers"]}
    assert {name: (row["bytes"], row["transfer_us"], row["waiting_us"]) for name, row in rows.items()} == {
        "rank0/step1.json": (40, 30, 30),
        "rank1/step1.json": (40, 30, 20),
        "rank0/step9.json": (20, 5, 0),
        "rank1/step9.json": (20, 5, 3),
    }


def test_collectives_that_do_not_line_up_are_not_split(tmp_path):
    write(tmp_path / "b.json", *reductions(1, 10, 50), rank=0)
    write(tmp_path / "a.json", *reductions(1, 30), rank=1)
    workers = analyse([tmp_path]).json["workers"]
    assert [(w["name"], w["distributed"]["steps"][0]["waiting_us"]) for w in workers] == [
        ("rank 0", None),
        ("rank 1", None),
    ]


@pytest.mark.parametrize(
    ("kind", "events"),
    [
        (None, []),
        ("dataloader", [annotation("enumerate(DataLoader)#Iter.__next__", 3, 6)]),
        ("communication", launch("ncclKernel_AllReduce", 3, 80, 11)),
        ("gpu_utilization", launch("late", 3, 190, 1)),
        ("memory", [allocation(3, 64, 1, 901)]),
        ("tensor_cores", [operator("aten::mm", 0, 3)]),
        ("data_parallel", [annotation("DataParallel.forward", 0, 3)]),
        ("backend", [annotation("DistributedDataParallel.forward", 0, 3), annotation("gloo:all_reduce", 4, 1)]),
    ],
)
def test_advice(figures, kind, events):
    advice = figures(step(0, 0, 100), launch("sgemm", 1, 20, 60), events)["advice"]
    assert [item["kind"] for item in advice] == ([kind] if kind else [])


def lasting(path, *durations, name="aten::mm"):
    steps = [[step(i, i * 1000, length), operator(name, i * 1000, length / 2)] for i, length in enumerate(durations)]
    return write(path, *steps)


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ((120, 121, 119, 120, 120, 120), "slower"),
        ((80, 81), "faster"),
        ((103, 103), "unchanged"),
        ((60, 200, 100), "within_noise"),
    ],
)
def test_a_regression_must_pass_the_threshold_and_the_noise(tmp_path, after, verdict):
    difference = compare_traces(lasting(tmp_path / "a", 100, 101, 99), lasting(tmp_path / "b", *after))
    assert (difference.json["verdict"], difference.regression) == (verdict, verdict == "slower")
    assert difference.json["operators"][0]["calls"] == {"before": 1, "after": 1, "change": 0}


def test_a_difference_names_what_came_and_went(tmp_path):
    difference = compare_traces(lasting(tmp_path / "a", 100), lasting(tmp_path / "b", 300, 300, name="aten::bmm"))
    rows = [(row["name"], row["only_in"], row["self_host_us"]["change"]) for row in difference.json["operators"]]
    assert rows == [("aten::bmm", "after", 150), ("aten::mm", "before", -50)]
    assert "B is slower: a step went from 100 us to 300 us (+200.0%)." in difference.text
    unstepped = write(tmp_path / "c", operator("aten::mm", 0, 9000))
    assert compare_traces(tmp_path / "a", unstepped).json["verdict"] == "not_comparable"


@pytest.mark.parametrize(
    ("kernel", "activity", "tensor_cores"),
    [
        ("void deep_ep::internode::dispatch<false, 8>(int4*)", "communication", False),
        ("void dpsk::ep::internode::combine<false, 8, __nv_bfloat16>(int4*)", "communication", False),
        ("void deep_ep::internode::get_dispatch_layout<256>(long const*)", "kernel", False),
        ("void cutlass::device_kernel<flash::FlashAttnBwd<flash::CollectiveMainloopBwd<2>>>()", "kernel", True),
        ("void cutlass::device_kernel<flash::FlashAttnBwdPreprocess<int>>()", "kernel", False),
        ("void deep_gemm::fp8_gemm_kernel<7168u>(float*)", "kernel", True),
    ],
)
def test_kernels_of_other_libraries_are_told_apart(figures, kernel, activity, tensor_cores):
    worker = figures(step(1, 0, 100), launch(kernel, 1, 10, 50))
    assert (worker["mean_step"]["breakdown_us"][activity], worker["kernels"][0]["tensor_cores"]) == (50, tensor_cores)


def test_launches_with_no_kernels_are_pointed_out(figures):
    [warning] = figures(operator("aten::mm", 0, 10), launch("gemm", 1, 5, 5)[0])["warnings"]
    assert warning.startswith("GPU activity is missing")


def test_a_python_function_gets_the_time_that_no_operator_has(figures):
    slow = [frame("train.py(3): score", 10, 960), frame("<built-in function sum>", 20, 900)]
    worker = figures(step(1, 0, 1000), frame("train.py(9): main", 0, 1000), *slow, operator("aten::mm", 975, 20))
    assert [(row["name"], row["self_host_us"]) for row in worker["functions"]] == [
        ("train.py(3): score", 960),
        ("train.py(9): main", 20),
    ]
    assert "96% of a step is Python, in train.py(3): score." in [each["summary"] for each in worker["advice"]]
