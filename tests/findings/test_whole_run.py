"""Rules that look across ranks, attempts and devices, and the merging of what was raised live."""

import math
import random
from dataclasses import replace

import pytest

from tests.findings.histories import START, detail, process, run_of, steps, synchronised
from torchvitals import names
from torchvitals.diagnosis import diagnose
from torchvitals.hangs import stall
from torchvitals.hangs.standing import Standing
from torchvitals.records import Finding, Point, Process, Run, Snapshot

GIB = 2**30


def ranks(world, extra, count=400, seed=0, **options):
    """`extra` takes the rank and the step."""
    timelines = [steps(count, lambda step, r=r: extra(r, step), seed=seed * 100 + r) for r in range(world)]
    return run_of(*synchronised(timelines, **options))


def pool(name, usage, limit):
    return [Point(names.MEMORY_USAGE, usage, {names.POOL: name}), Point(names.MEMORY_LIMIT, limit, {names.POOL: name})]


@pytest.mark.parametrize("seed", range(20))
def test_a_straggler_is_named_with_its_phase(seed):
    rng = random.Random(seed)
    world = rng.choice([2, 3, 8])
    slow, phase = rng.randrange(world), rng.choice(["data", "forward", "backward", "optimizer", "gc", "other"])
    seconds = rng.uniform(0.025, 0.2)
    first = diagnose(ranks(world, lambda rank, step: {phase: seconds * (rank == slow)}, 200, seed))[0]
    assert (first.kind, first.rank, first.cause) == ("straggler", slow, phase)
    assert "persistently" in first.summary
    assert first.cost_seconds == pytest.approx(200 * seconds, rel=0.15)


def test_a_straggler_that_moves_blames_no_rank():
    first = diagnose(ranks(4, lambda rank, step: {"forward": 0.1 * (rank == step // 101)}))[0]
    assert (first.kind, first.rank, first.cause) == ("straggler", None, "forward")
    assert "moves" in first.summary


@pytest.mark.parametrize(("seconds", "expected"), [(0.05, [("straggler", None, "data")]), (0, [])])
def test_a_straggler_that_moves_with_each_step_shows_in_sampled_steps(seconds, expected):
    timelines = synchronised(
        [steps(400, lambda step, r=r: {"data": seconds * (step % 8 == r)}, seed=r) for r in range(8)]
    )
    run = run_of(*timelines)
    assert diagnose(run) == []
    for rank, timeline in zip(run.processes, timelines, strict=True):
        rank.step_phases = {number: ("routine", timeline[number - 1]) for number in range(11, 400, 13)}
    found = diagnose(run)
    assert [(finding.kind, finding.rank, finding.cause) for finding in found] == expected
    assert all(finding.cost_seconds == pytest.approx(400 * seconds, rel=0.15) for finding in found)


@pytest.mark.parametrize(("until", "expected"), [(50, ["straggler"]), (15, [])])
def test_a_short_run_has_enough_sampled_steps_and_its_first_ones_speak_only_for_themselves(until, expected):
    def extra(rank, step):
        return {"data": 0.2 * (step % 2 == rank and step < until), "communication": 0.02}

    timelines = synchronised([steps(50, lambda step, r=r: extra(r, step), seed=r) for r in range(2)])
    run = run_of(*timelines)
    reasons = dict.fromkeys((1, 2, 5, 7, 8, 10, 12), "first") | dict.fromkeys((17, 20, 43), "routine")
    for rank, timeline in zip(run.processes, timelines, strict=True):
        rank.step_phases = {number: (kept, timeline[number - 1]) for number, kept in reasons.items()}
    run.processes[1].step_phases[43] = ("event", timelines[1][42])
    assert [finding.kind for finding in diagnose(run) if finding.kind == "straggler"] == expected


def test_a_straggler_shows_when_the_wait_hides_in_backward():
    first = diagnose(ranks(3, lambda rank, step: {"data": 0.1 * (rank == 2)}, waits_in="backward"))[0]
    assert (first.kind, first.rank, first.cause) == ("straggler", 2, "data")


def test_on_gpus_the_devices_clocks_show_who_waits():
    def extra(rank):
        return {"other": 0.05, "device.forward": 0.1 if rank else 0.05, "device.communication": 0.001 if rank else 0.05}

    (finding,) = diagnose(run_of(*(steps(200, lambda step, rank=rank: extra(rank)) for rank in range(2))))
    assert (finding.kind, finding.rank, finding.cause) == ("straggler", 1, "forward")


def test_a_straggler_names_its_slow_module():
    run = ranks(2, lambda rank, step: {"forward": 0.1 * rank})
    for rank in run.processes:
        rank.events.append(detail(4, {"a": 0.005, "b": 0.01 + 0.1 * rank.rank}))
    assert diagnose(run)[0].module == "b"


@pytest.mark.parametrize("seed", range(5))
def test_even_ranks_on_a_slow_network_have_no_straggler(seed):
    assert diagnose(ranks(4, lambda rank, step: {}, seed=seed, transfer=0.05)) == []


def test_slow_loaders_on_every_rank_are_one_finding():
    (finding,) = diagnose(ranks(4, lambda rank, step: {"data": 0.05}))
    assert (finding.kind, finding.rank) == ("input_bound", None)


def test_a_rank_that_saves_for_all_is_no_straggler():
    run = ranks(4, lambda rank, step: {"checkpoint": 1.0 * (rank == 0 and step % 20 == 0)})
    assert [(finding.kind, finding.rank) for finding in diagnose(run)] == [("checkpoint_bound", 0)]


@pytest.mark.parametrize(
    ("state", "alive", "silence", "killed"),
    [
        ("running", False, 0, True),
        ("starting", False, 0, True),
        ("running", True, 10_000, False),
        ("running", None, 60, False),
        ("running", None, 10_000, True),
        ("finished", False, 10_000, False),
        ("failed", None, 10_000, False),
    ],
)
def test_killed_is_gone_without_a_last_record(state, alive, silence, killed):
    run = run_of(steps(50), state=state, alive=alive)
    found = diagnose(run, now=run.processes[0].last.time + silence)
    assert [(f.kind, f.severity) for f in found] == [("killed", "critical")] * killed


def test_killed_gives_the_last_memory_readings():
    (finding,) = diagnose(run_of(steps(50), state="running", points=lambda age: pool("host", 15.5 * GIB, 16 * GIB)))
    assert finding.cause == "host_memory"
    assert "last host memory: 15.5 GiB of 16.0 GiB" in finding.evidence


def test_after_a_restart_the_first_rank_to_die_is_a_warning():
    first = [process(steps(50 - 10 * rank), rank=rank, world=2, state="running") for rank in range(2)]
    second = [process(steps(100), rank=rank, world=2, attempt=1) for rank in range(2)]
    found = [(f.kind, f.severity, f.rank) for f in diagnose(Run("run", first + second))]
    assert found == [("killed", "warning", 1), ("restarts", "warning", None)]


def test_a_watched_process_has_no_steps():
    snapshots = [Snapshot(START + age) for age in range(20)]
    assert diagnose(Run("run", [Process({}, START, snapshots)])) == []
    assert [f.kind for f in diagnose(Run("run", [Process({}, START, snapshots, alive=False)]))] == ["killed"]


def gpu(reason, speed, busy=1.0):
    device = {names.HW_ID: "GPU-0"}
    return [
        *(Point(names.GPU_THROTTLED, r == reason, device | {names.THROTTLE_REASON: r}) for r in names.THROTTLE_REASONS),
        Point(names.GPU_CLOCK, speed * 2e9, device | {names.CLOCK_DOMAIN: "sm"}),
        Point(names.GPU_CLOCK_LIMIT, 2e9, device | {names.CLOCK_DOMAIN: "sm"}),
        Point(names.GPU_UTILIZATION, busy, device),
    ]


@pytest.mark.parametrize(
    ("reading", "causes"),
    [
        (gpu("thermal", 0.8), ["thermal"]),
        (gpu("power_cap", 0.2), ["power_cap"]),
        (gpu("power_cap", 0.5), []),  # a small GPU at full load
        (gpu("thermal", 0.2, busy=0), []),
        (gpu(None, 0.5), []),
    ],
)
def test_throttling(reading, causes):
    assert [finding.cause for finding in diagnose(run_of(steps(400), points=lambda age: reading))] == causes


def test_throttling_comes_before_the_slowdown_that_it_causes():
    timeline = steps(400, lambda step: {"backward": 0.1 * (step > 200)})
    run = run_of(timeline, points=lambda age: gpu("thermal", 0.8) if age > 13 else gpu(None, 1))
    assert [finding.kind for finding in diagnose(run)] == ["gpu_throttled", "slowdown"]


def test_recorded_findings_merge_by_kind_and_cause_worst_first():
    risk = Finding("oom_risk", "warning", "early", "", cause="leak")
    recorded = [
        Finding("input_bound", "warning", "live", "", cause="workers"),
        Finding("gc_pauses", "warning", "live", "", cause="collector"),
        risk,
        replace(risk, summary="late"),
        Finding("oom", "critical", "", ""),
    ]
    found = diagnose(run_of(steps(400, lambda step: {"data": 0.05})), recorded)
    expected = [("oom", "critical"), ("oom_risk", "warning"), ("input_bound", "warning"), ("gc_pauses", "info")]
    assert [(finding.kind, finding.severity) for finding in found] == expected
    assert found[1].summary == "late"
    assert found[2].summary != "live"


def stuck(rank, phase, seconds, over):
    return stall.finding(Standing(rank, step=7, phase=phase, limit_seconds=30), seconds, over)


def test_a_stall_that_ended_replaces_its_earlier_records():
    recorded = [stuck(0, "data", *record) for record in [(30, False), (60, False), (70, True), (30, False), (40, True)]]
    (finding,) = diagnose(run_of(steps(50)), recorded)
    assert (finding.severity, finding.cost_seconds) == ("warning", 110)


def test_a_hang_comes_before_the_kill_that_ends_it():
    found = diagnose(run_of(steps(50), state="running"), [stuck(0, "data", 600, over=False)])
    assert [finding.kind for finding in found] == ["stall", "killed"]


@pytest.mark.parametrize("over", [False, True])
def test_the_rank_that_hangs_is_blamed_not_those_that_wait_for_it(over):
    recorded = [stuck(rank, "data" if rank == 2 else "communication", 61 - rank, over) for rank in range(4)]
    assert [(finding.rank, finding.cause) for finding in diagnose(run_of(steps(50)), recorded)] == [(2, "data")]


@pytest.mark.parametrize(("limit", "expected"), [(8 * GIB, [("info", "activations")]), (80 * GIB, [])])
def test_memory_advice_comes_only_where_activations_cap_the_batch(limit, expected):
    paths = [f"blocks.{index}" for index in range(4)]
    events = [detail(4, dict.fromkeys(paths, 0.003), dict.fromkeys(paths, GIB))]
    found = diagnose(run_of(steps(50), events=events, points=lambda age: pool("host", 6 * GIB, limit)))
    assert [(finding.severity, finding.cause) for finding in found] == expected
    assert all("blocks.0" in finding.advice and "3.0 GiB" in finding.advice for finding in found)


@pytest.mark.parametrize("seed", range(60))
def test_a_history_with_holes_and_nonsense_still_gets_well_formed_findings(seed):
    rng = random.Random(seed)
    phase = rng.choice(names.PHASES)
    run = ranks(2, lambda rank, step: {phase: 0.1 * rank * (step > 20)}, count=rng.choice([3, 20, 100]))
    for rank in run.processes:
        rank.step_phases = {n: (rng.choice(["routine", "slow"]), {phase: rng.choice([0, 1])}) for n in range(20)}
        rank.snapshots = [s for s in rank.snapshots[:-1] if rng.random() < 0.9] + rank.snapshots[-1:]
        for snapshot in rng.sample(rank.snapshots, rng.randrange(len(rank.snapshots)) // 2):
            for point in gpu("thermal", rng.choice([0, 0.5])):
                snapshot.add(point)
            name = rng.choice(list(snapshot.points))
            snapshot.points[name] = [p._replace(value=rng.choice([0, -1, 1e12])) for p in snapshot.points[name][1:]]
            snapshot.time += rng.choice([0, 0, 0, -5])  # the machine's clock was set back
    found = diagnose(run)
    assert len({(finding.kind, finding.cause) for finding in found}) == len(found)
    for finding in found:
        assert finding.summary and finding.advice and finding.evidence
        assert 0 <= (finding.cost_seconds or 0) < math.inf


def test_an_unequal_pipeline_stage_is_told_to_move_layers():
    run = ranks(2, lambda rank, step: {"other": 0.05 * rank})
    for rank in run.processes:
        rank.last.add(Point(names.PARAMETERS, 10, {names.PIPELINE_RANK: rank.rank}))
    (finding,) = (found for found in diagnose(run) if found.kind == "straggler")
    assert finding.summary.startswith("The pipeline stage on rank 1")
    assert "move layers" in finding.advice and "logging" not in finding.advice
