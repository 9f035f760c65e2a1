import json
import math
import random

import pytest

from tests.report import made
from torchvitals import names
from torchvitals.findings.events import finding_event, update_event
from torchvitals.memory.hindsight import time_to_oom
from torchvitals.records import Finding, Point, Process, Snapshot
from torchvitals.report import terminal
from torchvitals.report.summary import summarize

GIB = made.GIB


def document(run):
    return json.loads(json.dumps(summarize(run).as_json(), allow_nan=False))


def test_the_fixed_keys():
    events = [made.detail({"": (0.01, 0.02, 0), "head": (0.003, 0.004, 512)})]
    found = document(made.run(made.process({**made.STEP, "data": 0.101}, events=events, extra=made.host(3 * GIB))))
    assert found["steps"] == {"train": 400, "eval": 0}
    assert found["wall_seconds"] == pytest.approx(82)
    assert found["phases"]["data"] == pytest.approx(40.4)
    assert sum(found["phases"].values()) == pytest.approx(82)
    assert found["findings"][0].keys() >= {"kind", "severity", "summary", "advice", "rank", "module"}
    assert found["findings"][0]["kind"] == "input_bound"
    head = {"path": "head", "forward_self_seconds": 0.003, "backward_self_seconds": 0.004, "saved_bytes": 512}
    assert found["modules"][1].items() >= head.items()
    assert found["resources"]["peak_host_memory_bytes"] == 3 * GIB
    assert document(made.run(made.process(extra=made.gpu(0))))["resources"]["peak_device_memory_bytes"] == 36 * GIB


def test_ranks_are_averaged_and_their_samples_added():
    ranks = [made.process({"forward": 0.1 - wait, "data": wait}, rank=r, ranks=2) for r, wait in enumerate((0, 0.04))]
    found = document(made.run(*ranks))
    assert repr(found["steps"]["train"]) == "400"
    assert found["phases"] == pytest.approx({"data": 8, "forward": 32, "startup": 2})
    assert found["samples_per_second"] == pytest.approx(2 * 32 / 0.1)
    assert found["goodput"] == pytest.approx(32 / 42)


def test_ranks_that_disagree_give_a_fraction():
    ranks = (made.process(steps=steps, rank=rank, ranks=2) for rank, steps in enumerate((400, 401)))
    assert document(made.run(*ranks))["steps"]["train"] == 400.5


def test_attempts_add_up_and_the_last_one_says_how_it_ended():
    first = [made.process(steps=100, rank=rank, ranks=4, state="failed", extra=made.host(GIB)) for rank in range(4)]
    again = {"attempt": 1, "start": made.START + 60, "extra": made.host(GIB)}
    second = [made.process(steps=300, rank=rank, ranks=2, **again) for rank in range(2)]
    summary = summarize(made.run(*first, *second))
    assert (summary.steps["train"], summary.state, summary.attempts, summary.ranks) == (400, "finished", 2, 2)
    assert (sum(summary.phases.values()), summary.wall_seconds) == pytest.approx((44, 92))  # it was down for 48 s
    assert summary.resources.peak_host_memory_bytes == 4 * GIB


def test_host_memory_is_that_of_the_fullest_machine():
    ranks = (made.process(rank=rank, ranks=10, extra=made.host(GIB)) for rank in range(10))
    assert summarize(made.run(*ranks)).resources.peak_host_memory_bytes == 8 * GIB


def test_cpu_time_from_before_the_run_is_left_out():
    process = made.process(extra=lambda _, seconds: [Point(names.TREE_CPU, 1000 + 1.5 * seconds)])
    assert summarize(made.run(process)).resources.mean_cpu_cores == pytest.approx(1.5)


def test_goodput_counts_the_gpu_when_the_host_runs_ahead():
    def device(_, seconds):
        yield Point(names.PHASE_DEVICE_TIME, 0.9 * (seconds - made.STARTUP_SECONDS), {names.PHASE: "backward"})

    run = made.run(made.process({"backward": 0.01, "other": 0.09}, extra=device))
    assert summarize(run).goodput == pytest.approx(36 / 42)
    assert next(line for line in terminal.render(run).splitlines() if line.startswith("backward")).endswith("36.0 s")


def test_what_was_not_measured_is_absent_and_nothing_is_claimed():
    run = made.run(Process({}, made.START, [Snapshot(made.START)]))
    found = document(run)
    assert found["resources"]["peak_device_memory_bytes"] is found["goodput"] is found["samples_per_second"] is None
    assert terminal.render(run).startswith("torchvitals: no steps yet")
    assert "memory" not in terminal.render(run)


@pytest.mark.parametrize(
    ("state", "alive", "verdict"),
    [
        ("finished", False, "no problem found\n"),
        ("running", True, "no problem found so far\n"),
        ("running", False, "CRITICAL, killed"),
        ("failed", False, "the job failed"),
    ],
)
def test_the_first_line_is_the_verdict(state, alive, verdict):
    process = made.process(state=state)
    process.alive = alive
    assert terminal.render(made.run(process)).startswith(f"torchvitals: {verdict}")


def test_a_quiet_verdict_says_what_it_rests_on():
    assert "60%, goes to backward" in " ".join(terminal.render(made.run(made.process())).split())
    assert "too few steps to judge" in terminal.render(made.run(made.process(steps=3, shots=2)))


def test_evidence_and_the_next_step_come_before_the_figures():
    text = terminal.render(made.run(made.process({**made.STEP, "data": 0.1}, extra=made.host(GIB))))
    parts = (
        "WARNING",
        "input_bound",
        "\n  - ",
        "Cost: ",
        "Try: ",
        "\nSteps",
        "Throughput",
        "Peak memory",
        "\nbackward",
    )
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert text.isascii()


def test_after_an_oom_its_forecast_is_only_mentioned():
    findings = [Finding(kind, "critical", f"It is {kind}.", f"Mind the {kind}.") for kind in ("oom_risk", "oom")]
    text = terminal.render(made.run(made.process(events=[finding_event(found, made.START) for found in findings])))
    assert "Mind the oom." in text and "Also: It is oom_risk." in text and "Mind the oom_risk" not in text


def test_a_summary_from_one_rank_of_many_says_so():
    assert "from 1 of 8 ranks" in terminal.render(made.run(made.process(ranks=8)))


@pytest.mark.parametrize("seed", range(20))
def test_any_names_stay_within_80_columns_and_never_steer_the_terminal(seed):
    chance = random.Random(seed)

    def name():
        return "".join(chance.choices("abc. -\n\r\t\x1b\x9b\u202e", k=chance.choice((1, 30, 300))))

    finding = Finding("oom", "critical", name(), name(), (name(),), cost_seconds=1e9)
    events = [finding_event(finding, made.START), made.detail({name(): (1e5, 1e-9, 2**50), name(): (0.0, 0.0, 0)})]
    run = made.run(made.process(steps=10 ** chance.randrange(2, 12), name=name(), events=events, extra=made.gpu(0)))
    run.warnings.append(name())
    lines = terminal.render(run).split("\n")
    assert all(len(line) <= 80 and line.isprintable() for line in lines)


def test_json_holds_no_nan():
    finding = Finding("stall", "warning", "Stalled.", "Look.", cost_seconds=math.inf)
    summary = summarize(made.run(made.process()))
    summary.findings.append(finding)
    assert summary.as_json()["findings"][0]["cost_seconds"] is None


def test_a_watched_tree_has_processes_and_no_steps():
    found = document(made.watched())
    assert found["resources"].items() >= {"peak_host_memory_bytes": 3 * GIB, "mean_cpu_cores": 1.5}.items()
    assert (found["resources"]["peak_device_memory_bytes"], found["resources"]["whole_device"]) == (5 * GIB, False)
    assert [(member["pid"], member["cpu_seconds"]) for member in found["processes"]] == [(11, 30), (12, 15), (10, 0)]
    assert "step" not in terminal.render(made.watched()).lower()


def test_a_watched_tree_in_a_container_gets_the_whole_device_and_says_so():
    assert "9.0 GiB of 16.0 GiB on the GPU, for the whole device" in terminal.render(
        made.watched(own_gpu_figures=False)
    )


def test_the_growth_of_the_rest_of_the_machine_is_no_forecast_for_the_job():
    pool = {names.POOL: "host"}

    def growing(own):
        def points(progress, _):
            yield Point(names.TREE_MEMORY, made.GIB * (1 + 8 * progress * own))
            yield from (Point(names.MEMORY_USAGE, made.GIB * (9 + 8 * progress), pool), Point(names.OOM_ETA, 234, pool))

        process = made.process(state="running", extra=points)
        process.alive = True
        return time_to_oom(process, pool)

    assert (growing(own=True), growing(own=False)) == (234, None)


def test_a_leak_is_told_with_its_latest_figures():
    first, last = (Finding("memory_leak", "warning", f"{count} items", "") for count in (486, 6008))
    events = [finding_event(first, made.START + 5), update_event(last, made.START + 40, "ended")]
    assert [finding.summary for finding in summarize(made.run(made.process(events=events))).findings] == ["6008 items"]
